//! An object that is written in one version, and read and changed in the other.

use slipway_api::NodePool;
use slipway_api::ec2::{ClassKind, EC2NodeClassStatus, NodeClass, hash_patch, status_patch};

use super::*;

pub fn nothing_is_lost_between_a_pool_s_versions(team: &Kubectl) {
    let class = json!({"apiVersion": "karpenter.k8s.aws/v1beta1", "name": "main"});
    let mut old = settings(json!({"nodeClassRef": class, "kubelet": {"maxPods": 20}, "resources": {}}));
    old["disruption"] = json!({"consolidationPolicy": "WhenUnderutilized", "expireAfter": "168h"});
    let old = named("old", pool("v1beta1", old));
    let mut new = settings(json!({"expireAfter": "1h", "terminationGracePeriod": "5m"}));
    let budget = json!({"nodes": "1", "reasons": ["Drifted"]});
    new["disruption"] = json!({"consolidationPolicy": "Balanced", "consolidateAfter": "1m", "budgets": [budget]});
    let new = named("new", pool("v1", new));

    for written in [&old, &new] {
        survives_both_versions(team, "nodepools", written, json!({"weight": 7}), json!({"nodes": 0}));
        let stored: NodePool = serde_json::from_value(team.get(&format!("nodepool {}", name_of(written)))).unwrap();
        let meant = patched(written["spec"].clone(), json!({"weight": 7}));
        assert_eq!(stored.spec, serde_json::from_value(meant).unwrap());
    }

    let clash = json!({"spec": settings(json!({"expireAfter": "2h"}))}).to_string();
    let fault = team.attempt("patch nodepool old --type=merge -p", &[&clash], b"").unwrap_err();
    assert!(fault.contains("differ; remove one"), "{fault}");
    // What the cluster shows is of both versions. Converted, it is v1 alone, and can take the old one's place.
    let converted = convert(&[team.get("nodepool old")]).objects.remove(0);
    dry_run(team, &[named("copy", converted.clone())]).unwrap();
    team.apply(&converted);
    assert_eq!(
        team.get("nodepool old")["spec"],
        patched(converted["spec"].clone(), json!({"template": {"metadata": {}}}))
    );
}

pub fn nothing_is_lost_between_a_class_s_versions(team: &Kubectl) {
    let only_v1 = json!({"kubelet": {"maxPods": 9}, "ipPrefixCount": 1, "connectionTracking": {"udpTimeout": 30}});
    let status = json!({
        "subnets": [{"id": "subnet-1", "zone": "a", "zoneID": "az1"}],
        "amis": [{"id": "ami-1", "deprecated": true, "requirements": [{"key": "a", "operator": "DoesNotExist"}]}],
        "instanceProfile": "nodes",
        "conditions": [{
            "type": "Ready", "status": "True", "reason": "Ready", "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }],
    });
    for (written, hop_limit) in [
        (named("old", class("v1beta1", json!({}))), 2),
        (named("ubuntu", class("v1beta1", json!({"amiFamily": "Ubuntu", "amiSelectorTerms": [{"id": "ami-1"}]}))), 2),
        (named("new", class("v1", only_v1)), 1),
    ] {
        survives_both_versions(team, "ec2nodeclasses", &written, json!({"context": "a"}), status.clone());
        let stored = team.get(&format!("ec2nodeclass {}", name_of(&written)));
        let options = NodeClass::read(ClassKind::Ec2NodeClass, &stored["spec"]).unwrap().spec.metadata_options;
        assert_eq!(options.unwrap().http_put_response_hop_limit, Some(hop_limit), "{stored}");
    }

    team.apply(&named("old", template(json!({}))));
    let status = patched(status, json!({"instanceProfile": null, "securityGroups": [{"id": "sg-1"}]}));
    let status: EC2NodeClassStatus = serde_json::from_value(status).unwrap();
    for kind in [ClassKind::Ec2NodeClass, ClassKind::AwsNodeTemplate] {
        written_back_it_settles(team, kind, &status, false);
    }
}

/// The object is named `old`.
pub fn written_back_it_settles(api: &Kubectl, kind: ClassKind, status: &EC2NodeClassStatus, is_upstream: bool) {
    let what = format!("{} old", kind.name());
    let before = api.get(&what);
    api.patch(&format!("{what} --subresource=status"), status_patch(kind, &before, status, is_upstream).unwrap());
    api.patch(&what, hash_patch(kind, &before, "1").unwrap());
    let after = api.get(&what);
    assert_eq!((status_patch(kind, &after, status, is_upstream), hash_patch(kind, &after, "1")), (None, None));
    assert_eq!(after["spec"], before["spec"]);
}

fn survives_both_versions(team: &Kubectl, plural: &str, written: &Value, change: Value, status: Value) {
    team.apply(written);
    let (group, _) = text(&written["apiVersion"]).split_once('/').unwrap();
    let [v1, beta] = ["v1", "v1beta1"].map(|version| format!("{plural}.{version}.{group} {}", name_of(written)));
    let first = team.get(&v1)["spec"].take();
    assert_eq!(patched(first.clone(), written["spec"].clone()), first, "something was pruned");
    let undo = Value::from_iter(change.as_object().unwrap().keys().map(|key| (key.clone(), Value::Null)));
    for (what, change) in [(&v1, &change), (&beta, &undo), (&beta, &change)] {
        team.patch(what, json!({"metadata": {"annotations": {"through": what}}}));
        team.patch(&format!("{what} --subresource=status"), json!({"status": status}));
        team.patch(what, json!({"spec": change}));
    }
    let meant = patched(first, change);
    assert_eq!([v1, beta].map(|what| team.get(&what)["spec"].take()), [meant.clone(), meant]);
}

fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}
