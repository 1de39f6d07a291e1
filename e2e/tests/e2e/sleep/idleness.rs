//! What lets a cluster fall asleep by itself, and what keeps it awake.

use std::net::TcpStream;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;
use slipway_e2e::{Slipway, eventually, host_or_skip, http_get, until, within};

use super::{cron_job, state_of, until_phase};
use crate::bad_input::refused;
use crate::manifests::*;
use crate::rehearsal::deployment;

/// Longer than `after`, with the quarter that it may be late.
const A_WHILE: Duration = Duration::from_secs(8);

#[track_caller]
fn stays_awake(slipway: &Slipway, name: &str, meanwhile: impl FnOnce()) {
    let before = state_of(slipway, name);
    meanwhile();
    let after = state_of(slipway, name);
    assert_eq!(
        (&after["metadata"]["generation"], text(&after["status"]["phase"])),
        (&before["metadata"]["generation"], "Ready")
    );
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn clients_workloads_and_traffic_keep_a_cluster_awake_and_traffic_wakes_an_unused_one() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (team, management) = (slipway.create("team"), slipway.management());
    let set = |sleep| management.patch("cluster team", json!({"spec": {"sleep": sleep}}));
    std::thread::scope(|scope| {
        let watch = scope.spawn(|| team.try_run("get pods --watch --request-timeout 14s"));
        sleep(Duration::from_secs(2));
        set(json!({"after": "4s"}));
        stays_awake(&slipway, "team", || sleep(A_WHILE));
        assert!(!watch.is_finished());
    });
    until_phase(&slipway, "team", "Asleep");

    team.apply(&list([deployment("web", 1, "100m"), service("web", "LoadBalancer"), web("bare", "bare")]));
    let address = team.balancer("web");
    eventually("the page is served", || http_get(address));
    stays_awake(&slipway, "team", || sleep(A_WHILE));
    set(json!({"when": "Unused"}));
    let obstacle = || condition(&state_of(&slipway, "team"), "MaySleep")["message"].take();
    until("the pod is named", obstacle, |message| text(message).starts_with("pod default/bare has no controller"));

    let open = TcpStream::connect(address).unwrap();
    team.run("delete pod bare");
    stays_awake(&slipway, "team", || sleep(A_WHILE));
    drop(open);
    let asleep = until_phase(&slipway, "team", "Asleep");
    drop(TcpStream::connect(address).unwrap());
    sleep(Duration::from_secs(2));
    assert_eq!(state_of(&slipway, "team")["metadata"]["generation"], asleep["metadata"]["generation"]);
    assert_eq!(slipway_e2e::patient_get(address).unwrap(), "web");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_volume_on_a_machine_needs_force_and_a_cron_job_wakes_the_cluster_in_time() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    let size = json!({"storage": "1Gi"});
    let common = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ""});
    let mut volume =
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": common});
    (volume["spec"]["capacity"], volume["spec"]["hostPath"]) = (size.clone(), json!({"path": "/tmp/disk"}));
    let mut claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "disk"}, "spec": common});
    claim["spec"]["resources"] = json!({"requests": size});
    let mut pod = web("web", "web");
    pod["spec"]["volumes"] = json!([{"name": "disk", "persistentVolumeClaim": {"claimName": "disk"}}]);
    team.apply(&list([volume, claim, pod]));
    team.ready_pod("web");
    refused(&slipway, "sleep team", 1, &["volume disk is on node", "--force"]);
    assert_eq!(slipway.management().get("cluster team")["spec"]["sleep"]["state"], "Awake");
    team.ready_pod("web");

    let run = jiff::Timestamp::now() + Duration::from_secs(140);
    team.apply(&cron_job(&run.strftime("%M %H * * *").to_string()));
    let asleep = slipway.json("sleep team --force");
    assert_eq!(text(&asleep["status"]["wakesAt"]), (run - Duration::from_mins(1)).strftime("%FT%H:%M:00Z").to_string());
    let machines = || slipway.json("describe team")["machines"].take();
    assert_eq!(machines(), json!([]));
    within(Duration::from_secs(240), "it gets a machine", || machines().get(0).cloned().ok_or("none"));
    until(
        "the job has run",
        || team.get("cronjob job")["status"].take(),
        |status| status["lastSuccessfulTime"].is_string(),
    );
}
