//! Which nodes are bought, and what a tenant cannot get by forgery.

use serde_json::{Value, json};
use slipway_e2e::{Kubectl, eventually, host_or_skip, until};

use crate::manifests::*;

fn node_under(team: &Kubectl, pod: &str) -> Value {
    team.get(&format!("node {}", text(&team.ready_pod(pod)["spec"]["nodeName"])))
}

fn shape(node: &Value) -> &str {
    text(&node["metadata"]["labels"]["node.kubernetes.io/instance-type"])
}

#[test]
fn pods_get_the_cheapest_shape_for_their_requests_selectors_taints_and_daemons() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");

    // 950m is free on one CPU. The pod would fit alone, but not beside CoreDNS.
    team.apply(&requesting(web("plain", "plain"), "800m"));
    let plain = node_under(&team, "plain");
    assert_eq!(shape(&plain), "c2-m2");
    let predicted = team.get("nodeclaims")["items"][0]["status"]["allocatable"].clone();
    for resource in ["cpu", "memory", "pods"] {
        assert_eq!(plain["status"]["allocatable"][resource], predicted[resource]);
    }

    let (selector, tolerant) = (json!({"team": "batch"}), json!([{"key": "batch", "operator": "Exists"}]));
    let template = json!({
        "metadata": {"labels": selector},
        "spec": {"nodeClassRef": default_class(), "requirements": [], "taints": [{"key": "batch", "effect": "NoSchedule"}]},
    });
    let (mut job, mut daemon, mut picky) = (web("job", "job"), web("daemon", "daemon"), web("picky", "picky"));
    for pod in [&mut job, &mut daemon, &mut picky] {
        pod["spec"]["nodeSelector"] = selector.clone();
    }
    for pod in [&mut job, &mut daemon] {
        pod["spec"]["tolerations"] = tolerant.clone();
        pod["spec"]["containers"][0]["resources"] = json!({"requests": {"memory": "500Mi"}});
    }
    let daemons = json!({"selector": {"matchLabels": {"app": "daemon"}}, "template": {"metadata": daemon["metadata"], "spec": daemon["spec"]}});
    team.apply(&list([
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "batch"}, "spec": {"template": template}}),
        json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"}, "spec": daemons}),
    ]));
    team.apply(&list([job, picky, requesting(web("huge", "huge"), "900")]));
    let batch = node_under(&team, "job");
    assert_eq!((shape(&batch), &batch["spec"]["taints"][0]["key"]), ("c1-m2", &json!("batch")));
    team.expect_event("picky", "does not tolerate batch:NoSchedule");
    team.expect_event("huge", "requests 900 of cpu, and the largest shape has room for");
    until(
        "describe names the pod",
        || slipway.run("describe team"),
        |text| text.contains("pod default/huge: it requests 900"),
    );
    assert_eq!(team.names("nodes").len(), 2);

    // A budget holds the drain of a deleted pool's node back, but not the deletion of a Node whose machine is gone.
    let budget = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "job"}}});
    team.apply(
        &json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "job"}, "spec": budget}),
    );
    team.run("delete nodepool batch");
    let drained = || condition(&team.get("nodeclaims -l team=batch")["items"][0], "Drained");
    until("the drain is blocked", drained, |drained| text(&drained["message"]).contains("disruption budget"));
    slipway.management().run(&format!("delete machine -n slipway-system {}", text(&batch["metadata"]["name"])));
    until("the Node has gone", || team.names("nodes"), |nodes| nodes == &[text(&plain["metadata"]["name"])]);
}

