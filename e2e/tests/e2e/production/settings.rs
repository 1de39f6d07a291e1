//! The less usual ways to reach a control plane and to keep its data, and a leader that has been deposed.

use serde_json::{Value, json};
use slipway_e2e::production::{Production, plane};
use slipway_e2e::{eventually, host_or_skip, tools, until};

use super::until_reason;
use crate::manifests::{service, text};

fn asleep(name: &str, mut spec: Value) -> Value {
    spec["controlPlane"]["deployment"] = json!({"replicas": 0});
    plane(name, spec)
}

fn routes_are_made_once_the_gateway_api_is_there(production: &Production) {
    let (hub, gateway) = (&production.hub, json!({"hostname": "routed.example", "parentRefs": [{"name": "edge"}]}));
    let exposure = json!({"service": {"serviceType": "ClusterIP"}, "gateway": gateway});
    hub.apply(&asleep("routed", json!({"controlPlane": exposure, "addons": {"konnectivity": {}}})));
    until_reason(production, "routed", "Ready", "NoGatewayAPI");
    let kind = std::fs::read(tools::cache().cache_dir.join("tlsroutes.yaml")).unwrap();
    hub.attempt("create -f -", &[], &kind).unwrap();
    until_reason(production, "routed", "Ready", "Sleeping");
    let route = |name: &str| hub.get(&format!("tlsroute {name}"))["spec"].take();
    assert_eq!(route("routed")["rules"][0]["backendRefs"][0]["port"], 6443);
    assert_eq!(route("routed-konnectivity")["parentRefs"][0]["sectionName"], "konnectivity-server");
    assert!(production.secret("routed-admin-kubeconfig", "admin.conf").contains("https://routed.example:6443"));
    hub.patch("tcp routed", json!({"spec": {"controlPlane": {"gateway": null}}}));
    until("the routes are gone", || hub.names("tlsroutes"), Vec::is_empty);
}

fn a_balancer_may_have_only_a_name(production: &Production) {
    let hub = &production.hub;
    hub.apply(&asleep("named", json!({"networkProfile": {"loadBalancerClass": "example.com/other"}})));
    eventually("it has a Service", || hub.try_run("get service named"));
    let balancer = json!({"ingress": [{"hostname": "named.example"}]});
    hub.patch("service named --subresource=status", json!({"status": {"loadBalancer": balancer}}));
    until_reason(production, "named", "Ready", "Sleeping");
    assert_eq!(hub.get("tcp named")["status"]["controlPlaneEndpoint"], "named.example:6443");
}

fn both_families_are_given_out_and_events_are_kept_elsewhere(production: &Production) {
    let (hub, elsewhere) = (&production.hub, "slipway-etcd-0.slipway-etcd.slipway-system.svc:2379");
    let mut store = hub.get("datastore default");
    (store["metadata"], store["spec"]["endpoints"]) = (json!({"name": "events"}), json!([elsewhere]));
    hub.apply(&store);
    let ranges =
        json!({"serviceCidrs": ["10.96.0.0/16", "fd00:1::/112"], "podCidrs": ["10.244.0.0/16", "fd00:2::/56"]});
    let overrides = json!([{"resource": "/events", "dataStore": "events"}]);
    let addons = json!({"coreDNS": {}, "kubeProxy": {}});
    hub.apply(&plane("dual", json!({"networkProfile": ranges, "dataStoreOverrides": overrides, "addons": addons})));
    production.settled("dual");

    let (tenant, mut both) = (production.tenant("dual"), service("both", "ClusterIP"));
    both["spec"]["ipFamilyPolicy"] = json!("RequireDualStack");
    tenant.apply(&both);
    assert!(text(&tenant.get("service both")["spec"]["clusterIPs"][1]).starts_with("fd00:1::"));
    tenant.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}));
    let given = || tenant.get("node node")["spec"]["podCIDRs"].take();
    until("the node has both ranges", given, |ranges| *ranges == json!(["10.244.0.0/24", "fd00:2::/64"]));

    assert!(hub.run("get deployment dual -o yaml").contains(&format!("overrides=/events#https://{elsewhere}")));
    tenant.expect_event("node", "Registered Node");
    until("both are in use", || hub.get("datastore events"), |store| store["status"]["usedBy"][0] == "default/dual");
}

fn a_deposed_leader_does_nothing_until_it_leads_again(production: &Production) {
    let (hub, lease) = (&production.hub, "lease slipway -n slipway-system");
    hub.patch(lease, json!({"spec": {"holderIdentity": "another", "leaseDurationSeconds": 3600}}));
    let log = || hub.run("logs -n slipway-system deployment/slipway --tail=5");
    until("it has noticed", log, |log| log.contains("no longer leading"));
    hub.run("delete deployment named");
    production.tenant("dual").run("create configmap served");
    std::thread::sleep(std::time::Duration::from_secs(5));
    assert!(hub.try_run("get deployment named").is_err());
    hub.patch(lease, json!({"spec": {"holderIdentity": null}}));
    eventually("the Deployment is made again", || hub.try_run("get deployment named"));
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn routes_host_names_two_families_and_overrides_work_and_only_the_leader_acts() {
    let production = Production::prepare(host_or_skip!(), 1, "c2-m8");
    production.install("replicas=1,etcd.members=1");
    routes_are_made_once_the_gateway_api_is_there(&production);
    a_balancer_may_have_only_a_name(&production);
    both_families_are_given_out_and_events_are_kept_elsewhere(&production);
    a_deposed_leader_does_nothing_until_it_leads_again(&production);
    production.hub.run("delete tcp --all");
}
