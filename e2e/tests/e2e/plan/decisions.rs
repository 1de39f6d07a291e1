//! What is launched, removed and kept, for objects in files.

use super::*;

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
fn a_cluster_without_karpenter_sees_what_its_on_demand_workers_would_save() {
    let node = |name: &str, key: &str, value: &str| {
        let [mut node, _] = large_node(name);
        let labels = node["metadata"]["labels"].as_object_mut().unwrap();
        labels.retain(|key, _| !key.starts_with("karpenter.sh/"));
        labels.insert(key.to_owned(), value.into());
        node
    };
    let nodes = [
        node("master", "node-role.kubernetes.io/control-plane", ""),
        node("spot", "eks.amazonaws.com/capacityType", "SPOT"),
        node("worker", "eks.amazonaws.com/capacityType", "ON_DEMAND"),
    ];
    let json = plan(&[&nodes[..], &[replica(0, "1", Some("worker"))]].concat());
    assert_eq!((&json["currentCostPerHour"], &json["costPerHour"]), (&json!(1.92), &json!(1.12)), "{json}");
    let beside_a_pool = plan(&[&nodes[..], &[on_demand_amd64()]].concat());
    assert_eq!(
        (&beside_a_pool["remove"], &beside_a_pool["keep"][2]["reason"]),
        (&json!([]), &json!("no NodePool manages it"))
    );
}

#[test]
fn weight_comes_before_price_until_a_limit_and_min_values_narrow_the_choice() {
    let mut first =
        pool(json!([{"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["r5x.large"]}]));
    first["metadata"]["name"] = "first".into();
    (first["spec"]["weight"], first["spec"]["limits"]) = (json!(10), json!({"cpu": "4"}));
    let json = plan(&[first, on_demand_amd64(), workload("Deployment", "web", 3, "1500m")]);
    assert_eq!(launched(&json, "nodePool"), ["first", "first", "general"]);

    let flexible = pool(json!([{"key": "karpenter.k8s.aws/instance-family", "operator": "Exists", "minValues": 4}]));
    assert_eq!(launched_pods(&plan(&[flexible.clone(), workload("Deployment", "web", 1, "12")])), 1);
    let json = plan(&[flexible, workload("Deployment", "web", 1, "24")]);
    assert!(text(&json["unschedulable"][0]["reason"]).contains("minValues"), "{json}");
}

#[test]
fn a_node_takes_no_more_volumes_than_it_can_attach() {
    let mut set = workload("StatefulSet", "db", 5, "10m");
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "san"}}]);
    let class = json!({"provisioner": "san.example.com", "volumeBindingMode": "WaitForFirstConsumer"});
    let drivers = json!([{"name": "san.example.com", "nodeID": "any", "allocatable": {"count": 2}}]);
    let json = plan(&[
        set,
        object("storage.k8s.io/v1", "StorageClass", "san", class),
        object("storage.k8s.io/v1", "CSINode", "any", json!({"spec": {"drivers": drivers}})),
    ]);
    assert_eq!((entries(&json["launch"]).len(), launched_pods(&json)), (3, 5));
}

#[test]
fn the_policy_decides_whether_a_small_saving_is_worth_moving_pods() {
    let removed = |policy: &str| {
        let mut pool = on_demand_amd64();
        pool["spec"]["disruption"] = json!({"consolidationPolicy": policy, "consolidateAfter": "0s"});
        entries(&plan(&[&large_node("a")[..], &[pool, replica(0, "12", Some("a"))]].concat())["remove"]).len()
    };
    assert_eq!(["WhenEmpty", "Balanced", "WhenEmptyOrUnderutilized"].map(removed), [0, 0, 1]);
}

fn daemons(requests: Value) -> Value {
    let mut set = crate::rehearsal::daemon_set("agent", "0");
    set["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"] = requests;
    set
}

fn keeping_nodes() -> Value {
    let mut pool = on_demand_amd64();
    pool["spec"]["disruption"] = json!({"consolidateAfter": "Never"});
    pool
}

fn reasons(plan: &Value, list: &str) -> Vec<String> {
    entries(&plan[list]).iter().map(|entry| text(&entry["reason"]).to_owned()).collect()
}

#[test]
fn a_daemon_replaces_a_node_only_if_another_would_have_room_for_it() {
    let beside = |requests: Value| {
        plan(&[&large_node("a")[..], &[keeping_nodes(), replica(0, "15", Some("a")), daemons(requests)]].concat())
    };
    assert_eq!(reasons(&beside(json!({"cpu": "2"})), "remove"), ["Drifted"]);
    assert_eq!(beside(json!({"example.com/fuse": "1"}))["remove"], json!([]));
    let oversized = beside(json!({"memory": "900Gi"}));
    let warning = "DaemonSet default/agent gets no room: it requests 900Gi of memory, which no shape has";
    assert_eq!((&oversized["remove"], &oversized["warnings"]), (&json!([]), &json!([warning])));
}

#[test]
fn a_daemon_counts_for_what_its_real_pods_request() {
    let admitted = owned(requesting(web("agent-1", "agent"), "500m"), "DaemonSet", "agent");
    let objects = [on_demand_amd64(), daemons(json!({})), replica(0, "1800m", None), admitted];
    let types = [3, 4].map(|count| launched(&plan(&objects[..count]), "instanceType"));
    assert_eq!(types, [["t3x.medium"], ["c5x.xlarge"]]);
}

