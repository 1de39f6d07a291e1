//! `slipway plan`. The tests on files need neither root nor a cluster.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use slipway_e2e::{built, host_or_skip, outcome, until};

use crate::manifests::*;

const CATALOG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/catalog.csv");
const SHARED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data");
const ZONE: &str = "topology.kubernetes.io/zone";

fn attempt(arguments: &[&str], input: &str) -> Result<String, (i32, String)> {
    let mut command = Command::new(built("slipway"));
    command.arg("plan").args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    // It may refuse without reading.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    outcome(child.wait_with_output().unwrap())
}

fn attempt_on(objects: &[Value], format: &str) -> Result<String, (i32, String)> {
    attempt(&["-f", "-", "--catalog", CATALOG, "-o", format], &list(objects.to_vec()).to_string())
}

#[track_caller]
fn plan(objects: &[Value]) -> Value {
    serde_json::from_str(&attempt_on(objects, "json").unwrap()).unwrap()
}

fn entries(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

/// How many pods the new machines would get.
fn launched_pods(plan: &Value) -> u64 {
    let counts = entries(&plan["launch"]).iter().flat_map(|launch| launch["pods"].as_object().unwrap().values());
    counts.map(|count| count.as_u64().unwrap()).sum()
}

fn launched(plan: &Value, field: &str) -> Vec<String> {
    let mut values: Vec<String> =
        entries(&plan["launch"]).iter().map(|launch| text(&launch[field]).to_owned()).collect();
    values.sort();
    values
}

fn object(version: &str, kind: &str, name: &str, mut rest: Value) -> Value {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (version.into(), kind.into(), name.into());
    rest
}

fn workload(kind: &str, name: &str, replicas: u32, cpu: &str) -> Value {
    let pod = requesting(web(name, name), cpu);
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template});
    object("apps/v1", kind, name, json!({"spec": spec}))
}

fn owned(mut object: Value, kind: &str, owner: &str) -> Value {
    let reference = json!({"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": true});
    object["metadata"]["ownerReferences"] = json!([reference]);
    object
}

/// A pod of Deployment `web`.
fn replica(index: u32, cpu: &str, node: Option<&str>) -> Value {
    let mut pod = owned(requesting(web(&format!("web-abc-{index}"), "web"), cpu), "ReplicaSet", "web-abc");
    pod["metadata"]["labels"] = json!({"app": "web", "pod-template-hash": "abc"});
    pod["spec"]["nodeName"] = json!(node);
    pod
}

