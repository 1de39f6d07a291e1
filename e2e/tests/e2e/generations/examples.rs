//! Karpenter's own examples, CRDs and converter cases, where they are at hand.

use std::fs;
use std::path::{Path, PathBuf};

use slipway_api::NodePool;
use slipway_api::duration::Span;
use slipway_api::ec2::ClassKind;

use super::*;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/karpenter");

pub fn are_present() -> bool {
    let are_present = Path::new(DATA).is_dir();
    if !are_present {
        // Not `eprintln`, which the test runner would hide.
        let _ = writeln!(std::io::stderr(), "SKIPPED: Karpenter's examples are not in {DATA}");
    }
    are_present
}

pub fn apply_unchanged(team: &Kubectl) {
    for folder in ["v1", "v1beta1-v0.32.3", "v1alpha5-v0.32.3"] {
        let path = format!("{DATA}/examples/{folder}");
        let applied = team.attempt("apply --dry-run=server --recursive -f", &[&path], b"").unwrap();
        assert!(applied.lines().count() >= 2 * files_in(Path::new(&path)).len(), "{applied}");
    }
    // This one is called `default`, like the pool that the cluster was given.
    let path = format!("{DATA}/examples/v1beta1-v0.32.3/node-ttls.yaml");
    let applied = team.attempt("apply --dry-run=server -o json -f", &[&path], b"").unwrap();
    let pool = serde_json::from_str::<Value>(&applied).unwrap()["items"][0].take();
    assert!(pool["metadata"]["name"] == "default" && !pool["spec"].to_string().contains("LocalNodeClass"), "{pool}");
}

pub fn convert_to_what_karpenter_accepts(api: &Kubectl, ours: &[Value]) {
    let crds = ["v1.14.1/karpenter.sh_nodepools", "v1.14.1/karpenter.k8s.aws_ec2nodeclasses"];
    for crd in crds.into_iter().chain(["v0.32.3/karpenter.k8s.aws_awsnodetemplates"]) {
        api.attempt("create -f", &[&format!("{DATA}/crds/{crd}.yaml")], b"").unwrap();
    }
    let old = named("old", template(json!({})));
    eventually("they are served", || dry_run(api, &[pool("v1", json!({})), class("v1", json!({})), old.clone()]));
    dry_run(api, ours).unwrap();

    let (mut stream, mut count) = (String::new(), 0);
    for folder in ["v1alpha5-v0.32.3", "v1beta1-v0.32.3", "v1"] {
        for file in files_in(&Path::new(DATA).join("examples").join(folder)) {
            let input = fs::read_to_string(&file).unwrap();
            let converted = match try_convert(&[], &input) {
                Err(fault) if input.contains("amiFamily: Ubuntu") && fault.contains("no Ubuntu family") => continue,
                outcome => outcome.unwrap(),
            };
            let user_data = |objects: &[Value]| Vec::from_iter(objects.iter().map(|x| x["spec"]["userData"].clone()));
            assert_eq!(user_data(&converted.objects), user_data(&serde_saphyr::from_multiple(&input).unwrap()));
            assert!(converted.objects.iter().all(|object| text(&object["apiVersion"]).ends_with("/v1")), "{file:?}");
            stream += &format!("{}---\n", converted.yaml);
            count += converted.objects.len();
        }
    }
    let accepted = api.attempt("create --dry-run=server -f -", &[], stream.as_bytes()).unwrap();
    assert_eq!((accepted.lines().count(), count > 100), (count, true));

    // Karpenter's own CRD prunes part of a template's status.
    api.apply(&old);
    let subnets = json!([{"id": "subnet-1", "zone": "a", "zoneID": "az1"}]);
    let images = json!([{"id": "ami-1", "deprecated": true, "requirements": []}]);
    let status = serde_json::from_value(json!({"subnets": subnets, "amis": images, "instanceProfile": "a"})).unwrap();
    versions::written_back_it_settles(api, ClassKind::AwsNodeTemplate, &status, true);
}

#[test]
fn karpenter_s_converter_cases_agree_in_meaning() {
    if !are_present() {
        return;
    }
    let run = |name: &str, flags: &[&str]| {
        try_convert(flags, &fs::read_to_string(format!("{DATA}/examples/convert-pairs-v0.32.3/{name}.yaml")).unwrap())
    };
    let meanings = |name, flags| Vec::from_iter(run(name, flags).unwrap().objects.into_iter().map(meaning));
    // Where Karpenter's converter changes the meaning, the last column has what was meant.
    let never = json!({"disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "Never"}});
    let profile = json!({"role": null, "instanceProfile": "KarpenterInstanceProfile-karpenter-demo"});
    for (input, flags, expected, correction) in [
        ("provisioner", &[][..], "nodepool", json!({})),
        ("provisioner_defaults", &[], "nodepool_defaults", json!({})),
        ("provisioner_no_defaults", &["--ignore-defaults"], "nodepool_no_defaults", json!({})),
        ("provisioner_kubectl_output", &["--ignore-defaults"], "nodepool_kubectl_output", never),
        ("provisioner_provider", &[], "nodepool_nodeclass_provider_combined", profile),
        ("nodetemplate", &[], "nodeclass", json!({})),
        ("nodetemplate_no_amifamily", &[], "nodeclass_no_amifamily", json!({})),
        ("nodetemplate_kubectl_output", &[], "nodeclass_kubectl_output", json!({})),
    ] {
        let mut expected = meanings(expected, &[]);
        let last = expected.pop().unwrap();
        expected.push(patched(last, json!({"spec": correction})));
        for pool in expected.iter_mut().filter(|object| object["kind"] == "NodePool") {
            pool["spec"]["disruption"]["budgets"] = json!([{"nodes": "100%"}]);
        }
        assert_eq!(meanings(input, flags), expected, "{input}");
    }
    assert!(run("nodetemplate_launch_template_name", &[]).unwrap_err().contains("spec.launchTemplate: v1 cannot"));
    assert_eq!(run("unknown_kind", &[]).unwrap().objects[0]["kind"], "Test");
}

/// With one spelling for each quantity and duration.
fn meaning(object: Value) -> Value {
    if object["kind"] != "NodePool" {
        return object;
    }
    let pool: NodePool = serde_json::from_value(object).unwrap();
    let mut kubelet = pool.own_kubelet().unwrap_or(json!({}));
    let mut spec = json!(pool.spec);
    let periods = kubelet["evictionSoftGracePeriod"].as_object_mut().into_iter().flat_map(|map| map.values_mut());
    for span in periods.chain([&mut spec["template"]["spec"]["expireAfter"]]) {
        *span = json!(Span::try_from(text(span).to_owned()).unwrap().length());
    }
    json!({"kind": "NodePool", "name": pool.metadata.name, "spec": spec, "kubelet": kubelet})
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
