//! The hosted format as one cloud-config.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use slipway_user_data::{for_hosted, for_hosted_machine};

use crate::*;

const SCRIPTS: &str = "/var/lib/cloud/instance/scripts";

fn render(own: &str) -> Result<String, String> {
    for_hosted_machine(&hosted(), "team-abc", &node(), Some(own)).map_err(|error| error.to_string())
}

fn file(user_data: &str, path: &str) -> Value {
    assert!(user_data.starts_with("#cloud-config\n"), "{user_data}");
    let config: Value = serde_saphyr::from_str(user_data).unwrap();
    config["write_files"].as_array().unwrap().iter().find(|file| file["path"] == path).cloned().unwrap_or_default()
}

#[test]
fn it_names_its_node_and_writes_what_the_multipart_does() {
    let (single, multipart) = (render("").unwrap(), for_hosted(&hosted(), &node(), None).unwrap());
    assert_eq!(file(&single, "/etc/slipway/node-name")["content"], "team-abc");
    assert_eq!(file(&single, &format!("{SCRIPTS}/zz-slipway-join"))["content"], last_part(&multipart));
    for path in ["/etc/kubernetes/bootstrap-kubelet.conf", "/etc/kubernetes/kubelet.json", "/etc/slipway/cni.template"]
    {
        let (file, (mode, content)) = (file(&single, path), written(&multipart, path));
        assert_eq!((&file["permissions"], &file["content"]), (&json!(mode), &json!(content)));
    }
    let error = for_hosted_machine(&hosted(), "a $(b)", &node(), None).unwrap_err();
    assert!(error.to_string().contains("the node's name"), "{error}");
}

#[test]
fn the_user_s_cloud_config_keeps_its_spelling_in_any_usual_layout() {
    let item = "{path: /own, permissions: 0644, append: yes}";
    for body in [
        format!("write_files:\n- {item}\nruncmd: [a]"),
        format!("---\nruncmd: [a]\nwrite_files: # mine\n\n  # first\n    - {item}\n"),
        format!("  runcmd: [a]\n  write_files: [{item}]\n"),
    ] {
        let merged = render(&format!("\u{feff}#cloud-config\n{body}").replace('\n', "\r\n")).unwrap();
        assert!(merged.contains(item) && merged.contains("runcmd: [a]"), "{merged}");
        assert!(file(&merged, "/own").is_object() && file(&merged, "/etc/slipway/node-name").is_object(), "{merged}");
    }
    for body in ["", "write_files:\nruncmd: [a]", "write_files: []", "runcmd:\n- |\n  write_files:\n  - a"] {
        assert!(file(&render(&format!("#cloud-config\n{body}")).unwrap(), "/etc/slipway/node-name").is_object());
    }
}

#[test]
fn scripts_become_files_and_what_cannot_be_merged_is_refused() {
    let script = "#!/bin/sh\necho '⛵' \"$HOME\"";
    let multipart = |parts: &[(&str, &str)]| {
        let parts: String =
            parts.iter().map(|(kind, body)| format!("--b\nContent-Type: text/{kind}\n\n{body}\n")).collect();
        format!("Content-Type: multipart/mixed; boundary=b\n\n{parts}--b--\n")
    };
    let config = ("cloud-config", "runcmd: [hunter2]");
    for (own, name) in [(script.to_owned(), "part-001"), (multipart(&[config, ("x-shellscript", script)]), "part-002")]
    {
        let file = file(&render(&own).unwrap(), &format!("{SCRIPTS}/{name}"));
        assert_eq!(BASE64_STANDARD.decode(file["content"].as_str().unwrap()).unwrap(), script.as_bytes());
    }
    for (own, cause) in [
        (multipart(&[config, config]).as_str(), "part 2: only scripts"),
        ("## template: jinja\n#cloud-config\nruncmd: [hunter2]", "part 1: only scripts"),
        ("#cloud-config\n{\"runcmd\": [\"hunter2\"]}", "block style"),
        ("#cloud-config\n\"write_files\": [{path: hunter2}]", "block style"),
        ("#cloud-config\nruncmd: [hunter2", "cloud-config: line 2"),
        ("#cloud-config\nruncmd: [hunter2\u{7f}]", "control characters"),
    ] {
        let error = render(own).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_cluster_with_its_own_pod_network_gets_nothing_of_ours() {
    let own = for_hosted_machine(&Hosted { pod_network: false, ..hosted() }, "a", &node(), None).unwrap();
    for (user_data, is_ours) in [(render("").unwrap(), true), (own, false)] {
        for path in ["/etc/slipway/cni.template", "/etc/slipway/masquerade.nft"] {
            assert_eq!(file(&user_data, path).is_object(), is_ours);
        }
        let unit = file(&user_data, "/etc/systemd/system/kubelet.service")["content"].to_string();
        assert_eq!((unit.contains("nft"), unit.contains('@')), (is_ours, false));
    }
}