fn pool(requirements: Value) -> Value {
    let class = json!({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"});
    let template = json!({"spec": {"nodeClassRef": class, "requirements": requirements}});
    object("karpenter.sh/v1", "NodePool", "general", json!({"spec": {"template": template}}))
}

fn on_demand_amd64() -> Value {
    let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    pool(json!([is("kubernetes.io/arch", "amd64"), is("karpenter.sh/capacity-type", "on-demand")]))
}

/// An m5x.4xlarge of pool `general` as Karpenter leaves it: the Node and its NodeClaim.
fn large_node(name: &str) -> [Value; 2] {
    let labels = json!({
        "karpenter.sh/nodepool": "general", "karpenter.sh/capacity-type": "on-demand",
        "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true",
        "node.kubernetes.io/instance-type": "m5x.4xlarge", ZONE: "us-east-1a",
        "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux", "kubernetes.io/hostname": name,
    });
    let holds = |kind: &str| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let (size, id) = (json!({"cpu": "15890m", "memory": "56Gi", "pods": "234"}), format!("aws:///us-east-1a/{name}"));
    let status = json!({"capacity": size, "allocatable": size, "conditions": [holds("Ready")]});
    let node = json!({"metadata": {"labels": labels}, "spec": {"providerID": id}, "status": status});
    let conditions = ["Launched", "Registered", "Initialized", "Ready"].map(holds);
    let status =
        json!({"providerID": id, "nodeName": name, "capacity": size, "allocatable": size, "conditions": conditions});
    let claim = json!({"metadata": {"labels": labels}, "spec": on_demand_amd64()["spec"]["template"]["spec"], "status": status});
    [object("v1", "Node", name, node), object("karpenter.sh/v1", "NodeClaim", &format!("claim-{name}"), claim)]
}

#[test]
fn files_give_launches_reasons_and_what_was_skipped() {
    let older = object("karpenter.sh/v1alpha5", "Provisioner", "old", json!({}));
    let mut misspelt = web("misspelt", "");
    misspelt["spec"]["containers"][0]["resorces"] = json!({});
    let objects = [
        workload("Deployment", "web", 3, "500m"),
        workload("Deployment", "huge", 2, "900"),
        service("web", "ClusterIP"),
        older,
        misspelt,
    ];

    let json = plan(&objects);
    assert_eq!(launched(&json, "instanceType"), ["t3x.medium"]);
    assert_eq!(json["launch"][0]["pods"], json!({"default/web": 3, "default/misspelt": 1}));
    assert_eq!((json["currentCostPerHour"].as_f64(), json["costPerHour"].as_f64()), (Some(0.0), Some(0.045)));
    let huge = &json["unschedulable"][0];
    assert_eq!((text(&huge["workload"]), &huge["count"]), ("default/huge", &json!(2)));
    assert_eq!(json["skipped"][0], json!({"kind": "Service", "count": 1, "reason": "a plan does not read this kind"}));

    let table = attempt_on(&objects, "text").unwrap();
    for part in [
        "t3x.medium",
        "Lower bound",
        text(&huge["reason"]),
        "v1alpha5 is an older Karpenter API",
        "no NodePool",
        "spec.containers[0].resorces is no known field",
    ] {
        assert!(table.contains(part), "{part} is not in\n{table}");
    }
}

#[test]
fn a_dump_counts_each_pod_once_in_any_order() {
    let deployment = workload("Deployment", "web", 5, "100m");
    let set = owned(workload("ReplicaSet", "web-abc", 5, "100m"), "Deployment", "web");
    let pods = [0, 1, 2].map(|index| replica(index, "100m", Some("not-given")));
    let mut finished = replica(3, "100m", None);
    finished["status"] = json!({"phase": "Failed"});
    for (others, expected) in
        [(vec![deployment.clone(), set.clone()], 5), (vec![deployment], 5), (vec![set], 5), (vec![], 3)]
    {
        let mut objects = [&pods[..], &[finished.clone()], &others].concat();
        assert_eq!(launched_pods(&plan(&objects)), expected);
        objects.reverse();
        assert_eq!(launched_pods(&plan(&objects)), expected);
    }
}

#[test]
fn a_later_workload_replaces_an_earlier_one_with_its_pods() {
    let dump = [workload("Deployment", "web", 3, "100m"), replica(0, "100m", None), replica(1, "100m", None)];
    let with = |change: Value| plan(&[&dump[..], &[change]].concat());
    assert_eq!(launched_pods(&with(workload("Deployment", "web", 1, "0.1"))), 1);
    assert_eq!(launched_pods(&with(workload("Deployment", "web", 7, "0.1"))), 7);
    let mut larger = workload("Deployment", "web", 0, "900");
    larger["spec"]["replicas"].take();
    let larger = with(larger);
    assert_eq!((launched_pods(&larger), &larger["unschedulable"][0]["count"]), (0, &json!(3)));
}

#[test]
fn a_job_counts_for_the_pods_that_it_would_run_now() {
    for (mut spec, status, expected) in [
        (json!({}), json!({}), 1),
        (json!({"parallelism": 5, "completions": 3}), json!({}), 3),
        (json!({"parallelism": 5, "completions": 9}), json!({"succeeded": 7}), 2),
        (json!({"parallelism": 5}), json!({"succeeded": 1}), 0),
        (json!({"suspend": true}), json!({}), 0),
        (json!({}), json!({"conditions": [{"type": "Failed", "status": "True"}]}), 0),
    ] {
        spec["template"] = json!({"spec": web("job", "")["spec"]});
        let job = object("batch/v1", "Job", "job", json!({"spec": spec, "status": status}));
        assert_eq!(launched_pods(&plan(std::slice::from_ref(&job))), expected, "{job}");
    }
}

#[test]
fn a_stateful_set_goes_where_its_volumes_are_or_can_be_made() {
    let mut set = workload("StatefulSet", "db", 3, "100m");
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "in-b"}}]);
    let topology = json!([{"matchLabelExpressions": [{"key": ZONE, "values": ["us-east-1b"]}]}]);
    let class = json!({"provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": topology});
    let term = json!({"matchExpressions": [{"key": "topology.ebs.csi.aws.com/zone", "operator": "In", "values": ["us-east-1c"]}]});
    let json = plan(&[
        set,
        object("storage.k8s.io/v1", "StorageClass", "in-b", class),
        object("v1", "PersistentVolumeClaim", "data-db-1", json!({"spec": {"volumeName": "old"}})),
        object(
            "v1",
            "PersistentVolume",
            "old",
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}),
        ),
    ]);
    assert_eq!((launched(&json, "zone"), launched_pods(&json)), (vec!["us-east-1b".into(), "us-east-1c".into()], 3));
}

