//! Karpenter's three generations of kinds: on a real API server, and through `slipway convert`.

mod admission;
mod convert;
mod examples;
mod planning;
mod versions;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use slipway_api::ec2;
use slipway_e2e::{Kubectl, built, eventually, host_or_skip, until};

use crate::manifests::{condition, list, text};

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn every_generation_is_served_and_converts_to_what_karpenter_accepts() {
    let mut slipway = host_or_skip!();
    slipway.up();
    let team = slipway.create("team");
    eventually("the kinds are served", || dry_run(&team, &[class("v1beta1", json!({})), template(json!({}))]));
    // So that only the test writes their status.
    let management = slipway.management();
    management.patch("cluster team", json!({"spec": {"controllers": {"autoscaler": "Off"}}}));
    let reason = || condition(&management.get("cluster team"), "AutoscalerReady")["reason"].take();
    until("the autoscaler is off", reason, |reason| reason == "Off");

    versions::nothing_is_lost_between_a_pool_s_versions(&team);
    versions::nothing_is_lost_between_a_class_s_versions(&team);
    admission::each_version_has_its_own_rules(&team);
    convert::kubectl_reads_every_text_as_it_was(&team);
    let converted = convert::awkward_results();
    dry_run(&team, &converted).unwrap();
    planning::an_old_cluster_is_planned(&slipway);
    if examples::are_present() {
        examples::apply_unchanged(&team);
        examples::convert_to_what_karpenter_accepts(&management, &converted);
    }
}

#[derive(Debug)]
struct Converted {
    yaml: String,
    objects: Vec<Value>,
    warnings: String,
}

/// The error is what was printed, with exit status 2 and no output.
fn try_convert(flags: &[&str], input: &str) -> Result<Converted, String> {
    let mut command = Command::new(built("slipway"));
    command.args(["convert", "-f", "-"]).args(flags);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // It may refuse without reading.
        scope.spawn(move || stdin.write_all(input.as_bytes()).is_ok());
        child.wait_with_output().unwrap()
    });
    let [yaml, warnings] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() {
        return Ok(Converted { objects: serde_saphyr::from_multiple(&yaml).unwrap(), yaml, warnings });
    }
    assert_eq!((output.status.code(), yaml.as_str()), (Some(2), ""), "{warnings}");
    Err(warnings)
}

#[track_caller]
fn convert(objects: &[Value]) -> Converted {
    try_convert(&[], &list(objects.to_vec()).to_string()).unwrap()
}

fn dry_run(api: &Kubectl, objects: &[Value]) -> Result<String, String> {
    api.attempt("create --dry-run=server -f -", &[], list(objects.to_vec()).to_string().as_bytes())
}

fn provisioner(changes: Value) -> Value {
    object("karpenter.sh/v1alpha5", "Provisioner", json!({"providerRef": {"name": "main"}}), changes)
}

fn template(changes: Value) -> Value {
    let spec = json!({"subnetSelector": {"net": "a"}, "securityGroupSelector": {"net": "a"}});
    object("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate", spec, changes)
}

fn pool(version: &str, changes: Value) -> Value {
    let class = match version {
        "v1" => json!({"group": ec2::GROUP, "kind": "EC2NodeClass", "name": "main"}),
        _ => json!({"name": "main"}),
    };
    let spec = json!({"template": {"spec": {"nodeClassRef": class, "requirements": []}}});
    object(&format!("karpenter.sh/{version}"), "NodePool", spec, changes)
}

fn class(version: &str, changes: Value) -> Value {
    let terms = json!([{"tags": {"net": "a"}}]);
    let mut spec = json!({"role": "nodes", "subnetSelectorTerms": terms, "securityGroupSelectorTerms": terms});
    match version {
        "v1" => spec["amiSelectorTerms"] = json!([{"alias": "al2023@latest"}]),
        _ => spec["amiFamily"] = json!("AL2"),
    }
    object(&format!("karpenter.k8s.aws/{version}"), "EC2NodeClass", spec, changes)
}

fn settings(settings: Value) -> Value {
    json!({"template": {"spec": settings}})
}

fn object(version: &str, kind: &str, spec: Value, changes: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "main"}, "spec": patched(spec, changes)})
}

fn named(name: &str, object: Value) -> Value {
    patched(object, json!({"metadata": {"name": name}}))
}

/// As by a JSON merge patch.
fn patched(base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { return changes };
    let mut fields = base.as_object().cloned().unwrap_or_default();
    for (name, change) in changes {
        let old = fields.remove(&name).unwrap_or_default();
        if !change.is_null() {
            fields.insert(name, patched(old, change));
        }
    }
    fields.into()
}
