//! The real API server and `NodePool::check` accept and refuse the same pools.

use std::fs;
use std::io::Write;

use serde_json::{Value, json};
use slipway_api::NodePool;
use slipway_e2e::{Kubectl, eventually, host_or_skip};

use crate::manifests::{default_class, list};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/karpenter/examples/v1");

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn pools_are_validated_alike_with_and_without_an_api_server() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");

    let good = Vec::from_iter(good_specs().into_iter().map(pool).chain(karpenters_examples()));
    good.iter().for_each(|pool| assert_eq!(check(pool), Ok(()), "{pool}"));
    assert_eq!(dry_run(&team, &list(good.clone())).unwrap().lines().count(), good.len());

    for (field, spec) in bad_specs() {
        let pool = pool(spec);
        for fault in [check(&pool).err(), dry_run(&team, &pool).err()] {
            assert!(fault.as_ref().is_some_and(|fault| fault.contains(&format!("spec.{field}"))), "{pool}: {fault:?}");
        }
    }

    only_some_changes_are_allowed(&team);
    objects_from_before_the_rules_keep_a_writable_status(&team);
}

fn only_some_changes_are_allowed(team: &Kubectl) {
    team.apply(&pool(json!({"replicas": 0})));
    team.run("scale nodepool/tried --replicas=2");
    assert_eq!(team.get("nodepool tried")["spec"]["replicas"], 2);
    team.patch("nodepool tried", json!({"spec": settings(json!({"nodeClassRef": {"name": "other"}}))}));
    for (name, spec, cause) in [
        ("tried", json!({"replicas": null}), "replicas cannot be added or removed"),
        ("default", json!({"replicas": 1}), "replicas cannot be added or removed"),
        ("tried", settings(json!({"nodeClassRef": {"group": "example.com"}})), "cannot be changed"),
        ("tried", settings(json!({"nodeClassRef": {"kind": "Other"}})), "cannot be changed"),
    ] {
        let patch = json!({"spec": spec}).to_string();
        let fault = team.attempt(&format!("patch nodepool {name} --type=merge -p"), &[&patch], b"").unwrap_err();
        assert!(fault.contains(cause), "{fault}");
    }
}