#[test]
fn runtime_and_node_classes_change_what_fits() {
    let mut sandboxed = workload("Deployment", "web", 1, "1");
    sandboxed["spec"]["template"]["spec"]["runtimeClassName"] = "kata".into();
    let runtime = json!({"handler": "kata", "overhead": {"podFixed": {"cpu": 1}}, "scheduling": {"nodeSelector": {ZONE: "us-east-1c"}}});
    let json = plan(&[sandboxed, object("node.k8s.io/v1", "RuntimeClass", "kata", runtime)]);
    assert_eq!([launched(&json, "instanceType"), launched(&json, "zone")], [["c5x.xlarge"], ["us-east-1c"]]);

    let class = object("karpenter.k8s.aws/v1", "EC2NodeClass", "default", json!({"spec": {"kubelet": {"maxPods": 2}}}));
    let objects = [workload("Deployment", "web", 6, "10m"), on_demand_amd64(), class];
    assert_eq!([&objects[..2], &objects].map(|objects| entries(&plan(objects)["launch"]).len()), [1, 3]);
}

#[test]
fn a_dump_of_an_idle_cluster_shows_the_saving_and_why_a_node_stays() {
    let mut pinned = replica(1, "500m", Some("held"));
    pinned["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    let rest = [on_demand_amd64(), replica(0, "15500m", Some("held")), pinned, replica(2, "500m", Some("idle"))];
    let objects = [&large_node("idle")[..], &large_node("held"), &rest].concat();
    let json = plan(&objects);
    assert_eq!(
        (text(&json["remove"][0]["node"]), launched(&json, "instanceType")),
        ("idle", vec!["t3x.medium".into()])
    );
    assert_eq!(json["keep"][0]["node"], "held");
    assert!(text(&json["keep"][0]["reason"]).contains("do-not-disrupt"), "{json}");
    let table = attempt_on(&objects, "text").unwrap();
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("Today 1.6000 1168.00 Proposed 0.8450 616.85 Saving 0.7550 551.15 47.2%"), "{table}");
}