#[test]
fn a_tenant_cannot_forge_its_way_past_its_limits_or_to_another_s_machine() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (victim, forger) = (slipway.create("victim"), slipway.create("forger --limits cpu=1"));
    victim.apply(&web("precious", "precious"));
    let target = node_under(&victim, "precious");
    let (name, provider_id) = (text(&target["metadata"]["name"]), &target["spec"]["providerID"]);

    let claim = |name: &str, cpu: &str| {
        let spec =
            json!({"nodeClassRef": default_class(), "requirements": [], "resources": {"requests": {"cpu": cpu}}});
        json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name}, "spec": spec})
    };
    forger.apply(&list([claim("a", "100m"), claim("b", "100m"), claim("large", "1500m")]));
    for refused in ["b", "large"] {
        forger.expect_event(refused, "would exceed the cpu limit of the Cluster (1)");
    }
    until(
        "the claim within the limit is ready",
        || condition(&forger.get("nodeclaim a"), "Ready"),
        |ready| ready["status"] == "True",
    );

    // The Machine controller does not rely on the autoscaler's count.
    let (management, own) = (slipway.management(), &slipway.json("describe forger")["machines"][0]);
    let metadata = json!({"namespace": "slipway-system", "name": "surplus"});
    management
        .apply(&json!({"apiVersion": own["apiVersion"], "kind": "Machine", "metadata": metadata, "spec": own["spec"]}));
    let verdict = || condition(&management.get("machine -n slipway-system surplus"), "Ready");
    until("the Machine is refused", verdict, |ready| ready["reason"] == "LimitExceeded");
    assert!(!slipway.state_dir().join("machines/surplus").exists());
    management.run("delete machine -n slipway-system surplus");

    // Understating the machine that it has gains no room either.
    forger.patch("nodeclaim a --subresource=status", json!({"status": {"capacity": {"cpu": "0"}}}));
    forger.apply(&requesting(web("greedy", "greedy"), "1500m"));
    forger.expect_event("greedy", "would exceed the cpu limit of the Cluster (1)");
    assert_eq!(slipway.json("describe forger")["machines"].as_array().unwrap().len(), 1);

    let metadata = json!({"name": name, "finalizers": ["karpenter.sh/termination"]});
    forger.run("delete pod greedy");
    forger
        .apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "spec": {"providerID": provider_id}}));
    forger.patch("nodeclaim a --subresource=status", json!({"status": {"providerID": provider_id, "nodeName": name}}));
    forger.run("delete nodeclaim a");
    until("the forger has no nodes", || forger.names("nodes"), Vec::is_empty);
    assert_eq!(slipway.management().names("machines -n slipway-system"), [name]);
    assert_eq!(victim.exec("precious", "cat /tmp/index.html").unwrap(), "precious");

    let kind = || forger.get("crd nodeclaims.karpenter.sh")["metadata"]["uid"].clone();
    let deleted = kind();
    forger.run("delete crd nodeclaims.karpenter.sh --wait=false");
    until("the kind is made again", kind, |uid| uid.is_string() && *uid != deleted);
    eventually("it is served", || forger.try_run("get nodeclaims"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_bad_pool_or_a_node_that_never_starts_is_named_and_holds_nothing_up() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, examples) = (slipway.create("team"), concat!(env!("CARGO_MANIFEST_DIR"), "/../examples"));
    slipway.management().run(&format!("apply --dry-run=server -f {examples}/cluster.yaml"));
    team.run(&format!("apply -f {examples}/node-pool.yaml"));
    team.run("wait nodepool/batch --for=condition=Ready");
    team.patch(
        "nodepool batch",
        json!({"spec": {"weight": 100, "template": {"metadata": {"annotations": {"a b": "c"}}}}}),
    );
    let ready = || condition(&team.get("nodepool batch"), "Ready");
    until("the pool names its fault", ready, |ready| text(&ready["message"]).contains("annotation key \"a b\""));

    // Nothing will ever remove this taint.
    let stuck = json!({"template": {"spec": {"startupTaints": [{"key": "never", "effect": "NoSchedule"}]}}});
    team.patch("nodepool default", json!({"spec": stuck}));
    let mut pod = web("early", "early");
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/initialized": "true"});
    team.apply(&pod);
    until(
        "describe names the taint",
        || slipway.run("describe team"),
        |text| text.contains("start-up taints [\"never\"]"),
    );
    assert_eq!(team.names("nodeclaims").len(), 1);

    team.run("delete pod early");
    team.patch("nodepool default", remove_empty_nodes_after("0s"));
    until("the node has gone", || team.names("nodes,nodeclaims"), Vec::is_empty);
    team.patch("nodepool default", json!({"spec": {"template": {"spec": {"startupTaints": null}}}}));
    team.run(&format!("apply -f {examples}/web.yaml"));
    let address = team.balancer("web");
    assert!(eventually("the example answers", || slipway_e2e::http_get(address)).starts_with("web-"));
}
