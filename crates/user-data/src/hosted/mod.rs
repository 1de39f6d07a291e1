//! Slipway's own format: the user's parts, a cloud-config that writes the kubelet's files, and a script that starts it.

mod single;

use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};

pub(crate) use self::single::render as render_single;
use crate::mime::{self, CLOUD_CONFIG, Part, SCRIPT};
use crate::text::{self, is_https_address, is_name, require};
use crate::{Node, Result, kubelet};

/// Goes up when the format asks something new of an image.
const HOSTED_VERSION: u32 = 1;

const FORMAT: &str = "a hosted cluster's";
const AUTHORITY: &str = "/etc/kubernetes/pki/ca.crt";
/// Without it, our `write_files` would replace the user's.
const MERGE: &str = "dict(no_replace,recurse_list)+list(append)";
/// cloud-init runs scripts in the order of their names, and calls those of the user `part-001` or `runcmd`.
const JOIN_SCRIPT: &str = "zz-slipway-join";
const MASQUERADE: &str = "/etc/slipway/masquerade.nft";

#[derive(Clone, PartialEq, Eq)]
pub struct Hosted {
    /// The API server, as machines reach it.
    pub server: String,
    pub authority_pem: String,
    /// A bootstrap token.
    pub token: String,
    pub dns_address: Ipv4Addr,
    pub cluster_domain: String,
    /// The whole cluster's. Pods keep their own addresses within it, and take the machine's for anywhere else.
    pub pod_range: Ipv4Net,
    /// Without it the machine gets no CNI configuration and no address translation: the cluster brings its own.
    pub pod_network: bool,
}

impl fmt::Debug for Hosted {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_struct("Hosted").field("server", &self.server).finish_non_exhaustive()
    }
}

impl Hosted {
    /// About as large as a real cluster, for a trial of someone's user data.
    pub fn sample() -> Self {
        Self {
            server: "https://192.0.2.1:6443".to_owned(),
            authority_pem: format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", "A".repeat(640)),
            token: "000000.0000000000000000".to_owned(),
            dns_address: [192, 0, 2, 10].into(),
            cluster_domain: "cluster.local".to_owned(),
            pod_range: Ipv4Net::new_assert([10, 244, 0, 0].into(), 16),
            pod_network: true,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        require(is_https_address(&self.server), "the cluster's endpoint", "must be an https:// address")?;
        let is_pem = self.authority_pem.starts_with("-----BEGIN CERTIFICATE-----")
            && text::is_made_of(&self.authority_pem, "+/=- \r\n");
        require(is_pem, "the cluster's certificate authority", "must be certificates in PEM")?;
        let is_half = |half: &str, length| half.len() == length && is_name(half, "") && half == half.to_lowercase();
        let is_token = self.token.split_once('.').is_some_and(|(id, secret)| is_half(id, 6) && is_half(secret, 16));
        require(is_token, "the bootstrap token", "must match [a-z0-9]{6}.[a-z0-9]{16}")?;
        require(is_name(&self.cluster_domain, "-."), "the cluster's domain", "must be a DNS name")
    }

    fn bootstrap_kubeconfig(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "own", "cluster": {"server": self.server, "certificate-authority": AUTHORITY}}],
            "users": [{"name": "own", "user": {"token": self.token}}],
            "contexts": [{"name": "own", "context": {"cluster": "own", "user": "own"}}],
            "current-context": "own",
        })
    }

    fn kubelet_configuration(&self, node: &Node) -> Result<Value> {
        let fixed = [
            ("apiVersion", json!("kubelet.config.k8s.io/v1beta1")),
            ("kind", json!("KubeletConfiguration")),
            ("authentication", json!({"x509": {"clientCAFile": AUTHORITY}})),
            ("rotateCertificates", json!(true)),
            ("serverTLSBootstrap", json!(true)),
        ];
        let defaults = [
            (kubelet::CLUSTER_DNS, json!([self.dns_address])),
            ("clusterDomain", json!(self.cluster_domain)),
            // Otherwise a class that sets one eviction threshold would turn the others off.
            ("mergeDefaultEvictionSettings", json!(true)),
        ];
        let owned = |(field, value): (&str, Value)| (field.to_owned(), value);
        let mut all = Map::from_iter(defaults.map(owned));
        all.extend(kubelet::configuration(FORMAT, node, Map::from_iter(fixed.map(owned)))?);
        Ok(all.into())
    }

    fn files(&self, node: &Node) -> Result<Vec<File>> {
        node.refuse_raid0(FORMAT)?;
        let preparation = format!("ExecStartPre=/usr/bin/env nft -f {MASQUERADE}\n");
        let unit = include_str!("kubelet.service")
            .replace("@PREPARATION@\n", if self.pod_network { &preparation } else { "" })
            .replace("@LABELS@", &node.label_list());
        let mut files = vec![
            File::new(AUTHORITY, "0644", self.authority_pem.replace('\r', "")),
            File::new("/etc/kubernetes/bootstrap-kubelet.conf", "0600", text::json(self.bootstrap_kubeconfig())),
            File::new("/etc/kubernetes/kubelet.json", "0644", text::json(self.kubelet_configuration(node)?)),
            File::new("/etc/systemd/system/kubelet.service", "0644", unit),
            File::new("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", "0644", "# Hides kubeadm's."),
        ];
        if self.pod_network {
            let masquerade = include_str!("masquerade.nft").replace("@POD_RANGE@", &self.pod_range.trunc().to_string());
            files.push(File::new("/etc/slipway/cni.template", "0644", include_str!("cni.template")));
            files.push(File::new(MASQUERADE, "0644", masquerade));
        }
        Ok(files)
    }
}

pub(crate) fn render(cluster: &Hosted, node: &Node, own: &str) -> Result<String> {
    let files: String = cluster.files(node)?.iter().map(File::as_block).collect();
    let mut parts = mime::parts(own, SCRIPT)?;
    parts.iter().filter_map(|part| part.text_of(CLOUD_CONFIG)).try_for_each(check_cloud_config)?;
    parts.push(Part::new(CLOUD_CONFIG, format!("{}write_files:\n{files}", head())).with_header("Merge-Type", MERGE));
    let disposition = format!("attachment; filename=\"{JOIN_SCRIPT}\"");
    parts.push(Part::new(SCRIPT, include_str!("join.sh")).with_header("Content-Disposition", &disposition));
    Ok(mime::join(parts))
}

fn head() -> String {
    format!("#cloud-config\n# Slipway's join format, version {HOSTED_VERSION}\n")
}

/// cloud-init would pass over one that it cannot read, and the node would join without it.
fn check_cloud_config(config: &str) -> Result<()> {
    text::from_yaml::<Option<BTreeMap<String, IgnoredAny>>>("cloud-config", config).map(drop)
}

/// An item of `write_files`. `content` is printable ASCII, and does not start with a space.
struct File {
    path: String,
    mode: &'static str,
    content: String,
}

impl File {
    fn new(path: &str, mode: &'static str, content: impl Into<String>) -> Self {
        Self { path: path.to_owned(), mode, content: content.into() }
    }

    fn as_block(&self) -> String {
        let Self { path, mode, content } = self;
        let lines: String = content.lines().map(|line| format!("    {line}").trim_end().to_owned() + "\n").collect();
        format!("- path: {path}\n  permissions: '{mode}'\n  content: |\n{lines}")
    }
}
