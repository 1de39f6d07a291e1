//! Amazon Linux 2023: the user's parts, and then a NodeConfig, which nodeadm merges over any of theirs.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, json};

use crate::eks::SERVICE_RANGE;
use crate::mime::{self, Part, SCRIPT};
use crate::{BadUserData, Eks, Node, Result, kubelet, text};

const MEDIA_TYPE: &str = "application/node.eks.aws";
const API_VERSION: &str = "node.eks.aws/v1alpha1";
const KIND: &str = "NodeConfig";

pub fn render(cluster: &Eks, node: &Node, own: &str) -> Result<String> {
    let is_config = own.lines().any(|line| line.starts_with("apiVersion:"))
        || text::from_yaml::<BTreeMap<String, IgnoredAny>>(KIND, own).is_ok_and(|fields| !fields.is_empty());
    let mut parts = mime::parts(own, if is_config { MEDIA_TYPE } else { SCRIPT })?;
    parts.iter().filter_map(|part| part.text_of(MEDIA_TYPE)).try_for_each(check_own)?;

    let range = cluster.service_range.as_ref();
    let range = range.ok_or_else(|| BadUserData::setting(SERVICE_RANGE, "AL2023 needs it, and it is not known"))?;
    let mut spec = json!({
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.authority_base64,
            "cidr": range,
        },
        "kubelet": {"config": kubelet::configuration("AL2023", node, Map::new())?},
    });
    if !node.labels.is_empty() {
        spec["kubelet"]["flags"] = json!([format!("--node-labels={}", node.label_list())]);
    }
    if node.raid0 {
        spec["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    parts.push(Part::new(MEDIA_TYPE, text::json(json!({"apiVersion": API_VERSION, "kind": KIND, "spec": spec}))));
    Ok(mime::join(parts))
}

/// nodeadm gives up at one that it cannot read, and the machine never joins.
fn check_own(config: &str) -> Result<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head {
        api_version: String,
        kind: String,
    }
    // It also takes base64 that no header announces.
    if text::is_made_of(config, "+/=\n") && !config.trim().is_empty() {
        return Ok(());
    }
    let head: Head = text::from_yaml(KIND, config)?;
    if head.kind == KIND && head.api_version.starts_with("node.eks.aws/") {
        return Ok(());
    }
    Err(BadUserData::unreadable(KIND, format!("it must have apiVersion {API_VERSION} and kind {KIND}")))
}
