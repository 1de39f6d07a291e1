//! What a Node should be, given what is known of its machine. Hosted clusters and the stand-in share these rules.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::{Node, NodeAddress, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::names::{annotation, label, taint};
use slipway_api::node::{is_ready, taints};
use slipway_operator::Tenant;
use slipway_provider::NodeFacts;

const INTERNAL: &str = "InternalIP";
const HOSTNAME: &str = "Hostname";

/// A Node whose facts cannot be used gets an event, and stays as it is.
pub async fn apply(tenant: &Tenant, node: &Node, facts: Result<NodeFacts>, is_shut_down: bool) -> Result<()> {
    let usable = facts.and_then(|facts| Ok((address_change(node, &facts)?, facts)));
    let (addresses, facts) = usable.inspect_err(|error| hold_back(tenant, node, &format!("{error:#}"))).ok().unzip();
    let mut current = None;
    // First, so that no pod runs on a Node without addresses.
    if let Some(addresses) = addresses.flatten() {
        // Replaced whole: merging by type would mangle two addresses of one type.
        let replacing = Vec::from_iter(addresses.iter().map(|one| json!(one)).chain([json!({"$patch": "replace"})]));
        current = Some(tenant.nodes().patch_status(node, json!({"addresses": replacing})).await?);
    }
    let node = current.as_ref().unwrap_or(node);
    if let Some(patch) = change(node, facts.as_ref(), is_shut_down) {
        tenant.nodes().patch(node, patch).await?;
        if facts.is_some() && is_new(node) {
            tenant.events.normal(node, "Synced", "initialised from its machine");
        }
    }
    Ok(())
}

/// For a Node of whose machine no more is known, or wanted.
pub async fn keep_taint(tenant: &Tenant, node: &Node, is_shut_down: bool) -> Result<()> {
    let Some(patch) = change(node, None, is_shut_down) else { return Ok(()) };
    tenant.nodes().patch(node, patch).await.map(drop)
}

pub fn hold_back(tenant: &Tenant, node: &Node, cause: &str) {
    tenant.events.warning(node, if is_new(node) { "NotInitialized" } else { "NotUpdated" }, cause);
}

pub fn is_new(node: &Node) -> bool {
    taints(node).iter().any(|one| one.key == taint::UNINITIALIZED)
}

pub fn provider_id(node: &Node) -> Option<&str> {
    node.spec.as_ref()?.provider_id.as_deref().filter(|id| !id.is_empty())
}

/// The Node's right addresses, unless it has them already in some order.
fn address_change(node: &Node, facts: &NodeFacts) -> Result<Option<Vec<NodeAddress>>> {
    let current = node.status.as_ref().and_then(|status| status.addresses.as_deref()).unwrap_or_default();
    let first_of = |kind: &str| current.iter().find(|one| one.type_ == kind).map(|one| one.address.clone());
    if facts.addresses.is_empty() {
        ensure!(!is_new(node), "its machine has no address yet");
        return Ok(None);
    }
    let own = match node.annotations().get(annotation::PROVIDED_NODE_IP).filter(|list| !list.is_empty()) {
        Some(list) => list.split(',').map(|text| provided(text, &facts.addresses)).collect::<Result<_>>()?,
        None => {
            // The first is the one that everything uses, so it stays first while the machine has it.
            let (mut all, first) = (facts.addresses.clone(), first_of(INTERNAL).and_then(|text| text.parse().ok()));
            all.sort_by_key(|address| Some(*address) != first);
            all
        }
    };
    let address = |kind: &str, address: String| NodeAddress { type_: kind.to_owned(), address };
    let hostname = facts.hostname.clone().or_else(|| first_of(HOSTNAME)).map(|name| address(HOSTNAME, name));
    let wanted = Vec::from_iter(own.iter().map(|ip| address(INTERNAL, ip.to_string())).chain(hostname));
    Ok((current.len() != wanted.len() || wanted.iter().any(|one| !current.contains(one))).then_some(wanted))
}

fn provided(text: &str, of_machine: &[IpAddr]) -> Result<IpAddr> {
    let address = text.trim().parse().ok().filter(|address| of_machine.contains(address));
    address.with_context(|| {
        format!("the kubelet's --node-ip {text:?} is not among its machine's addresses, {of_machine:?}")
    })
}