#[test]
fn bad_input_is_refused_with_its_file_object_and_field() {
    let with = |field: &str, value: Value| {
        let mut deployment = workload("Deployment", "web", 1, "1");
        deployment["spec"]["template"]["spec"][field] = value;
        deployment
    };
    let selector = json!({"matchExpressions": [{"key": "app", "operator": "Equals"}]});
    let mut scheduled = on_demand_amd64();
    scheduled["spec"]["disruption"] =
        json!({"consolidateAfter": "0s", "budgets": [{"nodes": "1", "schedule": "61 * * * *", "duration": "1h"}]});
    for (bad, message) in [
        (
            workload("Deployment", "web", 1, "1 core"),
            "Deployment default/web: spec.template.spec.containers[0].resources.requests.cpu: \"1 core\" is not a quantity",
        ),
        (
            with("tolerations", json!([{"key": "a", "effect": "Never"}])),
            "spec.template.spec.tolerations[0].effect: is \"Never\"",
        ),
        (
            with("topologySpreadConstraints", json!([{"topologyKey": ZONE}])),
            "topologySpreadConstraints[0].maxSkew: must be at least 1",
        ),
        (
            with("nodeSelector", json!({"spot": true})),
            "nodeSelector.spot: invalid type: boolean `true`, expected a string; put it in quotes",
        ),
        (
            object("policy/v1", "PodDisruptionBudget", "b", json!({"spec": {"selector": selector}})),
            "spec.selector.matchExpressions[0].operator: is \"Equals\"",
        ),
        (scheduled, "NodePool general: spec.disruption.budgets[0].schedule"),
        (
            object("karpenter.k8s.aws/v1", "EC2NodeClass", "c", json!({"spec": {"kubelet": {"maxPods": "many"}}})),
            "EC2NodeClass c: spec.kubelet.maxPods",
        ),
        (workload("Deployment", "web", 2_000_001, "1"), "2000001 pods, and a plan may have 2000000"),
        (workload("Deployment", "a\u{1b}[2Jb", 1, "x"), "default/a [2Jb"),
        (workload("deployment", "web", 1, "1"), "kind: is \"deployment\"; write Deployment"),
        (json!({"apiVersion": "v1", "kind": "Pod", "metadata": "a"}), "metadata.name: is missing"),
    ] {
        let (status, complaint) = attempt_on(&[bad], "json").unwrap_err();
        assert!(
            status == 2 && complaint.contains("standard input: ") && complaint.contains(message),
            "{status} {complaint}"
        );
    }
    for (arguments, input, message) in [
        (&["-f", "-"][..], "", "--catalog CSV"),
        (&["-f", "no-such.yaml", "--catalog", CATALOG], "", "no-such.yaml: No such file"),
        (
            &["-f", CATALOG, "--catalog", "/dev/stdin"],
            "instance_type,on_demand_usd_per_hour,vcpu,memory_mib\na,free,1,1",
            "/dev/stdin: line 2, column on_demand",
        ),
    ] {
        let (status, complaint) = attempt(arguments, input).unwrap_err();
        assert!(status == 2 && complaint.contains(message), "{status} {complaint}");
    }
}

#[test]
fn a_million_replicas_are_planned() {
    assert_eq!(launched_pods(&plan(&[workload("Deployment", "web", 1_000_000, "100m")])), 1_000_000);
}

#[test]
fn karpenters_examples_are_read_as_they_are() {
    let Ok(pools) = fs::read_dir(format!("{SHARED}/karpenter/examples/v1")) else {
        let _ = writeln!(std::io::stderr(), "SKIPPED: there is no {SHARED}");
        return;
    };
    let (catalog, workloads) =
        (format!("{SHARED}/catalog/ec2-us-east-1.csv"), format!("{SHARED}/karpenter/examples/workloads"));
    for pool in pools.map(|entry| entry.unwrap().path()) {
        let arguments = ["-f", pool.to_str().unwrap(), &workloads, "-", "--catalog", &catalog, "-o", "json"];
        let printed = attempt(&arguments, &workload("Deployment", "web", 3, "1").to_string());
        let json: Value = serde_json::from_str(&printed.unwrap()).unwrap();
        let unplaced: u64 = entries(&json["unschedulable"]).iter().map(|one| one["count"].as_u64().unwrap()).sum();
        assert!(launched_pods(&json) + unplaced >= 3 && entries(&json["skipped"]).is_empty(), "{pool:?}: {json}");
    }
}

