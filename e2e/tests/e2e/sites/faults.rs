use std::time::Duration;

use slipway_e2e::production::counter::Counter;

use super::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_site_that_is_out_of_reach_keeps_its_clusters_until_an_order_and_stops_them_once_it_is_back() {
    let mut hub = host_or_skip!();
    let lan = Lan::around(&hub);
    hub.up();
    let (east, management) = (Site::join(&hub, &lan, "east", 11), hub.management());
    hub.run("site cordon local");
    let team = hub.create("team");
    hub.run("create idle --asleep");
    hub.run("create spent --asleep");
    hub.run("site uncordon local");
    team.run("create configmap kept");
    hub.run_here("backup team --to team.backup");
    assert!(hub.attempt("delete spent --abandon-site").unwrap_err().1.contains("site east answers"));

    east.plug(false);
    until_unmet(&management, "cluster team", "Ready", "Site east is out of reach");
    hub.signal(Signal::KILL);
    hub.up();
    hub.run("site drain east --no-wait");
    until_unmet(&management, "cluster team", "Moved", "waiting for its Site to answer");
    hub.run("site uncordon east");
    assert_eq!(hub.json("create new --asleep")["status"]["decision"]["rejectedSites"][0]["reason"], "is out of reach");
    assert!(hub.attempt_here("restore team --replace --from team.backup").unwrap_err().1.contains("--abandon-site"));
    assert!(hub.attempt("delete spent --timeout 2s").unwrap_err().1.contains("waiting for Site east"));
    assert_eq!(management.names("tcp -A").len(), 1);

    hub.run("delete spent --abandon-site");
    hub.run_here("restore team --replace --from team.backup --abandon-site");
    team.run("get configmap kept");
    assert_eq!(status_of(&hub, "team")["site"], "local");
    assert_eq!(east.clusters(), ["idle", "spent", "team"]);
    east.plug(true);
    until("the stale copies are stopped", || east.clusters(), |names| names == &["idle"]);
    assert_eq!(east.there(|slipway| slipway.json("list"))["retained"].as_array().unwrap().len(), 2);
    hub.run("wake idle --no-wait");
    assert_eq!(until_met(&management, "cluster idle", "Ready")["site"], "east");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn moves_to_and_from_the_hub_lose_no_write_whenever_the_hub_is_killed_or_the_link_is_cut() {
    let (mut hub, mut random) = (host_or_skip!(), fastrand::Rng::with_seed(10));
    let lan = Lan::around(&hub);
    hub.up();
    let team = hub.create("team");
    let (east, management, counter) = (Site::join(&hub, &lan, "east", 11), hub.management(), Counter::start(&team));
    for round in 0..8 {
        let (from, to) = if round % 2 == 0 { ("local", "east") } else { ("east", "local") };
        counter.through(|| {
            hub.run(&format!("site drain {from} --no-wait"));
            for _ in 0..round.min(3) {
                std::thread::sleep(Duration::from_millis(random.u64(..2500)));
                hub.signal(Signal::KILL);
                hub.up();
            }
            hub.run(&format!("site drain {from}"));
            assert_eq!(until_met(&management, "cluster team", "Ready")["site"], to);
            hub.run(&format!("site uncordon {from}"));
        });
        let planes = |slipway: &Slipway| slipway.management().names("tcp -A").len();
        until("it is in one place", || planes(&hub) + east.there(planes), |count| *count == 1);
    }

    counter.through(|| {
        hub.pause(|| management.patch("site local", json!({"spec": {"drain": true}})));
        east.plug(false);
        until_unmet(&management, "cluster team", "Moved", "has been given up");
    });
    hub.run("site uncordon local");
    east.plug(true);
    until_met(&management, "site east", "Ready");
    until("nothing is left there", || east.clusters(), Vec::is_empty);
}