/// One patch, so that no pod is scheduled before the labels are there.
fn change(node: &Node, facts: Option<&NodeFacts>, is_shut_down: bool) -> Option<Value> {
    let (mut wanted, mut patch) = (taints(node).to_vec(), json!({}));
    if is_ready(node) {
        wanted.retain(|one| one.key != taint::SHUT_DOWN);
    } else if is_shut_down && !wanted.iter().any(|one| one.key == taint::SHUT_DOWN) {
        wanted.push(Taint { key: taint::SHUT_DOWN.to_owned(), effect: "NoSchedule".to_owned(), ..Taint::default() });
    }
    if let Some(facts) = facts {
        wanted.retain(|one| one.key != taint::UNINITIALIZED);
        let mut fixed = facts.labels.clone();
        for (deprecated, current) in label::DEPRECATED {
            let kept = node.labels().get(current).filter(|_| !is_new(node) && fixed.contains_key(current));
            fixed.extend(kept.or(fixed.get(current)).map(|value| (deprecated.to_owned(), value.clone())));
        }
        fixed.retain(|key, _| is_new(node) || !node.labels().contains_key(key));
        for (key, value) in fixed.iter().chain(&facts.moving_labels) {
            if node.labels().get(key) != Some(value) {
                patch["metadata"]["labels"][key] = json!(value);
            }
        }
        if provider_id(node).is_none() && is_new(node) {
            patch["spec"]["providerID"] = json!(facts.provider_id);
        }
    }
    if wanted != taints(node) {
        patch["spec"]["taints"] = json!(wanted);
    }
    (patch != json!({})).then_some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(addresses: &[&str]) -> NodeFacts {
        NodeFacts {
            provider_id: "cloud://1".into(),
            labels: [(label::ZONE.to_owned(), "a".to_owned())].into(),
            moving_labels: [("host".to_owned(), "h1".to_owned())].into(),
            addresses: addresses.iter().map(|one| one.parse().unwrap()).collect(),
            hostname: None,
        }
    }

    fn addresses(provided: &str, current: &[&str], of_machine: &[&str]) -> Result<Option<Vec<String>>> {
        let kind = |text: &str| if text == "own" { HOSTNAME } else { INTERNAL };
        let current = Vec::from_iter(current.iter().map(|one| json!({"type": kind(one), "address": one})));
        let metadata = json!({"annotations": {annotation::PROVIDED_NODE_IP: provided}});
        let node = serde_json::from_value(json!({"metadata": metadata, "status": {"addresses": current}})).unwrap();
        Ok(address_change(&node, &facts(of_machine))?.map(|all| all.into_iter().map(|one| one.address).collect()))
    }

    #[test]
    fn a_provided_address_must_be_the_machine_s_and_then_stands_alone() {
        let all = &["10.0.0.5", "10.0.0.6", "fd00::6"];
        assert_eq!(addresses("10.0.0.6", &["own"], all).unwrap().unwrap(), ["10.0.0.6", "own"]);
        assert_eq!(addresses("fd00:0::6,10.0.0.6", &[], all).unwrap().unwrap(), ["fd00::6", "10.0.0.6"]);
        assert!(addresses("10.0.0.7", &[], all).unwrap_err().to_string().contains("--node-ip \"10.0.0.7\""));
    }

    #[test]
    fn addresses_follow_the_machine_but_not_their_order() {
        let current = &["10.0.0.6", "10.0.0.5", "own"];
        assert_eq!(addresses("", current, &["10.0.0.5", "10.0.0.6"]).unwrap(), None);
        assert_eq!(addresses("", current, &[]).unwrap(), None);
        assert_eq!(
            addresses("", current, &["10.0.0.1", "10.0.0.6"]).unwrap().unwrap(),
            ["10.0.0.6", "10.0.0.1", "own"]
        );
    }

    fn node(labels: Value, taints: &[&str], ready: &str) -> Node {
        let taints = Vec::from_iter(taints.iter().map(|key| json!({"key": key, "effect": "NoSchedule"})));
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        serde_json::from_value(json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": status}))
            .unwrap()
    }

    #[test]
    fn a_zone_is_set_once_and_a_host_is_followed() {
        let (facts, beta) = (Some(&facts(&[])), "failure-domain.beta.kubernetes.io/zone");
        let first = change(&node(json!({label::ZONE: "b"}), &[taint::UNINITIALIZED], "True"), facts, false).unwrap();
        let labels = json!({label::ZONE: "a", beta: "a", "host": "h1"});
        assert_eq!(first, json!({"metadata": {"labels": labels}, "spec": {"providerID": "cloud://1", "taints": []}}));
        assert_eq!(change(&node(labels, &[], "True"), facts, false), None);
        let later = change(&node(json!({label::ZONE: "b", "host": "h0"}), &[], "True"), facts, false).unwrap();
        assert_eq!(later, json!({"metadata": {"labels": {beta: "b", "host": "h1"}}}));
    }

    #[test]
    fn the_shutdown_taint_comes_while_unready_and_goes_once_ready() {
        let taints = |own: &[&str], ready, is_shut_down| {
            change(&node(json!({}), own, ready), None, is_shut_down).map(|patch| patch["spec"]["taints"].clone())
        };
        assert_eq!(taints(&[], "Unknown", true).unwrap(), json!([{"key": taint::SHUT_DOWN, "effect": "NoSchedule"}]));
        assert_eq!([taints(&[], "True", true), taints(&[taint::SHUT_DOWN], "False", false)], [None, None]);
        assert_eq!(taints(&[taint::SHUT_DOWN], "True", true).unwrap(), json!([]));
    }
}
