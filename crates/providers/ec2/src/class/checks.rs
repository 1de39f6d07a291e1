//! What can be said against a class without asking AWS.

use slipway_api::aws::Allowed;
use slipway_api::condition::Finding;
use slipway_api::ec2::{AmiFamily, NodeClass};
use slipway_user_data::{Hosted, Node};

use super::EksCluster;
use crate::{launch, tags};

/// EC2 takes 50, and Slipway and Karpenter need some.
const MOST_TAGS: usize = 40;

pub fn check(class: &NodeClass, allowed: &Allowed, eks: Option<&EksCluster>) -> Result<(), Finding> {
    supported(class, eks.is_none())?;
    permitted(class, allowed)?;
    launch::user_data(class, Node::default(), eks, Some(&Hosted::sample()))
        .map(drop)
        .map_err(|fault| Finding::no("InvalidUserData", format!("spec: {fault}")))
}

fn supported(class: &NodeClass, is_hosted: bool) -> Result<(), Finding> {
    let (spec, family) = (&class.spec, class.family());
    let has_cloud_init = |family| [AmiFamily::Al2, AmiFamily::Al2023, AmiFamily::Custom].contains(&family);
    let boots_cloud_init = has_cloud_init(family) && class.alias().is_none_or(|(family, _)| has_cloud_init(family));
    let faults = [
        (!spec.capacity_reservation_selector_terms.is_empty(), "capacityReservationSelectorTerms is not supported"),
        (spec.placement_group_selector.is_some(), "placementGroupSelector is not supported"),
        (!spec.network_interfaces.is_empty(), "networkInterfaces is not supported"),
        (spec.connection_tracking.is_some(), "connectionTracking is not supported"),
        (spec.cpu_options.is_some(), "cpuOptions is not supported"),
        (spec.ip_prefix_count.is_some(), "ipPrefixCount is not supported"),
        (family == AmiFamily::Ubuntu, "amiFamily Ubuntu is not supported; use AL2 or Custom, and select the images"),
        (
            is_hosted && !boots_cloud_init,
            "amiFamily: a hosted cluster's nodes need cloud-init, so use AL2023, AL2 or Custom",
        ),
        (is_hosted && class.launch_template.is_some(), "launchTemplate cannot make a machine join a hosted cluster"),
    ];
    match faults.into_iter().find(|(applies, _)| *applies) {
        Some((_, cause)) => Err(Finding::no("Unsupported", format!("spec.{cause}"))),
        None => Ok(()),
    }
}

fn permitted(class: &NodeClass, allowed: &Allowed) -> Result<(), Finding> {
    let own_tags = &class.spec.tags;
    if let Some(key) = own_tags.keys().find(|key| tags::is_reserved(key)) {
        return Err(Finding::no("NotAllowed", format!("spec.tags: {key} says who owns a machine, and cannot be set")));
    }
    if own_tags.len() > MOST_TAGS {
        return Err(Finding::no(
            "Invalid",
            format!("spec.tags has {} entries, and may have {MOST_TAGS}", own_tags.len()),
        ));
    }
    let disks = class.spec.block_device_mappings.iter().filter_map(|mapping| mapping.ebs.as_ref());
    let of_disks = disks.flat_map(|ebs| {
        [
            ("blockDeviceMappings", &ebs.snapshot_id, &allowed.snapshots, "snapshots"),
            ("blockDeviceMappings", &ebs.kms_key_id, &allowed.keys, "keys"),
        ]
    });
    let template = ("launchTemplate", &class.launch_template, &allowed.launch_templates, "launchTemplates");
    for (field, name, patterns, list) in of_disks.chain([template]) {
        if let Some(name) = name.as_ref().filter(|name| !patterns.cover(name)) {
            return Err(not_allowed(field, name, list));
        }
    }
    Ok(())
}

pub fn not_allowed(field: &str, name: &str, list: &str) -> Finding {
    Finding::no("NotAllowed", format!("spec.{field}: {name} is not in spec.ec2.allow.{list} of Provider ec2"))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use slipway_api::aws::Patterns;
    use slipway_api::ec2::ClassKind;

    use super::*;

    fn fault(field: &str, value: Value) -> Option<String> {
        let terms = json!([{"tags": {"team": "a"}}]);
        let mut spec = json!({
            "subnetSelectorTerms": terms,
            "securityGroupSelectorTerms": terms,
            "amiSelectorTerms": [{"alias": "al2023@latest"}],
            "role": "nodes",
        });
        spec[field] = value;
        let allowed = Allowed { keys: Patterns(vec!["alias/team-*".to_owned()]), ..Allowed::default() };
        check(&NodeClass::read(ClassKind::Ec2NodeClass, &spec).unwrap(), &allowed, None)
            .err()
            .map(|fault| fault.message)
    }

    #[test]
    fn each_fault_names_its_field() {
        let disk = |ebs: Value| json!([{"deviceName": "/dev/xvda", "ebs": ebs}]);
        assert_eq!(fault("blockDeviceMappings", disk(json!({"volumeSize": "9Gi", "kmsKeyID": "alias/team-a"}))), None);
        for (field, value, cause) in [
            ("blockDeviceMappings", disk(json!({"volumeSize": "9Gi", "kmsKeyID": "alias/root"})), "allow.keys"),
            ("blockDeviceMappings", disk(json!({"snapshotID": "snap-1"})), "snap-1 is not in spec.ec2.allow.snapshots"),
            ("tags", json!({tags::CLUSTER: "another"}), "slipway.dev/cluster-id says who owns"),
            ("tags", json!({"kubernetes.io/cluster/prod": "owned"}), "says who owns"),
            ("ipPrefixCount", json!(1), "spec.ipPrefixCount is not supported"),
            ("amiSelectorTerms", json!([{"alias": "bottlerocket@latest"}]), "need cloud-init"),
            ("userData", json!("#".repeat(16_000)), "the limit is 16384"),
        ] {
            let fault = fault(field, value).unwrap_or_default();
            assert!(fault.contains(cause), "{field}: {fault}");
        }
    }
}
