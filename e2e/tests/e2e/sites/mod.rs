//! A hub, and Sites in network namespaces of their own.

mod faults;
mod remote;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::lan::Lan;
use slipway_e2e::site::Site;
use slipway_e2e::{Kubectl, Slipway, eventually, host_or_skip, shared_data, until};

use crate::manifests::*;
use crate::rehearsal::{deployment, wait_for_replicas};
use crate::workspaces::*;

fn status_of(hub: &Slipway, cluster: &str) -> Value {
    hub.json(&format!("describe {cluster}"))["cluster"]["status"].take()
}

#[test]
fn clusters_land_by_region_autoscale_without_the_hub_and_are_drained_to_the_other_site() {
    let mut hub = host_or_skip!();
    let lan = Lan::around(&hub);
    hub.up();
    let (east, west) = (Site::join(&hub, &lan, "east", 11), Site::join(&hub, &lan, "west", 12));
    let management = hub.management();
    for region in ["east", "west"] {
        match shared_data(&format!("kcp/examples/location-{region}.yaml")) {
            Some(file) => drop(management.attempt("apply -f", &[file.to_str().unwrap()], b"").unwrap()),
            None => management.apply(&location(region)),
        }
        hub.run(&format!("workspace create {region} --providers local"));
        management.apply(&within(&format!("ws-{region}"), placement_in(&[region])));
    }
    let team = hub.create("web -w east");
    hub.run("create web -w west --asleep");
    assert_eq!(
        ["east", "west"].map(|name| status_of(&hub, &format!("web -w {name}"))["site"].take()),
        ["east", "west"]
    );
    assert_eq!([east.clusters(), west.clusters()], [["web"], ["web"]]);
    assert_eq!(management.get("location east")["status"], json!({"instances": 1, "availableInstances": 1}));
    let described = hub.run("describe web -w east").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(described.contains("Site: east, in Location east, by Placement root:east/ours"), "{described}");
    assert!(described.contains("west is in none of the Placement's Locations"), "{described}");
    team.run("create configmap kept --from-literal=from=east");
    let kept = team.get("configmap kept");

    std::fs::write(hub.path("direct"), hub.run(&format!("kubeconfig web -w east --server {}", east.gateway))).unwrap();
    let direct = Kubectl::new(hub.program("kubectl"), hub.path("direct"));
    hub.signal(Signal::TERM);
    direct.apply(&deployment("web", 1, "100m"));
    wait_for_replicas(&direct, "web", 1);
    hub.up();

    let (_, refusal) = hub.attempt("site drain east").unwrap_err();
    assert!(refusal.contains("east is drained") && refusal.contains("1 cluster(s) cannot leave"), "{refusal}");
    assert_eq!(team.names("nodes").len(), 1);
    management.apply(&within("ws-east", placement_in(&["east", "west"])));
    until(
        "it is on its way",
        || status_of(&hub, "web -w east"),
        |status| status["move"].is_object() || status["site"] == "west",
    );
    hub.run("site drain east");
    assert_eq!((east.clusters().len(), west.clusters().len()), (0, 2));
    let moved = eventually("its kubeconfig works", || team.try_run("get configmap kept -o json"));
    let moved: Value = serde_json::from_str(&moved).unwrap();
    assert_eq!((&moved["data"], &moved["metadata"]["uid"]), (&kept["data"], &kept["metadata"]["uid"]));
    eventually("its pod runs again", || team.exec("deployment/web", "true"));
    assert_eq!(management.get("placement ours -n ws-east")["status"]["selectedLocation"]["locationName"], "west");

    hub.run("site remove east");
    assert!(hub.attempt("site remove west").unwrap_err().1.contains("drain it first"));
    hub.run("workspace delete east --with-clusters");
    assert_eq!(west.clusters(), ["web"]);
    assert_eq!(east.there(|slipway| slipway.management().names("tcp -A")), [""; 0]);
}
