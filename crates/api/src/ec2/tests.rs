use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::ClassKind::{AwsNodeTemplate, Ec2NodeClass};
use super::*;
use crate::condition::{self, Finding};
use crate::karpenter::{HASH_VERSION, Requirement};

fn read(kind: ClassKind, changes: Value) -> Result<NodeClass, String> {
    let mut spec = match kind {
        AwsNodeTemplate => json!({"subnetSelector": {"net": "a"}, "securityGroupSelector": {"net": "a"}}),
        Ec2NodeClass => {
            let terms = json!([{"tags": {"net": "a"}}]);
            json!({"subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms, "amiFamily": "AL2"})
        }
    };
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    NodeClass::read(kind, &spec)
}

fn images(selector: Value) -> Value {
    json!(read(AwsNodeTemplate, json!({"amiSelector": selector})).unwrap().spec.ami_selector_terms)
}

#[test]
fn three_spellings_have_one_meaning() {
    let disks = |size: Value| json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": size, "kmsKeyID": "key"}}]);
    let template = read(AwsNodeTemplate, json!({"blockDeviceMappings": disks(json!(30u64 << 30))})).unwrap();
    let beta = read(Ec2NodeClass, json!({"blockDeviceMappings": disks(json!("30720Mi"))})).unwrap();
    let v1 = json!({
        "amiFamily": null,
        "amiSelectorTerms": [{"alias": "al2@latest"}],
        "blockDeviceMappings": disks(json!("30Gi")),
        "metadataOptions": {"httpPutResponseHopLimit": 2},
    });
    let v1 = read(Ec2NodeClass, v1).unwrap();
    assert_eq!((&template.spec, &beta.spec), (&v1.spec, &v1.spec));
    assert_eq!((v1.family(), v1.alias()), (AmiFamily::Al2, Some((AmiFamily::Al2, "latest"))));
    assert_ne!(template, beta);
}

#[test]
fn the_model_holds_what_v1_refuses() {
    let ubuntu = read(Ec2NodeClass, json!({"amiFamily": "Ubuntu"})).unwrap();
    assert_eq!((ubuntu.family(), ubuntu.alias()), (AmiFamily::Ubuntu, None));
    let own = read(AwsNodeTemplate, json!({"launchTemplate": "mine", "securityGroupSelector": null})).unwrap();
    assert_eq!(own.launch_template.as_deref(), Some("mine"));
    assert_eq!(serde_json::from_value::<NodeClass>(json!(own)).unwrap(), own);
}

#[test]
fn selector_maps_become_terms() {
    let term = |owner, name| json!({"owner": owner, "name": name, "tags": {"env": "x,y"}});
    assert_eq!(
        images(json!({"aws::owners": "self, 123", "aws::name": "a,b", "env": "x,y"})),
        json!([term("self", "a"), term("self", "b"), term("123", "a"), term("123", "b")])
    );
    assert_eq!(images(json!({"aws-ids": "ami-1 , ami-2,"})), json!([{"id": "ami-1"}, {"id": "ami-2"}]));
    assert_eq!(images(json!({"aws::ids": "ami-1", "aws::owners": "self,amazon", "a": "b"})), json!([{"id": "ami-1"}]));
    assert_eq!(images(json!({"aws::owners": "self"})), json!([{"owner": "self", "name": "*"}]));
    assert_eq!(images(json!({"name": "a\t", "Name": "b"})), json!([{"tags": {"name": "a\t", "Name": "b"}}]));

    let selectors = json!({"subnetSelector": {"aws::name": "a,b"}, "securityGroupSelector": {"aws::ids": "sg-1,sg-2"}});
    let spec = json!(read(AwsNodeTemplate, selectors).unwrap().spec);
    assert_eq!(spec["subnetSelectorTerms"], json!([{"tags": {"aws::name": "a,b"}}]));
    assert_eq!(spec["securityGroupSelectorTerms"], json!([{"id": "sg-1"}, {"id": "sg-2"}]));
}

#[test]
fn faults_name_their_field() {
    let many = ["a"; 40].join(",");
    for (kind, changes, start) in [
        (AwsNodeTemplate, json!({"subnetSelector": {}}), "spec.subnetSelector: is missing"),
        (AwsNodeTemplate, json!({"subnetSelector": {"aws-ids": " ,"}}), "spec.subnetSelector: has only empty"),
        (AwsNodeTemplate, json!({"amiSelector": {"aws-ids": "a", "aws::ids": "b"}}), "spec.amiSelector: has both"),
        (AwsNodeTemplate, json!({"amiSelector": {"aws::name": many, "aws::owners": many}}), "spec.amiSelector: makes"),
        (AwsNodeTemplate, json!({"amiFamily": "Custom"}), "spec.amiSelector: is missing"),
        (AwsNodeTemplate, json!({"amiFamily": "Gentoo"}), "spec.amiFamily: unknown variant"),
        (Ec2NodeClass, json!({"subnetSelectorTerms": [{"tags": {}}]}), "spec.subnetSelectorTerms[0]: is empty"),
        (Ec2NodeClass, json!({"amiSelectorTerms": [{"name": ""}]}), "spec.amiSelectorTerms[0]: is empty"),
        (Ec2NodeClass, json!({"amiSelectorTerms": [{"alias": "al2023@latest"}]}), "spec.amiFamily: must be Custom"),
        (Ec2NodeClass, json!({"amiSelectorTerms": [{"alias": "windows2022@v1"}]}), "spec.amiSelectorTerms: the alias"),
        (Ec2NodeClass, json!({"kubelet": {"cpuManagerPolicy": "static"}}), "spec.kubelet.cpuManagerPolicy: is not"),
        (Ec2NodeClass, json!({"blockDeviceMappings": [{"ebs": {"volumeSize": "big"}}]}), "spec.blockDeviceMappings[0]"),
    ] {
        let fault = read(kind, changes).unwrap_err();
        assert!(fault.starts_with(start), "{fault}");
    }
}

#[test]
fn a_pool_s_kubelet_replaces_the_class_s() {
    let class = read(Ec2NodeClass, json!({"kubelet": {"maxPods": 9}})).unwrap();
    let own = json!({"containerRuntime": "containerd", "cpuCFSQuota": false, "kubeReserved": {"cpu": 1}});
    let kubelet = class.with_kubelet(&own).unwrap().spec.kubelet;
    assert_eq!(json!(kubelet), json!({"cpuCFSQuota": false, "kubeReserved": {"cpu": "1"}}));
    let fault = class.with_kubelet(&json!({"containerRuntime": "dockerd"})).unwrap_err();
    assert!(fault.starts_with("kubelet.containerRuntime"), "{fault}");
}

#[test]
fn the_hash_is_pinned_and_counts_only_what_shapes_a_node() {
    let hash = |changes| read(Ec2NodeClass, changes).unwrap().hash();
    let plain = hash(json!({}));
    let disks = |names: [&str; 2]| json!({"blockDeviceMappings": names.map(|name| json!({"deviceName": name}))});
    assert_eq!((HASH_VERSION, plain.as_str()), ("slipway-1", "7775eb5e35495bd4"));
    assert_eq!(hash(disks(["a", "b"])), hash(disks(["b", "a"])));
    for same in [
        json!({"subnetSelectorTerms": [{"id": "subnet-1"}], "securityGroupSelectorTerms": [{"name": "a"}]}),
        json!({"amiSelectorTerms": [{"id": "ami-1"}], "metadataOptions": {"httpPutResponseHopLimit": 2}}),
        json!({"kubelet": {}, "tags": {}}),
    ] {
        assert_eq!(hash(same.clone()), plain, "{same}");
    }
    for other in [
        json!({"amiFamily": "Bottlerocket"}),
        json!({"role": "a"}),
        json!({"userData": "a"}),
        json!({"tags": {"a": "b"}}),
        json!({"kubelet": {"maxPods": 0}}),
        json!({"detailedMonitoring": false}),
        json!({"metadataOptions": {"httpTokens": "optional"}}),
        disks(["a", "b"]),
    ] {
        assert_ne!(hash(other.clone()), plain, "{other}");
    }
}

#[test]
fn patches_hold_only_what_changed_and_can_be_stored() {
    let mut status = EC2NodeClassStatus {
        subnets: vec![SubnetStatus { id: "subnet-1".into(), zone: "a".into(), zone_id: Some("az1".into()) }],
        amis: vec![AmiStatus {
            id: "ami-1".into(),
            requirements: vec![Requirement::is("a", "b")],
            ..Default::default()
        }],
        instance_profile: Some("nodes".into()),
        ..Default::default()
    };
    condition::set(&mut status.conditions, READY, Finding::yes("Ready"), Some(1), jiff::Timestamp::UNIX_EPOCH);
    let mut stored = status_patch(AwsNodeTemplate, &json!({}), &status, false).unwrap();
    assert_eq!(stored, json!({"status": status}));
    assert_eq!(status_patch(AwsNodeTemplate, &stored, &status, false), None);
    stored["status"]["securityGroups"] = json!([{"id": "sg-gone"}]);
    assert_eq!(status_patch(Ec2NodeClass, &stored, &status, true), Some(json!({"status": {"securityGroups": null}})));

    let pruned = json!({"status": {"subnets": [{"id": "subnet-1", "zone": "a"}], "amis": status.amis}});
    assert_eq!(status_patch(AwsNodeTemplate, &json!({}), &status, true).as_ref(), Some(&pruned));
    assert_eq!(status_patch(AwsNodeTemplate, &pruned, &status, true), None);

    let stamped = hash_patch(AwsNodeTemplate, &json!({}), "1").unwrap();
    assert_eq!(stamped["metadata"]["annotations"]["karpenter.k8s.aws/nodetemplate-hash-version"], HASH_VERSION);
    assert_eq!(hash_patch(AwsNodeTemplate, &stamped, "1"), None);
    let renewed = json!({"metadata": {"annotations": {"karpenter.k8s.aws/nodetemplate-hash": "2"}}});
    assert_eq!(hash_patch(AwsNodeTemplate, &stamped, "2"), Some(renewed));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_template_in_v1_s_spelling_reads_back_the_same(
        selector in prop::collection::btree_map("aws-ids|aws::(ids|name|owners)|[a-c]", "[ab, é]{0,5}", 0..4),
        size in "[0-9]{1,5}(\\.5)?(Mi|Gi|G|T|)",
    ) {
        let disks = json!([{"deviceName": "a", "ebs": {"volumeSize": size}}]);
        match read(AwsNodeTemplate, json!({"amiSelector": selector, "blockDeviceMappings": disks})) {
            Ok(class) => prop_assert_eq!(NodeClass::read(Ec2NodeClass, &json!(class.spec)).unwrap().spec, class.spec),
            Err(fault) => prop_assert!(fault.starts_with("spec.amiSelector: "), "{}", fault),
        }
    }
}
