use serde_json::json;
use slipway_user_data::Format::{Al2, Al2023, Bottlerocket, Custom, Windows};
use slipway_user_data::{BadUserData, Eks, Hosted, MAX_BYTES, Node, for_eks, for_hosted};

use crate::*;

#[track_caller]
fn assert_refused(result: Result<String, BadUserData>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words) && !message.contains("hunter2"), "{message:?} should say {words:?}");
}

#[test]
fn unreadable_user_data_is_named_and_not_quoted() {
    let multipart = |body: &str| format!("MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=b\n\n{body}");
    for (format, own, words) in [
        (Al2, "MIME-Version: 1.0\n\nhunter2", "MIME: it has no Content-Type"),
        (Al2, "Content-Type: multipart/mixed\n\nhunter2", "MIME: it names no boundary"),
        (Al2, &multipart("--c\n\nhunter2\n--c--"), "MIME: no line is its boundary, --b"),
        (Al2, &multipart("--b\nContent-Type: text/x-shellscript\necho hunter2\n--b--"), "part 1: a blank line must"),
        (Al2023, &multipart("--b\nContent-Type: application/node.eks.aws\n\nspec: [hunter2\n--b--"), "NodeConfig"),
        (Al2023, "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {a: hunter2", "NodeConfig: line 3"),
        (Al2023, "apiVersion: v1\nkind: Pod", "must have apiVersion node.eks.aws/v1alpha1"),
        (Al2023, "spec: {}", "apiVersion"),
        (Bottlerocket, "[settings]\npassword = hunter2", "TOML: line 2"),
        (Bottlerocket, "settings.kubernetes = 'hunter2'", "kubernetes must be a table"),
        (Windows, "echo hunter2 </PowerShell>", "cannot have any"),
    ] {
        assert_refused(for_eks(format, &eks(), &node(), Some(own)), words);
    }
    assert_refused(for_hosted(&hosted(), &node(), Some("#cloud-config\nruncmd: [hunter2")), "cloud-config: line 2");
}

#[test]
fn a_setting_that_cannot_be_carried_is_named() {
    for (format, settings, words) in [
        (Al2, json!({"registryPullQPS": 5}), "kubelet.registryPullQPS: AL2 user data cannot carry it"),
        (Bottlerocket, json!({"registryPullQPS": 5}), "kubelet.registryPullQPS: Bottlerocket"),
        (Windows, json!({"registryPullQPS": 5}), "kubelet.registryPullQPS: Windows"),
        (Al2023, json!({"registerWithTaints": [{"key": "a"}]}), "kubelet.registerWithTaints: AL2023 user data sets"),
        (Al2023, json!({"maxPods": "vcpus * 8"}), "kubelet.maxPods: must be a whole number"),
        (Al2, json!({"clusterDNS": ["dns"]}), "kubelet.clusterDNS: must be a list of IP addresses"),
        (Al2, json!({"kubeReserved": {"cpu": "1' '2"}}), "kubelet.kubeReserved: must be a map of quantities"),
    ] {
        assert_refused(for_eks(format, &eks(), &with_kubelet(settings), None), words);
    }
    let raid0 = Node { raid0: true, ..node() };
    assert_refused(for_eks(Windows, &eks(), &raid0, None), "instanceStorePolicy");
    assert_refused(for_hosted(&hosted(), &raid0, None), "instanceStorePolicy");
    let unrotated = with_kubelet(json!({"rotateCertificates": false}));
    assert_refused(for_hosted(&hosted(), &unrotated, None), "kubelet.rotateCertificates");
    let tainted = Node { taints: vec![taint("a", "", "Never")], ..node() };
    assert_refused(for_hosted(&hosted(), &tainted, None), r#"taint "a": "Never" is not an effect"#);
}

#[test]
fn a_bad_cluster_is_named() {
    assert_refused(for_eks(Al2023, &Eks { service_range: None, ..eks() }, &node(), None), "Service range: AL2023");
    assert_refused(for_eks(Al2, &Eks { name: "--help".to_owned(), ..eks() }, &node(), None), "cluster's name");
    assert_refused(for_hosted(&Hosted { token: "hunter2".to_owned(), ..hosted() }, &node(), None), "bootstrap token");
    assert_refused(for_hosted(&Hosted { authority_pem: String::new(), ..hosted() }, &node(), None), "authority");
}

#[test]
fn the_limit_counts_the_whole_and_is_exact() {
    let render = |format, bytes| for_eks(format, &eks(), &node(), Some(&"x".repeat(bytes)));
    for format in [Al2, Al2023, Windows, Custom] {
        let room = MAX_BYTES - (render(format, 1).unwrap().len() - 1);
        assert_eq!(render(format, room).unwrap().len(), MAX_BYTES);
        assert_eq!(render(format, room + 1), Err(BadUserData::TooLarge { bytes: MAX_BYTES + 1, own_bytes: room + 1 }));
    }
    assert_refused(for_hosted(&hosted(), &node(), Some(&"x".repeat(16_000))), "16000 of them the node class's own");
    // Before it is parsed: it is not TOML.
    assert_refused(render(Bottlerocket, 1 << 20), "1048576 bytes");
}
