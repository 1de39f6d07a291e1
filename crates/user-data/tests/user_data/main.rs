//! What is written is read back by other parsers: `mailparse`, `toml`, a YAML reader and a real shell.
#![cfg(test)]

mod bad_input;
mod formats;
mod properties;
mod single;

use std::process::Command;

use serde_json::{Value, json};
use slipway_user_data::{Eks, Hosted, Node, Taint};

const TOKEN: &str = "abcdef.0123456789abcdef";

fn eks() -> Eks {
    Eks {
        name: "shop".to_owned(),
        endpoint: "https://shop.example".to_owned(),
        authority_base64: "Y2E=".to_owned(),
        service_range: Some("10.100.0.0/16".to_owned()),
    }
}

fn hosted() -> Hosted {
    Hosted {
        server: "https://10.0.0.1:6443".to_owned(),
        authority_pem: "-----BEGIN CERTIFICATE-----\nY2E=\n-----END CERTIFICATE-----\n".to_owned(),
        token: TOKEN.to_owned(),
        dns_address: [10, 96, 0, 10].into(),
        cluster_domain: "cluster.local".to_owned(),
        pod_range: "10.244.0.0/16".parse().unwrap(),
        pod_network: true,
    }
}

fn taint(key: &str, value: &str, effect: &str) -> Taint {
    Taint { key: key.to_owned(), value: value.to_owned(), effect: effect.to_owned() }
}

fn with_kubelet(settings: Value) -> Node {
    Node { kubelet: serde_json::from_value(settings).unwrap(), ..Node::default() }
}

fn node() -> Node {
    let labels = [("team", "web"), ("node.kubernetes.io/pool", "a"), ("node-role.kubernetes.io/worker", "")];
    Node {
        labels: labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into(),
        taints: vec![taint("gpu", "yes", "NoSchedule"), taint("gpu", "", "NoExecute")],
        ..with_kubelet(json!({
            "maxPods": 29,
            "cpuCFSQuota": false,
            "imageGCHighThresholdPercent": 80,
            "evictionHard": {"memory.available": "5%", "nodefs.available": "1Gi"},
            "kubeReserved": {"cpu": 1},
            "systemReserved": {},
            "evictionSoft": null,
        }))
    }
}

/// The type and the decoded body of each part.
fn parts(user_data: &str) -> Vec<(String, String)> {
    let whole = mailparse::parse_mail(user_data.as_bytes()).unwrap();
    let body = |part: &mailparse::ParsedMail| String::from_utf8(part.get_body_raw().unwrap()).unwrap();
    whole.subparts.iter().map(|part| (part.ctype.mimetype.clone(), body(part))).collect()
}

fn last_part(user_data: &str) -> String {
    parts(user_data).pop().unwrap().1
}

/// What a shell would hand to `bootstrap.sh`.
fn bootstrap_arguments(user_data: &str) -> Vec<String> {
    let script = last_part(user_data).replacen("/etc/eks/bootstrap.sh", r"printf '%s\0'", 1);
    let output = Command::new("sh").args(["-ec", &script]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().split_terminator('\0').map(str::to_owned).collect()
}

/// The mode and content of a file that hosted user data writes.
fn written(user_data: &str, path: &str) -> (String, String) {
    let config: Value = serde_saphyr::from_str(&parts(user_data).iter().nth_back(1).unwrap().1).unwrap();
    let file = config["write_files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
    (file["permissions"].as_str().unwrap().to_owned(), file["content"].as_str().unwrap().to_owned())
}

fn kubelet_file(user_data: &str) -> Value {
    serde_json::from_str(&written(user_data, "/etc/kubernetes/kubelet.json").1).unwrap()
}
