//! A class's images, each with the instance types that it is for.

use std::cmp::Reverse;

use slipway_api::condition::Finding;
use slipway_api::ec2::{AmiFamily, AmiStatus, AmiTerm, ClassKind, NodeClass};
use slipway_api::karpenter::{Operator, Requirement};
use slipway_api::names::label;
use slipway_aws::{Filter, Image};
use slipway_catalog::INSTANCE_PREFIX;

use super::checks::not_allowed;
use super::resolve::Fault;
use super::selectors::{by_tags, matches_nothing};
use crate::account::Link;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Devices {
    None,
    Gpu,
    Accelerator,
    Any,
}

/// `minor` is the cluster's Kubernetes version, such as 1.34.
pub async fn of(link: &Link, class: &NodeClass, minor: &str) -> Result<Vec<AmiStatus>, Fault> {
    let images = match class.alias() {
        _ if class.launch_template.is_some() => return Ok(Vec::new()),
        Some((family, version)) => by_alias(link, &variants(family, version, minor)).await?,
        None => by_terms(link, class).await?,
    };
    if images.is_empty() { Err(matches_nothing("ami", "AMINotFound").into()) } else { Ok(images) }
}

/// AWS's own parameters name these, so their owner need not be allowed.
async fn by_alias(link: &Link, variants: &[(String, &str, Devices)]) -> Result<Vec<AmiStatus>, Fault> {
    let mut named = Vec::new();
    for (path, arch, devices) in variants {
        let id = link.aws.parameter(&format!("/aws/service/{path}/image_id")).await?;
        named.extend(id.map(|id| (id, requirements(arch, *devices))));
    }
    let images = by_ids(link, named.iter().map(|(id, _)| id)).await?;
    Ok(named
        .into_iter()
        .filter_map(|(id, needs)| Some(status(images.iter().find(|one| one.id == id)?, needs)))
        .collect())
}

/// Of those that are for the same types, the newest wins, and one that is deprecated only when it is alone.
async fn by_terms(link: &Link, class: &NodeClass) -> Result<Vec<AmiStatus>, Fault> {
    let mut found = Vec::new();
    for term in &class.spec.ami_selector_terms {
        found.extend(by_term(link, term).await?);
    }
    let (owners, stranger) = (&link.settings.allow.image_owners, found.first().map(|image| image.owner_id.clone()));
    found.retain(|image| {
        let own = (image.owner_id == link.account).then_some("self");
        [Some(image.owner_id.as_str()), image.owner_alias.as_deref(), own]
            .into_iter()
            .flatten()
            .any(|name| owners.cover(name))
    });
    if let Some(owner) = stranger.filter(|_| found.is_empty()) {
        return Err(not_allowed("amiSelectorTerms", &format!("owner {owner}"), "imageOwners").into());
    }
    found.sort_by_key(|image| {
        (image.deprecated, Reverse((image.created.clone(), image.name.clone(), image.id.clone())))
    });
    let mut chosen: Vec<AmiStatus> = Vec::new();
    for (image, needs) in found.iter().filter_map(|image| Some((image, needs_of(image, class.kind)?))) {
        if chosen.iter().all(|newer| newer.requirements != needs) {
            chosen.push(status(image, needs));
        }
    }
    Ok(chosen)
}

async fn by_term(link: &Link, term: &AmiTerm) -> Result<Vec<Image>, Fault> {
    if let Some(name) = &term.ssm_parameter {
        // Whatever else the parameter holds is not the tenant's to see.
        let id = link.aws.parameter(name).await?.filter(|value| value.starts_with("ami-"));
        let fault =
            || Finding::no("AMINotFound", format!("spec.amiSelectorTerms: the parameter {name} names no image"));
        return by_ids(link, [id.ok_or_else(fault)?].iter()).await;
    }
    if term.id.is_some() {
        return by_ids(link, term.id.iter()).await;
    }
    let mut query = by_tags(&term.tags);
    query.filters.extend(term.name.iter().map(|name| Filter::new("name", [name])));
    // Anyone can publish an image under any name.
    let usual = term.name.iter().flat_map(|_| ["self", "amazon"].map(str::to_owned));
    let owners = term.owner.clone().map_or_else(|| usual.collect(), |owner| vec![owner]);
    if owners.is_empty() && query.filters.is_empty() {
        return Ok(Vec::new());
    }
    Ok(link.aws.images(&owners, &query.filters).await?.into_iter().filter(|one| query.admits(&one.tags)).collect())
}

async fn by_ids(link: &Link, ids: impl Iterator<Item = &String>) -> Result<Vec<Image>, Fault> {
    let filter = Filter::new("image-id", ids);
    Ok(if filter.values.is_empty() { Vec::new() } else { link.aws.images(&[], &[filter]).await? })
}

