//! What a Machine asks of EC2. Machines with equal orders can share a fleet.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::json;
use slipway_api::Machine;
use slipway_api::ec2::{AmiFamily, BlockDeviceMapping, NodeClass};
use slipway_api::machine::MachineStatus;
use slipway_api::names::{label, taint};
use slipway_api::quantity::{self, PODS};
use slipway_aws::{BlockDevice, LaunchTemplateData, Metadata, Tags};
use slipway_provider::{Join, fingerprint};
use slipway_user_data::{self as user_data, BadUserData, Eks, Format, Hosted, Node, Taint};

use crate::account::Link;
use crate::class::{Blueprint, EksCluster};
use crate::tags;

#[derive(Serialize)]
pub struct Order {
    pub cluster_id: String,
    pub template: Template,
    pub instance_type: String,
    pub zone: String,
    /// Those in the zone.
    pub subnets: Vec<String>,
    pub is_spot: bool,
    pub context: Option<String>,
    pub tags: Tags,
}

#[derive(Serialize)]
pub enum Template {
    Own(Box<LaunchTemplateData>),
    Named(String),
}

impl Order {
    pub async fn of(link: &Link, machine: &Machine, join: Option<&Join>) -> Result<Self> {
        let spec = &machine.spec;
        let blueprint = Blueprint::read(spec.node_class.as_ref().context("it has no node class")?)?;
        let tags = tags_for(link, machine, &blueprint);
        let template = match &blueprint.class.launch_template {
            Some(name) => Template::Named(name.clone()),
            None => Template::Own(template_for(machine, &blueprint, hosted(join).await?.as_ref(), &tags)?.into()),
        };
        let subnets = blueprint.subnets.iter().filter(|subnet| subnet.zone == spec.zone);
        Ok(Self {
            cluster_id: spec.cluster_id.clone(),
            template,
            instance_type: spec.instance_type.clone(),
            zone: spec.zone.clone(),
            subnets: subnets.map(|subnet| subnet.id.clone()).collect(),
            is_spot: spec.capacity_type == "spot",
            context: blueprint.class.spec.context.clone(),
            tags,
        })
    }

    pub fn fingerprint(&self) -> String {
        fingerprint(json!(self))
    }
}

async fn hosted(join: Option<&Join>) -> Result<Option<Hosted>> {
    let Some(join) = join else { return Ok(None) };
    join.cluster().await.map(Some)
}

/// An attached cluster's instances get Karpenter's tags too, so that it can take them back.
fn tags_for(link: &Link, machine: &Machine, blueprint: &Blueprint) -> Tags {
    let mut all = blueprint.class.spec.tags.clone();
    let named = [label::NODE_POOL, label::PROVISIONER, "karpenter.k8s.aws/ec2nodeclass"];
    all.extend(named.into_iter().filter_map(|key| Some((key.to_owned(), machine.spec.labels.get(key)?.clone()))));
    if let Some(eks) = &blueprint.eks {
        all.extend([tags::owned_by_eks(&eks.name), (tags::EKS_CLUSTER.to_owned(), eks.name.clone())]);
    }
    all.extend(tags::of_cluster(link, &machine.spec.cluster_id));
    all
}

fn template_for(
    machine: &Machine,
    blueprint: &Blueprint,
    hosted: Option<&Hosted>,
    tags: &Tags,
) -> Result<LaunchTemplateData> {
    let (class, status) = (&blueprint.class, machine.status.as_ref().context("it has not been admitted")?);
    let image = blueprint.image_for(|key| status.labels.get(key).map(String::as_str));
    let options = class.spec.metadata_options.clone().unwrap_or_default();
    let own_taints =
        machine.spec.taints.iter().map(|one| (&*one.key, one.value.as_deref().unwrap_or_default(), &*one.effect));
    // With NoExecute, a kubelet that saw it go a moment late would throw out the first pod. But Karpenter, which may be
    // given an EKS node before that has registered, removes no other.
    let effect = if blueprint.eks.is_some() { "NoExecute" } else { "NoSchedule" };
    let taints = own_taints.chain([(taint::UNREGISTERED, "", effect)]);
    let mut node = Node {
        labels: machine.spec.labels.clone(),
        taints: taints
            .map(|(key, value, effect)| Taint { key: key.into(), value: value.into(), effect: effect.into() })
            .collect(),
        ..Node::default()
    };
    node.labels.insert(label::CAPACITY_TYPE.to_owned(), machine.spec.capacity_type.clone());
    node.kubelet.insert("maxPods".to_owned(), status.capacity.get(PODS).into());
    if blueprint.eks.is_none() {
        node.kubelet.insert("kubeReserved".to_owned(), json!(reserved_for_kubelet(blueprint, status)?));
    }
    Ok(LaunchTemplateData {
        image_id: image.context("its node class has no image for its type")?.id.clone(),
        user_data: user_data(class, node, blueprint.eks.as_ref(), hosted)?.context("its cluster is not running")?,
        instance_profile: blueprint.instance_profile.clone(),
        security_group_ids: blueprint.security_groups.clone(),
        associate_public_address: class.spec.associate_public_ip_address,
        block_devices: disks(class),
        metadata: Metadata {
            http_endpoint: options.http_endpoint,
            http_protocol_ipv6: options.http_protocol_ipv6,
            http_put_response_hop_limit: options.http_put_response_hop_limit,
            http_tokens: options.http_tokens,
        },
        detailed_monitoring: class.spec.detailed_monitoring.unwrap_or(false),
        tags: tags.clone(),
    })
}