/// Stores them under a second group whose schema is at first open, since Slipway would put its own kinds right.
fn objects_from_before_the_rules_keep_a_writable_status(team: &Kubectl) {
    let node = json!({
        "nodeClassRef": default_class(),
        "requirements": [{"key": "kubernetes.io/hostname", "operator": "Gt", "values": ["a b"]}],
        "terminationGracePeriod": "Never",
    });
    let budgets = json!([{"schedule": "often"}]);
    let pool = json!({"template": {"spec": node}, "disruption": {"budgets": budgets}, "replicas": 1, "weight": 1});
    let statuses = [json!({"nodeClassObservedGeneration": 3}), json!({"imageID": "image-1"})];
    for ((crd, spec), status) in slipway_api::tenant_crds().into_iter().zip([pool, node]).zip(statuses) {
        let (kind, name) = (crd.spec.names.kind.clone(), format!("{}.example.com", crd.spec.names.plural));
        let mut strict = json!(crd);
        (strict["metadata"]["name"], strict["spec"]["group"]) = (json!(name), json!("example.com"));
        let mut open = strict.clone();
        open["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let object =
            |name| json!({"apiVersion": "example.com/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});

        team.apply(&open);
        eventually("the kind is served", || team.try_apply(&object("old")));
        team.apply(&strict);
        eventually("the rules hold", || dry_run(team, &object("new")).err().ok_or("accepted"));
        team.patch(&format!("{name} old --subresource=status"), json!({"status": status}));
        team.patch(&format!("{name} old"), json!({"metadata": {"annotations": {"note": "still writable"}}}));
    }
}

fn good_specs() -> Vec<Value> {
    vec![
        json!({}),
        json!({"replicas": 0, "limits": {"nodes": 3}}),
        json!({"weight": 100, "limits": {"cpu": "1k", "nvidia.com/gpu": 8}}),
        labels(
            json!({"karpenter.sh/capacity-type": "spot", "node-role.kubernetes.io/web": "", "notkarpenter.sh/a": "b"}),
        ),
        requirement(json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Lte", "values": ["0"]})),
        requirement(json!({"key": "a", "operator": "Exists", "minValues": 50})),
        requirement(json!({"key": "a", "operator": "In", "values": ["b", "c"], "minValues": 2})),
        settings(json!({"expireAfter": "Never", "terminationGracePeriod": "1h30s"})),
        settings(json!({"taints": [{"key": "example.com/a", "value": "b", "effect": "PreferNoSchedule"}]})),
        budget(
            json!({"nodes": "0", "reasons": ["Drifted", "Empty"], "schedule": "0 9 * * mon-fri", "duration": "8h0m0s"}),
        ),
        budget(json!({"nodes": "100%", "schedule": "@midnight", "duration": "10m"})),
    ]
}

/// Each with the field that must be blamed.
fn bad_specs() -> Vec<(String, Value)> {
    let many_labels = Value::from_iter((0..101).map(|number| (format!("key{number}"), "")));
    let mut bad = Vec::new();
    let mut add = |field: &str, spec| bad.push((field.to_owned(), spec));
    for key in ["karpenter.sh/nodepool", "kubernetes.io/hostname", "a.karpenter.sh/b", "karpenter.k8s.aws/a", "a/b/c"] {
        add("template.metadata.labels", labels(json!({key: "a"})));
        add("template.spec.requirements", requirement(json!({"key": key, "operator": "Exists"})));
    }
    add("template.metadata.labels", labels(json!({"team": "a b"})));
    add("template.metadata.labels", labels(many_labels));
    for (field, operator, values, min_values) in [
        ("values", "In", json!([]), None),
        ("values", "NotIn", json!(["a b"]), None),
        ("values", "Gt", json!([]), None),
        ("values", "Lt", json!(["1", "2"]), None),
        ("values", "Gte", json!(["1.5"]), None),
        ("values", "Lte", json!(["-1"]), None),
        ("minValues", "In", json!(["a"]), Some(2)),
        ("minValues", "Exists", json!([]), Some(0)),
        ("minValues", "Exists", json!([]), Some(51)),
    ] {
        let bad = json!({"key": "a", "operator": operator, "values": values, "minValues": min_values});
        add(&format!("template.spec.requirements[0].{field}"), requirement(bad));
    }
    for (field, bad) in [
        ("requirements", json!({"requirements": vec![json!({"key": "a", "operator": "Exists"}); 101]})),
        ("nodeClassRef.name", json!({"nodeClassRef": {"name": ""}})),
        ("nodeClassRef.group", json!({"nodeClassRef": {"group": "/v1alpha1"}})),
        ("taints[0]", json!({"taints": [{"key": "a", "effect": "Never"}]})),
        ("taints[0]", json!({"taints": [{"key": "a", "value": "b c", "effect": "NoSchedule"}]})),
        ("startupTaints[0]", json!({"startupTaints": [{"effect": "NoSchedule"}]})),
        ("terminationGracePeriod", json!({"terminationGracePeriod": "Never"})),
    ] {
        add(&format!("template.spec.{field}"), settings(bad));
    }
    for (field, bad) in [
        ("nodes", json!({"nodes": "101%"})),
        ("nodes", json!({"nodes": "-1"})),
        ("reasons", json!({"reasons": ["Empty", "Empty"]})),
        ("duration", json!({"schedule": "@daily"})),
        ("duration", json!({"schedule": "@daily", "duration": "30s"})),
        ("schedule", json!({"duration": "1h"})),
        ("schedule", json!({"schedule": "@often", "duration": "1h"})),
        ("schedule", json!({"schedule": "0 0 9 * * *", "duration": "1h"})),
    ] {
        add(&format!("disruption.budgets[0].{field}"), budget(bad));
    }
    add("disruption.budgets", json!({"disruption": {"budgets": vec![json!({}); 51]}}));
    add("weight", json!({"weight": 0}));
    add("weight", json!({"weight": 101}));
    add("weight", json!({"replicas": 1, "weight": 1}));
    add("limits", json!({"replicas": 1, "limits": {"cpu": 1, "nodes": 1}}));
    add("replicas", json!({"replicas": -1}));
    bad
}

fn karpenters_examples() -> Vec<Value> {
    let Ok(files) = fs::read_dir(EXAMPLES) else {
        // Not `eprintln`, which the test runner would hide.
        let _ = writeln!(std::io::stderr(), "SKIPPED: Karpenter's examples are not in {EXAMPLES}");
        return Vec::new();
    };
    let texts = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let objects = texts.flat_map(|text| serde_saphyr::from_multiple::<Value>(&text).unwrap());
    let pools = Vec::from_iter(objects.filter(|object| object["kind"] == "NodePool"));
    assert!(!pools.is_empty());
    // One of them shares its name with the pool that the cluster starts with.
    let renamed = |(number, pool)| merged(pool, json!({"metadata": {"name": format!("example-{number}")}}));
    pools.into_iter().enumerate().map(renamed).collect()
}

fn check(pool: &Value) -> Result<(), String> {
    serde_json::from_value::<NodePool>(pool.clone()).unwrap().check()
}

fn dry_run(team: &Kubectl, manifest: &Value) -> Result<String, String> {
    team.attempt("create --dry-run=server -f -", &[], manifest.to_string().as_bytes())
}

/// Its class does not exist, so that it never starts a node.
fn pool(spec: Value) -> Value {
    let class = merged(default_class(), json!({"name": "absent"}));
    let spec = merged(settings(json!({"nodeClassRef": class, "requirements": []})), spec);
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": "tried"}, "spec": spec})
}

fn settings(settings: Value) -> Value {
    json!({"template": {"spec": settings}})
}

fn labels(labels: Value) -> Value {
    json!({"template": {"metadata": {"labels": labels}}})
}

fn requirement(requirement: Value) -> Value {
    settings(json!({"requirements": [requirement]}))
}

fn budget(budget: Value) -> Value {
    json!({"disruption": {"budgets": [budget]}})
}

fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(fields) = changes else { return changes };
    for (name, change) in fields {
        base[&name] = merged(base[&name].take(), change);
    }
    if base.is_null() { json!({}) } else { base }
}
