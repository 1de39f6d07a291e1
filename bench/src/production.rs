//! Slipway from its chart: how soon a control plane is ready, what each costs, and what faults cost its clients.

use std::ops::Range;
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

type Part = (&'static str, fn(&Production, &Api));
const PARTS: [Part; 5] =
    [("start", start_times), ("gaps", gaps), ("reconciles", reconciles), ("zero", scaled_to_zero), ("memory", memory)];

/// The parts that are named, or all.
pub fn run(names: &[&str]) -> ExitCode {
    if !names.iter().all(|name| PARTS.iter().any(|part| part.0 == *name)) {
        return crate::usage();
    }
    let Some(host) = Slipway::on_new_host() else { return ExitCode::FAILURE };
    let production = Production::prepare(host, 2, "c4-m16");
    production.install("loadBalancers.enabled=true");
    let hub = api_of(&production.hub);
    for (_, measure) in PARTS.iter().filter(|(name, _)| names.is_empty() || names.contains(name)) {
        start_afresh(&production);
        measure(&production, &hub);
    }
    ExitCode::SUCCESS
}

fn furnished(name: &str) -> Value {
    plane(name, json!({"addons": {"coreDNS": {}, "kubeProxy": {}}}))
}

/// The elections and probes of twenty would take more than two cores, and neither involves Slipway.
fn quiet(mut plane: Value) -> Value {
    let (alone, seldom) = (["--leader-elect=false"], json!({"periodSeconds": 120, "timeoutSeconds": 30}));
    let deployment = &mut plane["spec"]["controlPlane"]["deployment"];
    deployment["extraArgs"] = json!({"controllerManager": alone, "scheduler": alone});
    deployment["probes"] = json!({"liveness": seldom, "readiness": seldom});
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

fn gaps(production: &Production, _: &Api) {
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

fn start_planes(production: &Production, range: Range<usize>) -> Vec<String> {
    let names = Vec::from_iter(range.map(|index| format!("p{index}")));
    for name in &names {
        production.hub.apply(&quiet(furnished(name)));
        production.settled(name);
    }
    sleep(REST * 3);
    let planes = production.hub.get("tcp")["items"].take();
    let is_ready = |plane: &Value| condition(&plane["status"], "Ready")["status"] == "True";
    assert!(planes.as_array().unwrap().iter().all(is_ready), "this machine cannot run them all");
    names
}

/// With new processes, which have not been grown by what came before.
fn start_afresh(production: &Production) {
    production.hub.run("delete tcp --all");
    production.hub.run("delete pods -n slipway-system -l app.kubernetes.io/name=slipway");
    production.hub.run("rollout status deployment -n slipway-system");
    production.holder("slipway");
}

fn memory(production: &Production, _: &Api) {
    let [few, many] = [0..5, 5..20].map(|range| {
        start_planes(production, range);
        mebibytes(leader(production), "VmRSS")
    });
    let what = format!("memory for each further one: {few:.1} MiB with 5, {many:.1} MiB with 20");
    report(&what, (many - few) / 15.0, 0.5, "MiB");
}

fn reconciles(production: &Production, hub: &Api) {
    let names = start_planes(production, 0..5);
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
    // Kubelets report, and schedulers repeat that CoreDNS has no node. Slipway never changes an event.
    written.retain(|kind, count| *count > 0.0 && !["PATCH nodes/status", "PATCH events/"].contains(&kind.as_str()));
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
