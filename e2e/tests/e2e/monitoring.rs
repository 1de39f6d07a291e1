//! Metrics under a real Prometheus, Events, the log, usage and `doctor`.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};
use slipway_e2e::tools::{Daemon, run, tool};
use slipway_e2e::{eventually, host_or_skip, in_workspace, outcome, until};

use crate::manifests::*;
use crate::rehearsal::*;

const METRICS: &str = "127.0.0.1:9464";
const PROMETHEUS: &str = "127.0.0.1:9090";

fn get(url: &str) -> Result<String, reqwest::Error> {
    slipway_programs::tls_provider();
    reqwest::blocking::Client::builder().no_proxy().build()?.get(url).send()?.text()
}

fn query(expression: &str) -> Value {
    let url = reqwest::Url::parse_with_params(&format!("http://{PROMETHEUS}/api/v1/query"), [("query", expression)]);
    get(url.unwrap().as_str()).ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

#[track_caller]
fn wait_for_value(expression: &str, wanted: &str) {
    until(
        &format!("{expression} is {wanted}"),
        || query(expression),
        |found| found["data"]["result"][0]["value"][1] == wanted,
    );
}

/// The words that are names of metrics.
fn metrics_in(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| {
        ["slipway_", "karpenter_", "controller_runtime_", "process_"].iter().any(|start| word.starts_with(start))
    })
}

#[test]
fn every_alert_fires_when_it_should_and_only_then() {
    run(tool("promtool").args(["test", "rules"]).arg(in_workspace("e2e/alerts.test.yaml")));
}

