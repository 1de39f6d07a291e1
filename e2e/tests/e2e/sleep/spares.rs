use rustix::process::Signal;
use slipway_e2e::{host_or_skip, until};

use crate::manifests::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_spare_goes_to_one_cluster_with_its_settings_and_the_pool_refills() {
    let mut slipway = host_or_skip!();
    slipway.spawn("up --offline --spares 1");
    slipway.wait_for_output("ready");
    let management = slipway.management();
    let ready_spare = || {
        let spares = || {
            let planes = management.get("tcp -A")["items"].as_array().cloned().unwrap_or_default();
            Vec::from_iter(
                planes.into_iter().filter(|plane| plane["metadata"]["annotations"]["slipway.dev/spare"].is_string()),
            )
        };
        let is_ready = |spares: &Vec<serde_json::Value>| {
            spares.len() == 1 && spares[0]["metadata"]["annotations"]["slipway.dev/stocked"] == "true"
        };
        text(&until("a spare is ready", spares, is_ready)[0]["metadata"]["name"]).to_owned()
    };
    let first = ready_spare();
    management.apply(&cluster(
        "other",
        serde_json::json!({"network": {"services": ["10.200.0.0/16"]}, "sleep": {"state": "Awake"}}),
    ));
    slipway.run("delete other");
    assert_eq!(ready_spare(), first);

    management.apply(&list(["a", "b"].map(|name| cluster(name, serde_json::json!({})))));
    let teams = ["a", "b"].map(|name| slipway.create(&format!("{name} --if-not-exists")));
    let ids = ["a", "b"].map(|name| slipway.id_of(name));
    assert_eq!(ids.iter().filter(|id| **id == first).count(), 1, "{ids:?}");
    let lucky = &teams[usize::from(ids[1] == first)];
    lucky.apply(&web("web", "page"));
    lucky.ready_pod("web");
    slipway.run("delete a");
    slipway.run("delete b");
    assert!(!ids.contains(&ready_spare()));

    slipway.signal(Signal::TERM);
    slipway.up();
    until("no spare is left", || management.names("tcp -A"), Vec::is_empty);
}
