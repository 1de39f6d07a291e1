//! How files are read, and refused.

use super::*;

#[test]
fn files_give_launches_reasons_and_what_was_skipped() {
    let older = object("apps/v1beta2", "Deployment", "old", json!({}));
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
        "it is apps/v1beta2, and only apps/v1 is read",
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