#[test]
fn a_pod_that_is_stuck_in_its_deletion_keeps_its_room() {
    let mut stuck = replica(0, "15", Some("a"));
    stuck["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
    let json = plan(&[&large_node("a")[..], &[keeping_nodes(), stuck, replica(1, "1500m", None)]].concat());
    assert_eq!(launched_pods(&json), 1);
}

#[test]
fn pods_beyond_the_volumes_that_there_are_get_a_reason_and_no_node() {
    let claim = json!({"spec": {"accessModes": ["ReadWriteOncePod"]}});
    let sharing = crate::rehearsal::mounting(workload("Deployment", "web", 5, "1"), "data");
    let json = plan(&[sharing, object("v1", "PersistentVolumeClaim", "data", claim)]);
    assert_eq!((launched_pods(&json), &json["unschedulable"][0]["count"]), (1, &json!(4)), "{json}");

    let mut set = workload("StatefulSet", "db", 3, "1");
    set["spec"]["volumeClaimTemplates"] = json!([{"metadata": {"name": "data"}, "spec": {"storageClassName": "few"}}]);
    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    let volume = object("v1", "PersistentVolume", "one", json!({"spec": {"storageClassName": "few"}}));
    let json = plan(&[set, volume, object("storage.k8s.io/v1", "StorageClass", "few", class)]);
    assert_eq!(launched_pods(&json), 1);
    assert_eq!(reasons(&json, "unschedulable"), ["StorageClass few has no free volume left for it"]);
}

#[test]
fn a_template_gets_the_hash_of_its_revision_and_stays_on_the_node_that_it_names() {
    let mut apart = workload("Deployment", "web", 3, "100m");
    let term =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "matchLabelKeys": ["pod-template-hash"]});
    apart["spec"]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    assert_eq!(entries(&plan(&[apart, workload("Deployment", "other", 1, "100m")])["launch"]).len(), 3);

    let mut tied = workload("Deployment", "web", 20, "1");
    tied["spec"]["template"]["spec"]["nodeName"] = "a".into();
    let json = plan(&[&large_node("a")[..], &[on_demand_amd64(), tied]].concat());
    assert_eq!(
        (&json["launch"], &json["remove"], &json["unschedulable"][0]["count"]),
        (&json!([]), &json!([]), &json!(5))
    );
}

#[test]
fn a_node_that_is_leaving_holds_up_no_other_and_a_pod_without_a_controller_is_warned_of() {
    let [leaving, mut claim] = large_node("a");
    claim["metadata"]["deletionTimestamp"] = "2020-01-01T00:00:00Z".into();
    let mut bare = web("bare", "bare");
    bare["spec"]["nodeName"] = "b".into();
    let mut dry_run = crate::rehearsal::disruption_budget("bare", 0);
    dry_run["status"] = json!({"currentHealthy": 0, "desiredHealthy": 0, "disruptionsAllowed": 0, "expectedPods": 0});
    let json = plan(&[&large_node("b")[..], &[leaving, claim, bare, dry_run, on_demand_amd64()]].concat());
    assert_eq!(
        (reasons(&json, "remove"), &json["currentCostPerHour"]),
        (vec!["Deleted".into(), "Underutilized".into()], &json!(1.6))
    );
    assert!(text(&json["warnings"][0]).contains("would be lost"), "{json}");
}

#[test]
fn a_static_pool_replaces_what_has_drifted() {
    let mut fixed = pool(json!([{"key": "kubernetes.io/arch", "operator": "In", "values": ["arm64"]}]));
    fixed["spec"]["replicas"] = 2.into();
    let json = plan(&[&large_node("a")[..], &[fixed]].concat());
    assert_eq!(
        (reasons(&json, "remove"), launched(&json, "instanceType")),
        (vec!["Drifted".into()], vec!["c6y.large".into(); 2])
    );
}

#[test]
fn pods_of_one_size_are_each_counted_once_under_their_own_workload() {
    let mut held = replica(0, "4", Some("held"));
    held["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    let mut pool = on_demand_amd64();
    pool["spec"]["limits"] = json!({"cpu": "32"});
    let bare = ["one", "two"].map(|name| requesting(web(name, name), "4"));
    let sets = [workload("Deployment", "api", 3, "4"), workload("StatefulSet", "db", 20, "4")];
    let json = plan(&[&large_node("held")[..], &[pool, held], &bare, &sets].concat());

    let mut counts = std::collections::BTreeMap::<&str, u64>::new();
    let machines = entries(&json["keep"]).iter().chain(entries(&json["launch"]));
    let placed = machines.flat_map(|one| one["pods"].as_object().unwrap()).map(|(name, count)| (name.as_str(), count));
    let left = entries(&json["unschedulable"]).iter().map(|one| (text(&one["workload"]), &one["count"]));
    placed.chain(left).for_each(|(name, count)| *counts.entry(name).or_default() += count.as_u64().unwrap());
    let all = [("default/api", 3), ("default/db", 20), ("default/one", 1), ("default/two", 1), ("default/web", 1)];
    assert_eq!(counts, all.into(), "{json}");
    assert_eq!((&json["keep"][0]["pods"]["default/web"], launched_pods(&json)), (&json!(1), 3), "{json}");
}

#[test]
fn a_label_that_only_a_daemon_selects_still_tells_pods_apart() {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}});
    let mut daemon = workload("DaemonSet", "agent", 1, "10m");
    daemon["spec"]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    let json = plan(&[daemon, workload("Deployment", "quiet", 2, "1"), workload("Deployment", "noisy", 2, "1")]);
    let left = Vec::from_iter(entries(&json["unschedulable"]).iter().map(|one| text(&one["workload"])));
    assert_eq!((launched_pods(&json), left), (2, vec!["default/noisy"]), "{json}");
}
