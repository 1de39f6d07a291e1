use serde_json::json;
use slipway_e2e::{eventually, host_or_skip, shared_data, until};

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn what_keeps_a_cluster_from_a_site_is_named_and_clears_by_itself() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let management = slipway.management();
    slipway.run("workspace create team");
    slipway.run("workspace create infra");
    assert!(management.try_run("delete site local").unwrap_err().contains("cordon it instead"));
    assert!(slipway.attempt("site drain local").unwrap_err().1.contains("no other site takes clusters"));
    let drain = management.try_run(r#"patch site local --type=merge -p {"spec":{"drain":true}}"#);
    assert!(drain.unwrap_err().contains("the only Site"));
    // kcp's own CRD refuses it too.
    if let Some(file) = shared_data("kcp/examples/placement-aws.yaml") {
        let refusal = management.attempt("apply -f", &[file.to_str().unwrap()], b"").unwrap_err();
        assert!(refusal.contains("spec.locationResource: Required"), "{refusal}");
    }

    let example = || management.attempt("apply -f -", &[], include_bytes!("../../../../examples/workspaces.yaml"));
    eventually("the example's homes are made", example);
    assert_eq!(until_met(&management, "placement eu -n ws-shop", "Ready")["selectedLocation"]["path"], "root");

    let (ours, web) = ("placement ours -n ws-team", "cluster web -n ws-team");
    let broken = json!([{"matchExpressions": [{"key": "region", "operator": "In"}]}]);
    management.apply(&within(
        "ws-team",
        placement("ours", json!({"locationSelectors": broken, "locationWorkspace": "root:infra"})),
    ));
    management.apply(&within("ws-team", sleeping("web", json!({}))));
    let is_stuck = |cause: &str| [ours, web].map(|what| until_unmet(&management, what, "Ready", cause));
    is_stuck("spec.locationSelectors[0].matchExpressions[0]: In needs values");
    management.patch(ours, json!({"spec": {"locationSelectors": [{"matchLabels": {"region": "eu"}}]}}));
    is_stuck("there is no workspace root:infra that shares with root:team");
    management.patch("workspace infra", json!({"spec": {"shareLocationsWith": ["root:team"]}}));
    is_stuck("no Location of workspace root:infra matches");
    assert_eq!(management.get(ours)["status"]["phase"], "Pending");
    assert_eq!(condition(&management.get(ours), "Ready")["severity"], "Error");

    management.apply(&within("ws-infra", location("eu")));
    until_unmet(&management, ours, "Scheduled", "none of its Locations has a Site");
    until_unmet(&management, web, "Ready", "local is in none of the Placement's Locations");
    slipway.run("site cordon local");
    management.run("label site local region=eu");
    until_unmet(&management, web, "Ready", "local is cordoned");
    let counts = || management.get("location eu -n ws-infra")["status"].take();
    until("the Site is counted", counts, |status| *status == json!({"instances": 1, "availableInstances": 0}));
    assert!(management.run("get locations -n ws-infra").contains("region=eu"));
    management.patch("site local", json!({"spec": {"unschedulable": false, "capacity": {"clusters": 0}}}));
    until_unmet(&management, web, "Ready", "local has no room for it in its capacity of 0 clusters");
    management.patch("site local", json!({"spec": {"capacity": {"clusters": 2}, "gateway": "clusters.example:443"}}));
    assert_eq!(
        until_met(&management, web, "Placed")["decision"],
        json!({"placement": "root:team/ours", "location": "eu"})
    );
    let status = until_met(&management, ours, "Scheduled");
    assert_eq!(
        (&status["phase"], &status["selectedLocation"]),
        (&json!("Bound"), &json!({"path": "root:infra", "locationName": "eu"}))
    );
    assert_eq!(
        slipway.json("create web -w team --if-not-exists")["status"]["endpoint"],
        "https://clusters.example:443"
    );
    assert!(slipway.run("kubeconfig web -w team").contains("https://clusters.example:443"));

    // A namespace that no Placement of its own workspace selects goes by an ancestor's.
    management.patch(ours, json!({"spec": {"namespaceSelector": {"matchLabels": {"tier": "gold"}}}}));
    until("it is unbound", || management.get(ours)["status"]["phase"].take(), |phase| phase == "Unbound");
    assert_eq!(slipway.json("create second -w team --asleep")["status"]["decision"]["placement"], "root/default");
    management.run("label namespace ws-team tier=gold");
    until("it is bound", || management.get(ours)["status"]["phase"].take(), |phase| phase == "Bound");
    management.apply(&within("ws-team", sleeping("third", json!({}))));
    until_unmet(&management, "cluster third -n ws-team", "Placed", "capacity of 2 clusters");
    slipway.run("delete second -w team");
    until_met(&management, "cluster third -n ws-team", "Placed");
    management.run("delete placement default");
    assert!(slipway.attempt("create lost").unwrap_err().1.contains("no Placement of workspace root"));
}