#[test]
fn a_running_cluster_is_planned_by_its_name_and_with_read_rights_by_its_context() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team --limits nodes=2");
    team.apply(&workload("Deployment", "web", 1, "500m"));
    until("the pod runs", || team.get("deployment web")["status"]["readyReplicas"].clone(), |ready| *ready == 1);
    let settled = slipway.json("plan --cluster team");
    let price = &slipway.json("describe team")["machines"][0]["status"]["pricePerHour"];
    assert_eq!((&settled["currentCostPerHour"], &settled["launch"]), (price, &json!([])), "{settled}");
    assert_eq!(settled["keep"][0]["node"], team.names("nodes")[0]);

    // Each replica needs a node, and the Cluster may have one more.
    let mut apart = workload("Deployment", "web", 3, "100m");
    apart["spec"]["template"] = apart_from(apart["spec"]["template"].take(), "web");
    let what_if = slipway.path("what-if.json");
    fs::write(&what_if, apart.to_string()).unwrap();
    let printed = outcome(slipway.command("plan --cluster team -o json -f").arg(&what_if).output().unwrap());
    let limited: Value = serde_json::from_str(&printed.unwrap()).unwrap();
    assert_eq!(launched(&limited, "instanceType"), ["c1-m1"], "{limited}");
    assert!(text(&limited["unschedulable"][0]["reason"]).contains("limit of the Cluster"), "{limited}");

    let rehearsal = slipway.create("rehearsal");
    let mut simulated = on_demand_amd64();
    simulated["spec"]["weight"] = 10.into();
    simulated["spec"]["template"]["spec"]["nodeClassRef"] =
        json!({"group": "slipway.dev", "kind": "SimulatedNodeClass", "name": "moon"});
    rehearsal.apply(&object(
        "slipway.dev/v1alpha1",
        "SimulatedNodeClass",
        "moon",
        json!({"spec": {"region": "moon-1"}}),
    ));
    fs::write(&what_if, list([simulated, workload("Deployment", "web", 1, "6")]).to_string()).unwrap();
    let printed = outcome(slipway.command("plan --cluster rehearsal -o json -f").arg(&what_if).output().unwrap());
    let rehearsed: Value = serde_json::from_str(&printed.unwrap()).unwrap();
    assert_eq!(launched(&rehearsed, "instanceType"), ["c5x.2xlarge"], "{rehearsed}");
    assert!(text(&rehearsed["launch"][0]["zone"]).starts_with("moon-1"), "{rehearsed}");

    // More than a page of pods, which no local node can take.
    let mut foreign = workload("Deployment", "foreign", 1, "10m")["spec"]["template"].take();
    foreign["spec"]["nodeSelector"] = json!({"karpenter.k8s.aws/instance-category": "r"});
    let pods = list((0..300).map(|index| object("v1", "Pod", &format!("foreign-{index}"), foreign.clone())));
    team.attempt("create -f -", &[], pods.to_string().as_bytes()).unwrap();
    team.run("create serviceaccount reader");
    team.run("create clusterrole reader --verb=list --resource=pods,nodes,deployments,replicasets,daemonsets");
    team.run("create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:reader");
    let mut kubeconfig = slipway.json("kubeconfig team");
    kubeconfig["users"][0]["user"] = json!({"token": team.run("create token reader")});
    kubeconfig["contexts"][0]["name"] = "theirs".into();
    fs::create_dir(slipway.path(".kube")).unwrap();
    fs::write(slipway.path(".kube/config"), kubeconfig.to_string()).unwrap();
    let as_reader = |context: &str| {
        outcome(slipway.command(&format!("plan --context {context} -o json --catalog")).arg(CATALOG).output().unwrap())
    };
    let theirs: Value = serde_json::from_str(&as_reader("theirs").unwrap()).unwrap();
    assert_eq!(launched_pods(&theirs), 300, "{theirs}");
    let forbidden = json!({"kind": "NodePool", "count": null, "reason": "listing it is forbidden"});
    assert!(entries(&theirs["skipped"]).contains(&forbidden), "{theirs}");
    assert_eq!(
        as_reader("other").unwrap_err(),
        (2, "error: the kubeconfig has no context \"other\"; it has [\"theirs\"]".into())
    );
}