/// Under a template, an image's tags can say which types it is for.
fn needs_of(image: &Image, kind: ClassKind) -> Option<Vec<Requirement>> {
    let arch = match image.architecture.as_deref()? {
        "x86_64" => "amd64",
        "arm64" => "arm64",
        _ => return None,
    };
    let standard = [label::INSTANCE_TYPE, label::ZONE, label::CAPACITY_TYPE, label::OS];
    let is_label =
        |key: &str| kind == ClassKind::AwsNodeTemplate && (key.starts_with(INSTANCE_PREFIX) || standard.contains(&key));
    let of_tags = image.tags.iter().filter(|(key, _)| is_label(key)).map(|(key, value)| Requirement::is(key, value));
    Some(requirements(arch, Devices::Any).into_iter().chain(of_tags).collect())
}

fn status(image: &Image, requirements: Vec<Requirement>) -> AmiStatus {
    AmiStatus { id: image.id.clone(), name: Some(image.name.clone()), deprecated: image.deprecated, requirements }
}

fn requirements(arch: &str, devices: Devices) -> Vec<Requirement> {
    let counts: &[(&str, Operator)] = match devices {
        Devices::None => &[("gpu", Operator::DoesNotExist), ("accelerator", Operator::DoesNotExist)],
        Devices::Gpu => &[("gpu", Operator::Exists)],
        Devices::Accelerator => &[("accelerator", Operator::Exists)],
        Devices::Any => &[],
    };
    let count = |&(device, operator): &(&str, Operator)| Requirement {
        key: format!("{INSTANCE_PREFIX}{device}-count"),
        operator,
        values: Vec::new(),
        min_values: None,
    };
    [Requirement::is(label::ARCH, arch)].into_iter().chain(counts.iter().map(count)).collect()
}

/// The parameters that an alias stands for, each with the architecture and devices of its image.
fn variants(family: AmiFamily, version: &str, minor: &str) -> Vec<(String, &'static str, Devices)> {
    let pinned =
        |name: String| if version == "latest" { "recommended".to_owned() } else { format!("{name}-{minor}-{version}") };
    let both = [("x86_64", "amd64"), ("arm64", "arm64")].into_iter();
    let windows = |year: u32| {
        vec![(
            format!("ami-windows-latest/Windows_Server-{year}-English-Core-EKS_Optimized-{minor}"),
            "amd64",
            Devices::Any,
        )]
    };
    match family {
        AmiFamily::Al2023 => {
            let flavours = [("standard", Devices::None), ("nvidia", Devices::Gpu), ("neuron", Devices::Accelerator)];
            let of_arch = |(machine, arch)| {
                flavours.map(|(flavour, devices)| {
                    let release = pinned(format!("amazon-eks-node-al2023-{machine}-{flavour}"));
                    (
                        format!("eks/optimized-ami/{minor}/amazon-linux-2023/{machine}/{flavour}/{release}"),
                        arch,
                        devices,
                    )
                })
            };
            both.flat_map(of_arch).collect()
        }
        AmiFamily::Al2 => {
            let flavours = [
                ("", "amd64", Devices::None),
                ("-arm64", "arm64", Devices::None),
                ("-gpu", "amd64", Devices::Gpu),
                ("-gpu", "amd64", Devices::Accelerator),
            ];
            let variant = |(flavour, arch, devices)| {
                let release = pinned(format!("amazon-eks{flavour}-node"));
                (format!("eks/optimized-ami/{minor}/amazon-linux-2{flavour}/{release}"), arch, devices)
            };
            flavours.map(variant).into()
        }
        AmiFamily::Bottlerocket => {
            let release = version.trim_start_matches('v');
            let of_arch = |(machine, arch)| {
                [("-nvidia", Devices::Gpu), ("", Devices::Accelerator), ("", Devices::None)].map(
                    |(flavour, devices)| {
                        (format!("bottlerocket/aws-k8s-{minor}{flavour}/{machine}/{release}"), arch, devices)
                    },
                )
            };
            both.flat_map(of_arch).collect()
        }
        AmiFamily::Windows2019 => windows(2019),
        AmiFamily::Windows2022 => windows(2022),
        AmiFamily::Windows2025 => windows(2025),
        AmiFamily::Custom | AmiFamily::Ubuntu => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alias_stands_for_aws_s_parameters() {
        let al2023 = "eks/optimized-ami/1.34/amazon-linux-2023/arm64/standard";
        for (family, version, expected) in [
            (AmiFamily::Al2023, "latest", format!("{al2023}/recommended")),
            (AmiFamily::Al2023, "v20250101", format!("{al2023}/amazon-eks-node-al2023-arm64-standard-1.34-v20250101")),
            (AmiFamily::Al2, "v1", "eks/optimized-ami/1.34/amazon-linux-2-arm64/amazon-eks-arm64-node-1.34-v1".into()),
            (AmiFamily::Bottlerocket, "v1.20.4", "bottlerocket/aws-k8s-1.34/arm64/1.20.4".into()),
        ] {
            assert!(variants(family, version, "1.34").contains(&(expected, "arm64", Devices::None)), "{family:?}");
        }
    }
}
