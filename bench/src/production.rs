//! Slipway from its chart: how soon a control plane is ready, what each costs, and what faults cost its clients.

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use slipway_api::kamaji::NAME_LABEL;
use slipway_e2e::Slipway;
use slipway_e2e::api::{Api, poll};
use slipway_e2e::production::counter::Counter;
use slipway_e2e::production::databases::Database;
use slipway_e2e::production::{Production, api_of, condition, images, plane};
use slipway_programs::Release;

use crate::clusters::Baseline;
use crate::measure::{mebibytes, median, report, spread};
use crate::writes;

const ROUNDS: usize = 5;
const REST: Duration = Duration::from_secs(5);
const PLANES: &str = "/apis/kamaji.clastix.io/v1alpha1/namespaces/default/tenantcontrolplanes";
const DEPLOYMENTS: &str = "/apis/apps/v1/namespaces/default/deployments";
const RECONCILES: usize = 1000;

pub fn run() -> ExitCode {
    let Some(host) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    let production = Production::prepare(host, 2, "c4-m16");
    production.install("loadBalancers.enabled=true");
    let hub = api_of(&production.hub);
    start_times(&production, &hub);
    gaps(&production);
    footprint(&production, &hub);
    ExitCode::SUCCESS
}

fn furnished(name: &str) -> Value {
    plane(name, json!({"addons": {"coreDNS": {}, "kubeProxy": {}}}))
}

/// On two cores, the controller managers and schedulers of twenty would lose their leases and restart for ever.
fn without_elections(mut plane: Value) -> Value {
    plane["spec"]["controlPlane"]["deployment"]["extraArgs"] =
        json!({"controllerManager": ["--leader-elect=false"], "scheduler": ["--leader-elect=false"]});
    plane
}

fn leader(production: &Production) -> u32 {
    production.process_of(&production.holder("slipway"))
}

fn time_until(hub: &Api, path: &str, object: &Value, pointer: &str, wanted: Value) -> f64 {
    let (began, own) = (Instant::now(), format!("{path}/{}", object["metadata"]["name"].as_str().unwrap()));
    hub.post(path, object);
    let look = || serde_json::from_str::<Value>(&hub.get(&own)?).ok()?.pointer(pointer).cloned();
    poll("it is ready", || look().as_ref() == Some(&wanted));
    began.elapsed().as_secs_f64()
}

