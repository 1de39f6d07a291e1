//! Sleeps and wakes that are cut short.

use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use slipway_e2e::api::Api;
use slipway_e2e::{Slipway, eventually, host_or_skip};

use super::until_phase;
use crate::leftovers::Footprint;

const CYCLES: usize = 50;
const MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Slipway, or else etcd, or every API server.
fn kill_something(slipway: &mut Slipway, random: &mut fastrand::Rng) {
    let Some(name) = [None, None, Some("etcd"), Some("kube-apiserver")][random.usize(..4)] else {
        slipway.signal(Signal::KILL);
        return slipway.up();
    };
    for (pid, _) in Footprint::of(slipway).processes.iter().filter(|(_, own)| own == name) {
        // It may have been stopping.
        let _ = kill_process(Pid::from_raw(*pid as i32).unwrap(), Signal::KILL);
    }
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn fifty_cycles_with_kills_at_random_moments_lose_nothing() {
    let (mut slipway, mut random) = (host_or_skip!(), fastrand::Rng::with_seed(9));
    slipway.up();
    let team = slipway.create("team");
    let api = || slipway_e2e::production::api_of(&team);
    api().post(MAPS, &json!({"metadata": {"name": "notes"}, "data": {"first": ""}}));
    for cycle in 0..CYCLES {
        let (write, api) = (json!([{"op": "add", "path": format!("/data/{cycle}"), "value": ""}]), api());
        eventually("the write is acknowledged", || {
            api.patch(&format!("{MAPS}/notes"), &write).then_some(()).ok_or(cycle)
        });
        drop(api);
        eventually("it is told to sleep", || slipway.attempt("sleep team --force --no-wait"));
        let is_while_waking = random.bool();
        if is_while_waking {
            eventually("it sleeps", || slipway.attempt("sleep team --force"));
            slipway.run("wake team --no-wait");
        }
        sleep(Duration::from_millis(random.u64(..if is_while_waking { 3000 } else { 1200 })));
        kill_something(&mut slipway, &mut random);
        eventually("it sleeps", || slipway.attempt("sleep team --force"));
    }
    assert_eq!(team.get("configmap notes")["data"].as_object().unwrap().len(), CYCLES + 1);
    until_phase(&slipway, "team", "Ready");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_request_at_any_moment_of_falling_asleep_succeeds_and_a_storm_of_wakes_is_queued() {
    let mut slipway = host_or_skip!();
    slipway.up();
    slipway.create("team");
    let kubeconfig = slipway.json("kubeconfig team");
    for pause in [0, 20, 50, 100, 200, 400, 800] {
        slipway.run("sleep team --no-wait");
        sleep(Duration::from_millis(pause));
        // A write, which no client tries again.
        Api::from_kubeconfig(&kubeconfig).post(MAPS, &json!({"metadata": {"name": format!("after-{pause}")}}));
        slipway.run("wake team");
    }

    let names = Vec::from_iter(
        (0..=std::thread::available_parallelism().unwrap().get().div_ceil(2)).map(|index| format!("c{index}")),
    );
    names.iter().for_each(|name| drop(slipway.run(&format!("create {name} --asleep"))));
    let management = slipway.management();
    management.patch(&format!("clusters {}", names.join(" ")), json!({"spec": {"sleep": {"state": "Awake"}}}));
    eventually("one waits its turn", || {
        management.run("get clusters -o yaml").contains("reason: Queued").then_some(()).ok_or(())
    });
    names.iter().for_each(|name| drop(until_phase(&slipway, name, "Ready")));
}
