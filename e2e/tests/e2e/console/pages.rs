//! Every page with something on it. The screenshots are for people to look at.

use slipway_e2e::metal::pretender::Identity;
use slipway_e2e::metal::{hardware, instance};
use slipway_e2e::site::Site;
use slipway_metal_protocol::{JobReport, Outcome};

use super::*;
use crate::bare_metal::start_for_pretenders;
use crate::workspaces::{sleeping, within};

fn sized(name: &str, replicas: usize, cpu: &str, memory: &str) -> Value {
    let mut workload = deployment(name, replicas, cpu);
    workload["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["memory"] = json!(memory);
    workload
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn the_fleet_a_cluster_the_rack_and_sites_show_what_there_is_and_markup_stays_text() {
    let mut slipway = host_or_skip!();
    let bed = start_for_pretenders(&mut slipway, json!({}));
    let management = &bed.management;
    for name in ["shop", "data"] {
        slipway.run(&format!("workspace create {name} --providers local,simulated"));
    }
    let busy = [("shop", "checkout", 12), ("data", "pipeline", 5)].map(|(workspace, name, replicas)| {
        let mut manifest = within(&format!("ws-{workspace}"), simulated_cluster(name));
        manifest["spec"]["limits"] = json!({"cpu": 64, "memory": "256Gi"});
        management.apply(&manifest);
        let team = slipway.create(&format!("{name} -w {workspace} --if-not-exists"));
        let mut pool = pool_of_class("general");
        let sizes = json!([{"key": "karpenter.k8s.aws/instance-cpu", "operator": "In", "values": ["4", "8"]}]);
        pool["spec"]["template"]["spec"]["requirements"] = sizes;
        pool["spec"]["disruption"] = json!({"consolidateAfter": "1h", "budgets": [{"nodes": "100%"}]});
        let workloads = [
            sized("web", replicas * 2, "500m", "1Gi"),
            sized("api", replicas, "1", "3Gi"),
            sized("search", 4, "2", "6Gi"),
        ];
        apply_at_once(
            &team,
            &list(
                [simulated_class("general", json!({})), pool, daemon_set("logs", "100m")].into_iter().chain(workloads),
            ),
        );
        wait_for_replicas(&team, "web", replicas * 2);
        team
    });
    busy[0].run("scale deployment web --replicas=11");
    apply_at_once(&busy[0], &sized("training", 2, "200", "1Gi"));
    let east = Site::join(&slipway, &bed.lan, "east", 211);
    management.patch("site east", json!({"spec": {"capacity": {"clusters": 20}}}));
    slipway.run("site cordon local");
    for (namespace, name) in
        [("ws-shop", "preview-218"), ("ws-shop", "preview-231"), ("ws-data", "notebooks"), ("default", "sandbox")]
    {
        management.apply(&within(namespace, sleeping(name, json!({}))));
        slipway.run(&format!("create {name} -n {namespace} --if-not-exists"));
    }
    slipway.run("site uncordon local");

    let agents = [1, 2, 3].map(|number| (bed.apply(&hardware(number, json!({}))), Identity::of(number).boot()).1);
    for (number, agent) in [(1, &agents[0]), (2, &agents[1])] {
        bed.apply(&instance(&format!("database-{number}"), json!({"hardwareName": format!("server-{number}")})));
        let job = agent.next_job();
        agent.report(Some(JobReport { id: job.id.clone(), done_bytes: 62, total_bytes: 100, outcome: None })).unwrap();
        (number == 1).then(|| agent.finish(&job, Outcome::Done));
    }
    Identity::of(4).boot();

    let (console, browser) = (Console::start(&slipway, ""), Browser::start(&slipway));
    browser.open(&console.url("/rack"));
    for state in ["In use", "Installing", "62%", "Free", "Discovered"] {
        browser.wait_for("#servers", state);
    }
    browser.photograph("rack");
    let mut odd = Identity::of(5);
    odd.inventory.disks[0].serial = MARKUP.to_owned();
    odd.boot();
    browser.wait_for("#servers", MARKUP);
    assert_eq!(browser.text("#injected, main img"), "");

    browser.choose("Sites");
    browser.wait_for("main", "4 of 20");
    browser.photograph("sites");
    browser.choose("4 clusters");
    assert!(!browser.wait_for("#clusters", "preview-218").contains("checkout"));
    browser.choose("Clusters");
    browser.wait_for(".tiles", "2 awake, 4 asleep");
    browser.photograph("fleet");
    browser.press("/check");
    until("the list is narrowed", || browser.text("tbody th a"), |names| names == "checkout");
    assert_eq!(browser.evaluate("document.activeElement.value + location.search"), "check?q=check");

    browser.choose("checkout");
    browser.wait_for("#savings", "The cost would go from");
    browser.wait_for("#pending", "default/training 2");
    assert_eq!(browser.evaluate("document.querySelectorAll('.node').length"), busy[0].names("nodes").len());
    browser.photograph("cluster");
    let (about, time) = (json!({"kind": "NodeClaim", "name": MARKUP}), jiff::Timestamp::now());
    let event = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": "forged"}, "involvedObject": about, "reason": MARKUP,
        "message": MARKUP, "source": {"component": "slipway"}, "lastTimestamp": time,
    });
    busy[0].apply(&event);
    browser.wait_for("#timeline", &format!("{MARKUP}: {MARKUP}"));
    assert_eq!(
        (browser.evaluate("document.querySelector('#injected, main img')"), browser.complaints()),
        (Value::Null, vec![])
    );

    east.plug(false);
    browser.choose("Sites");
    browser.wait_for("main", "Out of reach");
    drop(console);
    browser.wait_for("#trouble", "The console does not answer");
}
