//! `slipway convert` on files. It needs neither root nor a cluster.

use super::*;

const SCRIPT: &str = "  #!/bin/sh\necho 'a: b' # \"$HOME\"\n\n\ttabbed \n\n";

/// From inputs that v1 would refuse if they were only respelt.
pub fn awkward_results() -> Vec<Value> {
    let disks = ["18Ti", "1500Mi", "64T"].map(|size| json!({"deviceName": size, "ebs": {"volumeSize": size}}));
    let taint = json!({"key": "a", "value": "", "effect": "NoSchedule"});
    let kubelet = json!({"containerRuntime": "dockerd", "kubeReserved": {"cpu": 1}});
    let converted = convert(&[
        provisioner(json!({"taints": [taint], "kubeletConfiguration": kubelet, "limits": {"resources": {"cpu": 1.5}}})),
        template(json!({"amiSelector": {"aws::owners": "self"}, "blockDeviceMappings": disks})),
        named("ids", template(json!({"amiSelector": {"aws-ids": "ami-1,ami2", "a": "b"}}))),
        named("bare", pool("v1beta1", settings(json!({"requirements": null, "kubelet": {"maxPods": 1}})))),
        named("mixed", class("v1beta1", json!({"amiSelectorTerms": [{"id": "ami-1", "name": "a"}, {"name": "b"}]}))),
    ]);
    warns(&converted, &["\"dockerd\" is left out", "owner self alone", "\"ami2\" is not an id"]);
    converted.objects
}

pub fn kubectl_reads_every_text_as_it_was(team: &Kubectl) {
    let texts =
        [SCRIPT, "\n\tindented\n", "a\r\nb\r\n", "a\u{2028}b\n", "---\n...", "yes", "N", "1_0", "0o7", "1:20", ""];
    let data = Value::from_iter(texts.iter().enumerate().map(|(index, text)| (index.to_string(), *text)));
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "texts"}, "data": data});
    team.attempt("create -f -", &[], convert(&[map]).yaml.as_bytes()).unwrap();
    assert_eq!(team.get("configmap texts")["data"], data);
}

#[test]
fn a_provisioner_and_its_template_keep_their_meaning() {
    let mut old = provisioner(json!({
        "annotations": {"karpenter.sh/do-not-consolidate": "true"},
        "requirements": [{"key": "node.kubernetes.io/instance-type", "operator": "Exists"}],
        "limits": {"resources": {"memory": "100G"}},
    }));
    old["metadata"] = json!({"name": "main", "uid": "1", "annotations": {"karpenter.sh/provisioner-hash": "1"}});
    old["status"] = json!({"resources": {"cpu": "1"}});
    let tags = json!({"backup": "yes", "on": "0123", "version": "1.30"});
    let converted = convert(&[old, template(json!({"instanceProfile": "nodes", "userData": SCRIPT, "tags": tags}))]);

    let is = |key: &str, value: &str| json!({"key": key, "operator": "In", "values": [value]});
    let requirements = json!([
        {"key": "node.kubernetes.io/instance-type", "operator": "Exists"},
        is("kubernetes.io/os", "linux"), is("kubernetes.io/arch", "amd64"), is("karpenter.sh/capacity-type", "on-demand"),
    ]);
    let new_pool = json!({
        "template": {
            "metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
            "spec": {"requirements": requirements, "expireAfter": "Never"},
        },
        "disruption": {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]},
        "limits": {"memory": "100G"},
    });
    let new_class = json!({
        "role": null, "instanceProfile": "nodes", "userData": SCRIPT, "tags": tags,
        "amiSelectorTerms": [{"alias": "al2@latest"}],
        "metadataOptions": {
            "httpEndpoint": "enabled", "httpProtocolIPv6": "disabled", "httpPutResponseHopLimit": 2,
            "httpTokens": "required",
        },
    });
    assert_eq!(converted.objects, [pool("v1", new_pool), class("v1", new_class)]);
    assert!(converted.yaml.contains("\n    echo 'a: b' # \"$HOME\"\n"), "{}", converted.yaml);
    warns(&converted, &["no disruption budget", "also holds off drift", "al2@latest"]);

    let again = try_convert(&[], &converted.yaml).unwrap();
    assert_eq!((again.yaml, again.warnings), (converted.yaml, String::new()));
}

#[test]
fn a_v1beta1_class_keeps_its_hop_limit_and_a_template_needs_a_role() {
    let hop_limit = |changes| {
        convert(&[class("v1beta1", changes)]).objects[0]["spec"]["metadataOptions"]["httpPutResponseHopLimit"].take()
    };
    assert_eq!(hop_limit(json!({"amiSelectorTerms": [{"id": "ami-1"}]})), 2);
    assert_eq!(hop_limit(json!({"metadataOptions": {"httpPutResponseHopLimit": 1}})), 1);

    for (flags, field, value) in [
        (&[][..], "role", "$KARPENTER_NODE_ROLE"),
        (&["--role", "mine"], "role", "mine"),
        (&["--instance-profile", "mine"], "instanceProfile", "mine"),
    ] {
        let converted = try_convert(flags, &template(json!({})).to_string()).unwrap();
        assert_eq!(converted.objects[0]["spec"][field], value);
        assert_eq!(converted.warnings.contains("names no instance profile"), flags.is_empty());
    }
}