fn start_times(production: &Production, hub: &Api) {
    let (mut ours, mut direct) = (Vec::new(), Vec::new());
    let until_no_pods = || poll("no pod is left", || production.hub.names("pods").is_empty());
    for _ in 0..ROUNDS {
        sleep(REST);
        ours.push(time_until(
            hub,
            PLANES,
            &furnished("timed"),
            "/status/kubernetesResources/version/status",
            json!("Ready"),
        ));
        let mut spec = production.hub.get("deployment timed")["spec"].take();
        production.hub.run("scale tcp timed --replicas=0");
        until_no_pods();

        // The same keys, and an empty prefix within the same user's.
        (spec["selector"]["matchLabels"], spec["template"]["metadata"]["labels"]) =
            (json!({"app": "direct"}), json!({"app": "direct"}));
        let arguments = spec["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap();
        let prefix =
            arguments.iter_mut().find(|argument| argument.as_str().unwrap().starts_with("--etcd-prefix")).unwrap();
        *prefix = json!(format!("{}/direct", prefix.as_str().unwrap()));
        sleep(REST);
        let deployment = json!({"metadata": {"name": "direct"}, "spec": spec});
        direct.push(time_until(hub, DEPLOYMENTS, &deployment, "/status/readyReplicas", json!(1)));
        production.hub.run("delete deployment/direct tcp/timed");
        until_no_pods();
    }
    let what = format!("apply until Ready: {}; its Deployment applied directly: {}", spread(&ours), spread(&direct));
    report(&what, median(&ours) / median(&direct), 1.2, "times");
}

fn gaps(production: &Production) {
    let baseline = Baseline::new(&production.outer);
    let starts = Vec::from_iter((0..ROUNDS).map(|round| baseline.cold_start(round).as_secs_f64()));
    drop(baseline);
    println!("B, a bare kube-apiserver's cold start: {}", spread(&starts));

    let (older, _postgres) = (Release::find("1.33").unwrap(), Database::postgres(production));
    production.load(images::control_plane(&production.outer, older));
    let spec = json!({"kubernetes": {"version": older.version}, "controlPlane": {"deployment": {"replicas": 2}}});
    production.hub.apply(&plane("busy", spec));
    production.settled("busy");
    let counter = Counter::start(&production.tenant("busy"));
    let faults: [(&str, &dyn Fn()); 4] = [
        ("killing the leader", &|| production.kill_the_leader()),
        ("killing etcd's leader", &|| production.kill_an_etcd_member()),
        ("an upgrade", &|| production.upgrade("busy")),
        ("a new authority", &|| production.rotate_the_authority("busy")),
    ];
    for (what, fault) in faults {
        let gap = counter.through(|| (fault(), sleep(REST)).0).as_secs_f64();
        report(&format!("longest gap in writes, {what}: {gap:.2} s"), gap / median(&starts), 3.0, "B");
    }
    let gap = counter.through(|| production.move_to("busy", "postgres")).as_secs_f64();
    println!("longest gap in writes, a move to PostgreSQL: {gap:.2} s, {:.2} B", gap / median(&starts));
    drop(counter);
    production.hub.run("delete tcp busy");
    report("a balancer's outage when its holder dies", production.lose_the_holder().as_secs_f64(), 5.0, "s");
}

fn footprint(production: &Production, hub: &Api) {
    // New processes, which have not been grown by what came before.
    production.hub.run("delete pods -n slipway-system -l app.kubernetes.io/name=slipway");
    let names = Vec::from_iter((0..20).map(|index| format!("p{index}")));
    let memory_with = |names: &[String]| {
        for name in names {
            production.hub.apply(&without_elections(furnished(name)));
            production.settled(name);
        }
        sleep(REST * 3);
        let planes = production.hub.get("tcp")["items"].take();
        let is_ready = |plane: &Value| condition(&plane["status"], "Ready")["status"] == "True";
        assert!(planes.as_array().unwrap().iter().all(is_ready), "this machine cannot run them all");
        mebibytes(leader(production), "VmRSS")
    };
    let (few, many) = (memory_with(&names[..5]), memory_with(&names[5..]));
    report(
        &format!("memory for each further one: {few:.1} MiB with 5, {many:.1} MiB with 20"),
        (many - few) / 15.0,
        0.5,
        "MiB",
    );

    production.hub.run(&format!("delete tcp {}", names[5..].join(" ")));
    poll("their pods are gone", || production.hub.names("pods").len() == 5);
    sleep(REST * 3);
    reconciles(production, hub, &names[..5]);
    scaled_to_zero(production, hub);
}

fn reconciles(production: &Production, hub: &Api, names: &[String]) {
    let mut apis = Vec::from_iter(names.iter().map(|name| api_of(&production.tenant(name))));
    apis.push(api_of(&production.hub));
    let (pid, descriptors) =
        (leader(production), |pid: u32| std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count());
    let before = (mebibytes(pid, "VmRSS"), descriptors(pid));
    let mut written = writes::during(&apis, || {
        for (turn, name) in names.iter().cycle().take(RECONCILES).enumerate() {
            let poke = json!([{"op": "add", "path": "/metadata/labels", "value": {"turn": turn.to_string()}}]);
            assert!(hub.patch(&format!("{PLANES}/{name}"), &poke));
            sleep(Duration::from_millis(50));
        }
    });
    *written.get_mut("PATCH tenantcontrolplanes/").unwrap() -= RECONCILES as f64;
    // Those are the kubelets'.
    written.retain(|kind, count| *count > 0.0 && kind != "PATCH nodes/status");
    report(
        &format!("writes in {RECONCILES} reconciles {written:?}"),
        written.values().fold(0.0, |sum, count| sum + count),
        0.0,
        "writes",
    );
    println!(
        "MiB and descriptors before them: {before:.1?}; after them: {:.1?}",
        (mebibytes(pid, "VmRSS"), descriptors(pid))
    );
}

fn scaled_to_zero(production: &Production, hub: &Api) {
    production.hub.run("delete tcp --all");
    production.hub.run("delete pods -n slipway-system -l app.kubernetes.io/name=slipway");
    sleep(REST * 3);
    let alone = mebibytes(leader(production), "VmRSS");
    let asleep = json!({"controlPlane": {"deployment": {"replicas": 0}, "service": {"serviceType": "ClusterIP"}}});
    (0..100).for_each(|index| hub.post(PLANES, &plane(&format!("z{index}"), asleep.clone())));
    poll("all have a Deployment", || production.hub.names(&format!("deployments -l {NAME_LABEL}")).len() == 100);
    sleep(REST * 3);
    println!(
        "memory with none: {alone:.1} MiB; with 100 scaled to zero: {:.1} MiB",
        mebibytes(leader(production), "VmRSS")
    );
}