/// EKS's bootstrap works this out by itself, and a hosted cluster's node must be told.
fn reserved_for_kubelet(blueprint: &Blueprint, status: &MachineStatus) -> Result<BTreeMap<String, String>> {
    let mut reserved = blueprint.class.spec.kubelet.as_ref().map(|own| own.kube_reserved.clone()).unwrap_or_default();
    for (resource, amount) in blueprint.settings()?.kube_reserved_of(&status.capacity, &status.allocatable).0 {
        reserved.insert(resource.clone(), quantity::format(&resource, amount));
    }
    Ok(reserved)
}

/// `None` if there is no cluster to join. The class's kubelet settings yield to those in `node`.
pub fn user_data(
    class: &NodeClass,
    mut node: Node,
    eks: Option<&EksCluster>,
    hosted: Option<&Hosted>,
) -> Result<Option<String>, BadUserData> {
    let settings = json!(class.spec.kubelet).as_object().cloned().unwrap_or_default();
    node.kubelet = settings.into_iter().chain(node.kubelet).collect();
    node.raid0 = class.spec.instance_store_policy.is_some();
    let own = class.spec.user_data.as_deref();
    let Some(EksCluster { name, endpoint, authority, service_range }) = eks.cloned() else {
        return hosted.map(|hosted| user_data::for_hosted(hosted, &node, own)).transpose();
    };
    let format = match class.family() {
        AmiFamily::Al2 | AmiFamily::Ubuntu => Format::Al2,
        AmiFamily::Al2023 => Format::Al2023,
        AmiFamily::Bottlerocket => Format::Bottlerocket,
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => Format::Windows,
        AmiFamily::Custom => Format::Custom,
    };
    user_data::for_eks(format, &Eks { name, endpoint, authority_base64: authority, service_range }, &node, own)
        .map(Some)
}

fn disks(class: &NodeClass) -> Vec<BlockDevice> {
    if !class.spec.block_device_mappings.is_empty() {
        return class.spec.block_device_mappings.iter().map(disk).collect();
    }
    let usual: &[(&str, _)] = match class.family() {
        AmiFamily::Al2 | AmiFamily::Al2023 => &[("/dev/xvda", 20)],
        AmiFamily::Bottlerocket => &[("/dev/xvda", 4), ("/dev/xvdb", 20)],
        AmiFamily::Ubuntu => &[("/dev/sda1", 20)],
        AmiFamily::Windows2019 | AmiFamily::Windows2022 | AmiFamily::Windows2025 => &[("/dev/sda1", 50)],
        AmiFamily::Custom => &[],
    };
    let device = |&(name, size): &(&str, _)| BlockDevice {
        device_name: name.to_owned(),
        encrypted: Some(true),
        volume_type: Some("gp3".to_owned()),
        volume_size_gib: Some(size),
        ..BlockDevice::default()
    };
    usual.iter().map(device).collect()
}

fn disk(mapping: &BlockDeviceMapping) -> BlockDevice {
    let ebs = mapping.ebs.clone().unwrap_or_default();
    BlockDevice {
        volume_size_gib: ebs.volume_gib().map(u64::cast_signed),
        device_name: mapping.device_name.clone().unwrap_or_default(),
        delete_on_termination: ebs.delete_on_termination,
        encrypted: ebs.encrypted,
        iops: ebs.iops,
        kms_key_id: ebs.kms_key_id,
        snapshot_id: ebs.snapshot_id,
        throughput: ebs.throughput,
        volume_initialization_rate: ebs.volume_initialization_rate.map(i64::from),
        volume_type: ebs.volume_type,
    }
}
