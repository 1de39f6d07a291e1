//! Plans from Karpenter's older kinds.

use super::*;

fn template(name: &str, disk: &str) -> Value {
    let disks = json!([{"deviceName": "/dev/xvda", "ebs": {"volumeSize": disk}}]);
    let spec = json!({"subnetSelector": {"a": "b"}, "securityGroupSelector": {"a": "b"}, "blockDeviceMappings": disks});
    object("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate", name, json!({"spec": spec}))
}

fn beta_pool() -> Value {
    let mut pool = on_demand_amd64();
    pool["apiVersion"] = "karpenter.sh/v1beta1".into();
    pool["spec"]["template"]["spec"]["nodeClassRef"] = json!({"name": "default"});
    pool["spec"]["disruption"] = json!({"consolidationPolicy": "WhenUnderutilized", "expireAfter": "Never"});
    pool
}

#[test]
fn a_provisioner_and_a_pool_of_one_name_both_count_each_with_its_own_class() {
    let spec = json!({"labels": {"age": "old"}, "providerRef": {"name": "default"}});
    let provisioner = object("karpenter.sh/v1alpha5", "Provisioner", "general", json!({"spec": spec}));
    let class =
        object("karpenter.k8s.aws/v1beta1", "EC2NodeClass", "default", json!({"spec": {"amiFamily": "Ubuntu"}}));
    let needing = |name: &str, disk: &str, selector: Value| {
        let mut pod = web(name, name);
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"ephemeral-storage": disk}});
        pod["spec"]["nodeSelector"] = selector;
        pod
    };
    let mut pool = beta_pool();
    pool["spec"]["template"]["metadata"] = json!({"labels": {"age": "new"}});
    let planned = plan(&[
        provisioner,
        pool,
        class,
        template("default", "204800Mi"),
        needing("old", "100Gi", json!({"age": "old"})),
        needing("new", "1Gi", json!({"age": "new"})),
        needing("too-large", "100Gi", json!({"age": "new"})),
    ]);
    assert_eq!((launched_pods(&planned), &planned["skipped"]), (2, &json!([])), "{planned}");
    assert_eq!(planned["unschedulable"][0]["workload"], "default/too-large");

    let (status, fault) = attempt_on(&[template("default", "large")], "json").unwrap_err();
    assert!(status == 2 && fault.contains("AWSNodeTemplate default: spec.blockDeviceMappings[0]"), "{fault}");
}

#[test]
fn a_v1beta1_dump_is_planned_as_its_v1_twin() {
    let [node, claim] = large_node("large");
    let mut beta_claim = claim.clone();
    beta_claim["apiVersion"] = "karpenter.sh/v1beta1".into();
    beta_claim["spec"]["nodeClassRef"] = json!({"name": "default"});
    let pod = replica(0, "100m", Some("large"));
    let beta = plan(&[beta_pool(), node.clone(), beta_claim, pod.clone()]);
    let v1 = plan(&[on_demand_amd64(), node, claim, pod]);
    for part in ["launch", "remove", "skipped", "warnings"] {
        assert_eq!(beta[part], v1[part]);
    }
    assert_eq!(entries(&beta["launch"]).len(), 1, "{beta}");
}