#[test]
fn pools_with_different_kubelets_get_different_classes() {
    let with = |name, pods: u32| named(name, pool("v1beta1", settings(json!({"kubelet": {"maxPods": pods}}))));
    let main = class("v1beta1", json!({}));
    assert_eq!(outline(&[with("a", 1), with("b", 1), main.clone()]), ["a -> main", "b -> main", "main: 1"]);
    assert_eq!(
        outline(&[main.clone(), with("a", 1), with("b", 2), with("c", 1)]),
        ["main: null", "main-a: 1", "main-b: 2", "a -> main-a", "b -> main-b", "c -> main-a"]
    );
    let current = named("new", pool("v1", json!({})));
    assert_eq!(outline(&[current, with("a", 1), main]), ["new -> main", "a -> main-a", "main: null", "main-a: 1"]);

    // Without its class, the settings wait for a later run.
    let alone = convert(&[with("a", 1)]);
    warns(&alone, &["its class, which is not among the inputs"]);
    assert_eq!(outline(&[alone.objects[0].clone(), class("v1", json!({}))]), ["a -> main", "main: 1"]);
}

#[test]
fn objects_of_different_kinds_and_one_name_do_not_collide() {
    let inline = provisioner(json!({"providerRef": null, "provider": template(json!({}))["spec"]}));
    let input = [
        pool("v1", json!({})),
        class("v1", json!({})),
        named("old", provisioner(json!({}))),
        template(json!({})),
        inline,
    ];
    assert_eq!(
        outline(&input),
        [
            "main -> main",
            "main: null",
            "old -> main-template",
            "main-template: null",
            "main-provisioner -> main-provider",
            "main-provider: null"
        ]
    );
    warns(&convert(&[provisioner(json!({})), provisioner(json!({}))]), &["more than once", "convert it too"]);
}

#[test]
fn other_documents_pass_through_with_a_warning_for_each_old_name() {
    let mut pod = crate::manifests::web("web", "yes");
    pod["metadata"]["annotations"] = json!({"karpenter.sh/do-not-evict": "true"});
    pod["spec"]["nodeSelector"] = json!({"karpenter.sh/provisioner-name": "main"});
    let newer = class("v1", json!({"kubelet": {"cpuManagerPolicy": "static"}}));
    let input = [pod, newer, object("example.com/v1alpha5", "Provisioner", json!({"a": [1.5, null]}), json!({}))];
    let converted = convert(&input);
    assert_eq!(converted.objects, input);
    assert_eq!(converted.warnings.lines().count(), 2);
    let selector = "Pod web: spec.nodeSelector has karpenter.sh/provisioner-name, which is karpenter.sh/nodepool";
    warns(&converted, &[selector, "metadata.annotations has karpenter.sh/do-not-evict"]);
    warns(&convert(&[patched(provisioner(json!({})), json!({"kind": "Provisoner"}))]), &["kind: is not one"]);
}

#[test]
fn bad_input_is_named_and_nothing_is_printed() {
    let ids = Vec::from_iter((0..31).map(|number| format!("subnet-{number}"))).join(",");
    let inline = json!({"providerRef": null, "provider": {"subnetSelector": {"a": "b"}, "launchTemplate": "mine"}});
    let changed = |changes| patched(provisioner(json!({})), changes);
    for (bad, cause) in [
        (template(json!({"amiFamily": "Ubuntu"})), "AWSNodeTemplate main: spec.amiFamily: v1 has no Ubuntu family"),
        (template(json!({"subnetSelector": {"net": null, "aws-ids": ids}})), "has 31 entries, and may have 30"),
        (provisioner(inline), "Provisioner main: spec.provider.launchTemplate: v1 cannot"),
        (provisioner(json!({"ttlSecondAfterEmpty": 1})), "spec.ttlSecondAfterEmpty: is not a known field"),
        (provisioner(json!({"labels": {"spot": true}})), "put it in quotes"),
        (provisioner(json!({"kubeletConfiguration": {"maxPod": 1}})), "spec.kubeletConfiguration.maxPod: is not"),
        (changed(json!({"apiVersion": "karpenter.sh/v1alpha4"})), "not karpenter.sh/v1alpha5"),
        (changed(json!({"kind": "provisioner"})), "kind: write Provisioner"),
        (changed(json!({"metadata": null})), "metadata.name: is missing"),
        (list(vec![pool("v1", json!({})); 5000]), "the limit is 5000 pools and classes"),
        (json!({"spec": {}}), "it has no kind"),
    ] {
        let fault = try_convert(&[], &format!("{}\n{bad}", class("v1", json!({})))).unwrap_err();
        assert!(fault.contains(cause), "{fault}");
    }
}

/// Each pool with its class, and each class with its `maxPods`.
fn outline(input: &[Value]) -> Vec<String> {
    let line = |object: &Value| {
        let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
        match spec["template"]["spec"]["nodeClassRef"]["name"].as_str() {
            Some(class) if object["metadata"]["annotations"].is_null() => format!("{name} -> {class}"),
            Some(_) => panic!("{object} has an annotation left"),
            None => format!("{name}: {}", spec["kubelet"]["maxPods"]),
        }
    };
    convert(input).objects.iter().map(line).collect()
}

#[track_caller]
fn warns(converted: &Converted, parts: &[&str]) {
    for part in parts {
        assert!(converted.warnings.contains(part), "{part} is not in\n{}", converted.warnings);
    }
}