#[test]
fn prometheus_finds_all_that_the_dashboard_and_the_alerts_ask_for_and_the_log_is_json() {
    let mut slipway = host_or_skip!();
    slipway.spawn(&format!("up --offline --metrics-address {METRICS} --log-format json"));
    slipway.wait_for_output("ready");
    let job = json!({"job_name": "slipway", "static_configs": [{"targets": [METRICS]}]});
    fs::write(
        slipway.path("config"),
        json!({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}).to_string(),
    )
    .unwrap();
    let mut prometheus = tool("prometheus");
    prometheus.args(["--config.file=config", "--web.listen-address", PROMETHEUS]).current_dir(slipway.path(""));
    let _prometheus = Daemon(prometheus.stderr(Stdio::null()).spawn().unwrap());

    let management = slipway.management();
    management.apply(&simulated_cluster("team"));
    let (team, mut pool) = (slipway.create("team --if-not-exists"), pool_of_class("general"));
    (pool["spec"]["limits"], pool["spec"]["disruption"]) = (json!({"cpu": 100}), json!({"consolidateAfter": "0s"}));
    apply_at_once(
        &team,
        &list([simulated_class("general", json!({})), pool, deployment("web", 1, "1"), deployment("huge", 2, "900")]),
    );
    wait_for_replicas(&team, "web", 1);
    team.run("scale deployment web --replicas=0");
    wait_for_value(r#"karpenter_nodeclaims_terminated_total{cluster="default/team", nodepool="general"}"#, "1");
    team.run("scale deployment web --replicas=1");
    for (expression, value) in [
        ("karpenter_nodeclaims_created_total", "2"),
        (r#"karpenter_nodeclaims_disrupted_total{reason="empty"}"#, "1"),
        (r#"karpenter_nodeclaims_disrupted_total{reason="drifted"}"#, "0"),
        (r#"karpenter_nodepools_limit{resource_type="cpu"}"#, "100"),
        ("karpenter_scheduler_unschedulable_pods_count", "2"),
        (r#"slipway_cluster_machines{workspace="root", site="local"}"#, "1"),
        (r#"slipway_cluster_fault{condition="PodsPlaceable"}"#, "1"),
        (r#"sum(slipway_provider_ready{provider=~"ec2|local"})"#, "1"),
    ] {
        wait_for_value(expression, value);
    }
    let price = items(&management, "machines -A")[0]["status"]["pricePerHour"].to_string();
    wait_for_value("slipway_cluster_cost_per_hour", &price);

    let read = |file: &str| fs::read_to_string(in_workspace(file)).unwrap();
    let dashboard: Value = serde_json::from_str(&read("examples/monitoring/dashboard.json")).unwrap();
    for target in dashboard["panels"].as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let expression = text(&target["expr"])
            .replace("$job", "slipway")
            .replace("$cluster", ".+")
            .replace("$__rate_interval", "1m");
        until(&format!("{expression} has data"), || query(&expression), |found| found["data"]["result"][0].is_object());
    }
    let (scraped, manual) = (get(&format!("http://{METRICS}/metrics")).unwrap(), read("docs/monitoring.md"));
    let names = Vec::from_iter(scraped.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()));
    assert_eq!(metrics_in(&read("examples/monitoring/alerts.yaml")).find(|name| !names.contains(name)), None);
    assert_eq!(names.iter().find(|name| !manual.contains(&format!("`{name}`"))), None);
    let id = slipway.id_of("team");
    assert_eq!(
        scraped.lines().find(|line| line.contains(&id) || (line.starts_with("controller") && line.contains("team"))),
        None
    );

    slipway.run("sleep team");
    wait_for_value(r#"absent({cluster="default/team"})"#, "1");
    for told in ["it accepts pods", "PodsFitNowhere", "to no machines", "it has fallen asleep"] {
        management.expect_event("team", told);
    }
    let sheet = slipway.run("usage --from 2020-01-01 -o csv");
    assert!(
        sheet.starts_with("workspace,namespace,cluster,machine_hours,cost_usd\nroot,default,team,0.0")
            && sheet.lines().count() == 2,
        "{sheet}"
    );
    assert!(slipway.run("usage --to 2020-01-31 --by workspace").contains("From 2020-01-01"));

    slipway.signal(rustix::process::Signal::TERM);
    let log = fs::read_to_string(slipway.path("log")).unwrap();
    let lines = Vec::from_iter(log.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)));
    assert!(
        lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string())),
        "{log}"
    );
    assert!(lines.iter().any(|line| line["message"] == "adding a node" && line["cluster"] == "default/team"), "{log}");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_workspace_that_gets_a_namespace_is_charged_from_then_on() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let (management, mut cluster) = (slipway.management(), simulated_cluster("team"));
    management.run("create namespace legacy");
    cluster["metadata"]["namespace"] = json!("legacy");
    management.apply(&cluster);
    let objects = [simulated_class("general", json!({})), pool_of_class("general"), deployment("web", 1, "1")];
    apply_at_once(&slipway.create("team -n legacy --if-not-exists"), &list(objects));
    let rows = || slipway.json("usage --from 2020-01-01")["items"].take();
    until("root is charged", rows, |rows| rows[0]["workspace"] == "root");

    slipway.run("workspace create shop --providers simulated");
    management.patch("workspace shop", json!({"spec": {"namespaces": ["legacy"]}}));
    let (first, then) = (until("shop is charged", rows, |rows| rows[1]["workspace"] == "root:shop"), rows());
    assert_eq!((&first[0], &then[1]["namespace"]), (&then[0], &json!("legacy")));
    assert!(then[1]["machineHours"].as_f64() > first[1]["machineHours"].as_f64(), "{first} and {then}");
    assert!(slipway.run("usage --from 2020-01-01").contains("legacy/team"));
}

#[test]
fn the_doctor_names_each_fault_with_its_remedy() {
    let mut slipway = host_or_skip!();
    let examine = |slipway: &slipway_e2e::Slipway| {
        let ended = slipway.command("doctor -o json").output().unwrap();
        let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
        assert_eq!(report["healthy"], outcome(ended).is_ok());
        report
    };
    let check = |report: &Value, subject: &str| {
        let found = report["checks"].as_array().unwrap().iter().find(|check| check["subject"] == subject);
        found
            .map(|one| format!("{}: {}; {}", text(&one["verdict"]), text(&one["finding"]), text(&one["remedy"])))
            .unwrap_or_default()
    };
    let fresh = examine(&slipway);
    assert!(
        fresh["healthy"] == true && check(&fresh, "Slipway").starts_with("skipped") && !slipway.state_dir().exists(),
        "{fresh}"
    );

    let nowhere = json!({
        "clusters": [{"name": "hub", "cluster": {"server": "https://127.0.0.1:1"}}],
        "contexts": [{"name": "hub", "context": {"cluster": "hub"}}],
        "current-context": "hub",
    });
    fs::write(slipway.path("usual"), nowhere.to_string()).unwrap();
    let ended = slipway.command("doctor -o json").env("KUBECONFIG", slipway.path("usual")).output().unwrap();
    let report: Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert!(check(&report, "Slipway").contains("usual kubeconfig: cannot reach the management API"), "{report}");

    slipway.up();
    until(
        "all is well",
        || examine(&slipway),
        |report| report["healthy"] == true && check(report, "DataStore default").starts_with("ok"),
    );
    let settings = json!({"address": "127.0.0.1", "port": 1, "credentialsSecret": "absent", "clusters": ["*"], "subnets": ["*"], "images": ["*"]});
    eventually("it is set up", || {
        slipway.management().attempt(
            "patch provider nutanix --type=merge -p",
            &[&json!({"spec": {"nutanix": settings}}).to_string()],
            b"",
        )
    });
    let report = until(
        "the Provider fails",
        || examine(&slipway),
        |report| check(report, "Provider nutanix").contains("absent"),
    );
    assert!(
        check(&report, "Provider nutanix").starts_with("failed")
            && check(&report, "Provider nutanix").contains("edit provider nutanix")
    );
    assert!(
        check(&report, "Provider local").starts_with("ok") && check(&report, "Provider ec2").starts_with("skipped"),
        "{report}"
    );

    slipway.signal(rustix::process::Signal::KILL);
    slipway.hide_path();
    let report = examine(&slipway);
    assert!(check(&report, "containerd").contains("failed: containerd is not on PATH; install it"), "{report}");
    assert!(check(&report, "Slipway").contains("not running"), "{report}");
}
