//! What the API server refuses in each version, and that `convert` lets none of it through.

use super::*;

pub fn each_version_has_its_own_rules(team: &Kubectl) {
    let nic = |card, device, kind| json!({"networkCardIndex": card, "deviceIndex": device, "interfaceType": kind});
    let nics = |nics: &[Value]| class("v1", json!({"networkInterfaces": nics}));
    let images = |version, terms| class(version, json!({"amiFamily": "AL2", "amiSelectorTerms": terms}));
    let policy = |version, policy| pool(version, json!({"disruption": {"consolidationPolicy": policy}}));
    let good = [
        nics(&[nic(0, 0, "interface"), nic(0, 1, "efa-only"), nic(1, 0, "efa-only")]),
        class("v1", json!({"amiFamily": "Custom", "placementGroupSelector": {"name": "a"}})),
        images("v1", json!([{"alias": "al2@v1"}])),
        template(json!({"launchTemplate": "mine", "securityGroupSelector": null})),
        provisioner(json!({"providerRef": null, "provider": {"subnetSelector": {"a": "b"}}})),
        provisioner(json!({"kubeletConfiguration": {"containerRuntime": "dockerd", "kubeReserved": {"cpu": 1}}})),
    ];
    dry_run(team, &good).unwrap();

    let not_convertible = refused_everywhere();
    for (object, cause) in &not_convertible {
        let fault = try_convert(&[], &object.to_string()).map(drop).expect_err(&object.to_string());
        assert!(fault.contains(cause), "{object}: {fault}");
    }
    let only_on_a_server = [
        (policy("v1", "WhenUnderutilized"), "consolidationPolicy"),
        (policy("v1beta1", "Balanced"), "consolidationPolicy"),
        (policy("v1beta1", "WhenEmpty"), "needs consolidateAfter"),
        (pool("v1beta1", json!({"disruption": {"consolidateAfter": "1m"}})), "takes no consolidateAfter"),
        (pool("v1", settings(json!({"nodeClassRef": {"kind": null}}))), "nodeClassRef.kind: Required"),
        (class("v1", json!({"amiFamily": "AL2", "amiSelectorTerms": null})), "amiSelectorTerms: Required"),
        (class("v1", json!({"amiFamily": "Ubuntu", "amiSelectorTerms": [{"id": "ami-1"}]})), "amiFamily"),
        (class("v1", json!({"amiFamily": "AL2"})), "must be Custom or match"),
        (class("v1", json!({"amiSelectorTerms": [{"id": "ami-1"}]})), "set amiFamily or an alias"),
        (class("v1", json!({"subnetSelectorTerms": [{"id": "subnet-1", "tags": {"a": "b"}}]})), "an id cannot"),
        (images("v1", json!([{"alias": "al2@v1"}, {"id": "ami-1"}])), "the only term"),
        (images("v1", json!([{"name": "a"}, {"id": "ami-1", "owner": "self"}])), "an id must be the only field"),
        (images("v1beta1", json!([{"owner": "self"}])), "each term needs"),
        (nics(&[nic(0, 1, "interface")]), "device 0 of card 0"),
        (nics(&[nic(0, 0, "interface"), nic(0, 1, "efa-only"), nic(0, 2, "efa-only")]), "each device once"),
        (template(json!({"launchTemplate": "mine"})), "launchTemplate excludes"),
        (template(json!({"subnetSelector": {"aws-ids": "subnet-1"}})), "the only key"),
    ];
    for (object, cause) in not_convertible.into_iter().chain(only_on_a_server) {
        let fault = dry_run(team, std::slice::from_ref(&object)).expect_err(&object.to_string());
        assert!(fault.contains(cause), "{object}: {fault}");
    }
}

/// Each with what the API server and `convert` both say.
fn refused_everywhere() -> Vec<(Value, &'static str)> {
    let beta = |changes| class("v1beta1", changes);
    let disk = |ebs| beta(json!({"blockDeviceMappings": [{"deviceName": "a", "ebs": ebs}]}));
    let kubelet = |kubelet| pool("v1beta1", settings(json!({"kubelet": kubelet})));
    vec![
        (beta(json!({"instanceProfile": "a"})), "exactly one of role and instanceProfile"),
        (beta(json!({"amiFamily": "Custom"})), "amiSelectorTerms"),
        (beta(json!({"subnetSelectorTerms": [{}]})), "spec.subnetSelectorTerms"),
        (beta(json!({"subnetSelectorTerms": [{"id": "sg-1"}]})), "spec.subnetSelectorTerms[0].id"),
        (beta(json!({"securityGroupSelectorTerms": [{"tags": {"a": ""}}]})), "spec.securityGroupSelectorTerms[0].tags"),
        (beta(json!({"tags": {"kubernetes.io/cluster/a": "owned"}})), "spec.tags"),
        (beta(json!({"metadataOptions": {"httpPutResponseHopLimit": 65}})), "httpPutResponseHopLimit"),
        (beta(json!({"blockDeviceMappings": [{"rootVolume": true}, {"rootVolume": true}]})), "only one mapping"),
        (disk(json!({"iops": 1})), "set volumeSize or snapshotID"),
        (disk(json!({"volumeSize": "65T"})), "must be from 1G"),
        (disk(json!({"volumeSize": "1G", "volumeType": "gp9"})), "ebs.volumeType"),
        (kubelet(json!({"kubeReserved": {"gpu": "1"}})), "spec.template.spec.kubelet.kubeReserved"),
        (kubelet(json!({"evictionHard": {"memory.available": "101%"}})), "kubelet.evictionHard.memory.available"),
        (kubelet(json!({"evictionSoft": {"memory.available": "1%"}})), "must name the same signals"),
        (kubelet(json!({"imageGCHighThresholdPercent": 5, "imageGCLowThresholdPercent": 5})), "must be above"),
        (template(json!({"securityGroupSelector": null})), "securityGroupSelector"),
        (provisioner(json!({"providerRef": null})), "exactly one of providerRef and provider"),
        (provisioner(json!({"labels": {"karpenter.sh/provisioner-name": "a"}})), "spec.labels"),
        (provisioner(json!({"ttlSecondsAfterEmpty": 1, "consolidation": {"enabled": true}})), "ttlSecondsAfterEmpty"),
    ]
}
