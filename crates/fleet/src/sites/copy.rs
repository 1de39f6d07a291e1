//! A hub's Cluster and its copy at a Site, each as a function of the other. The spec goes out, and the status comes back.

use std::collections::BTreeMap;

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Cluster;
use slipway_api::cluster::{ClusterSpec, ClusterStatus};
use slipway_api::condition::{self, Condition, READY};
use slipway_api::names::annotation;
use slipway_api::sleep;
use slipway_host::ranges::FOR_PODS;
use slipway_operator::{Key, difference};

use super::copy_key;

pub fn new(hub: &str, cluster: &Cluster) -> Cluster {
    let key = copy_key(hub, &Key::of(cluster));
    let mut copy = Cluster::new(&key.name, spec(cluster));
    // A range that nobody has chosen is for the Site to choose, whose Providers may hand them out.
    copy.spec.network.pods.retain(|range| !FOR_PODS.contains(range));
    copy.metadata.namespace = Some(key.namespace);
    let marks = annotations(hub, cluster).into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    copy.annotations_mut().extend(marks);
    copy
}

/// The merge patch that the copy needs, if any.
pub fn update(hub: &str, cluster: &Cluster, copy: &Cluster) -> Option<Value> {
    let (spec, marks) =
        (ClusterSpec { network: copy.spec.network.clone(), ..spec(cluster) }, annotations(hub, cluster));
    let is_current = spec == copy.spec && marks.iter().all(|(key, value)| copy.annotation(key) == value.as_deref());
    (!is_current)
        .then(|| json!({"metadata": {"annotations": marks}, "spec": difference(&json!(copy.spec), &json!(spec))}))
}

/// The hub ends its life and takes its backups, so that neither is done twice.
fn spec(cluster: &Cluster) -> ClusterSpec {
    ClusterSpec { limits: cluster.limits(), ttl: None, backups: None, ..cluster.spec.clone() }
}

fn annotations(hub: &str, cluster: &Cluster) -> BTreeMap<&'static str, Option<String>> {
    let providers = cluster.grant().and_then(|grant| grant.providers.as_ref());
    BTreeMap::from([
        (annotation::HUB, Some(hub.to_owned())),
        (annotation::HUB_CLUSTER, Some(Key::of(cluster).to_string())),
        (annotation::HUB_CLUSTER_UID, cluster.uid()),
        (annotation::HUB_PROVIDERS, providers.map(|names| names.join(","))),
        (annotation::HELD, cluster.moving().map(|moving| format!("{:.0}", moving.since.0))),
        (annotation::FORCE_SLEEP, cluster.annotation(annotation::FORCE_SLEEP).map(str::to_owned)),
    ])
}

pub fn is_of(copy: &Cluster, cluster: &Cluster) -> bool {
    copy.annotation(annotation::HUB_CLUSTER_UID) == cluster.metadata.uid.as_deref()
}

pub fn is_of_this_move(copy: &Cluster, cluster: &Cluster) -> bool {
    is_of(copy, cluster) && copy.annotation(annotation::HELD) == annotations("", cluster)[annotation::HELD].as_deref()
}

/// Both a user at the hub and the Site's own gateway and clock change this.
pub fn sleep_wish(cluster: &Cluster) -> &'static str {
    match cluster.annotation(annotation::FORCE_SLEEP) {
        _ if !cluster.spec.is_asleep() => "Awake",
        Some(_) => "Forced",
        None => "Asleep",
    }
}

/// The merge patch for the hub's Cluster, if only the copy's wish has changed since they agreed.
pub fn newer_sleep_wish(cluster: &Cluster, copy: &Cluster) -> Option<Value> {
    let (ours, theirs) = (sleep_wish(cluster), sleep_wish(copy));
    // One that has just arrived has the wish of when it left.
    let has_just_arrived = copy.is_held() && !cluster.is_held();
    if ours == theirs || cluster.annotation(annotation::AGREED_SLEEP) != Some(ours) || has_just_arrived {
        return None;
    }
    let mut patch = if copy.spec.is_asleep() { sleep::sleeping(theirs == "Forced") } else { sleep::waking() };
    patch["metadata"]["annotations"][annotation::AGREED_SLEEP] = json!(theirs);
    Some(patch)
}

/// A condition counts for the Cluster's generation once the Site has looked at a copy that is up to date.
pub fn status(hub: &str, cluster: &Cluster, copy: &Cluster) -> ClusterStatus {
    let own = cluster.status.clone().unwrap_or_default();
    let Some(theirs) = copy.status.clone().filter(|theirs| condition::find(&theirs.conditions, READY).is_some()) else {
        return own;
    };
    let generation = cluster.metadata.generation.filter(|_| update(hub, cluster, copy).is_none());
    let is_own = |condition: &Condition| ClusterStatus::OWN_CONDITIONS.contains(&condition.type_.as_str());
    let mirrored = theirs.conditions.iter().filter(|condition| !is_own(condition)).map(|condition| Condition {
        observed_generation: generation.filter(|_| condition.observed_generation == copy.metadata.generation),
        ..condition.clone()
    });
    let conditions = own.conditions.iter().filter(|condition| is_own(condition)).cloned().chain(mirrored).collect();
    let (id, endpoint) = (theirs.id.clone().or(own.id.clone()), own.endpoint.clone());
    ClusterStatus { conditions, id, endpoint, ..own.around(theirs) }
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn cluster(spec: Value, status: Value) -> Cluster {
        let metadata = json!({"namespace": "ws-a", "name": "web", "uid": "u", "generation": 7});
        from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn a_copy_gets_what_was_granted_and_nothing_that_the_hub_does_itself() {
        let spec = json!({"limits": {"cpu": 64, "nodes": 3}, "ttl": "1h", "backups": {"schedule": "@daily"}});
        let mut original = cluster(spec, json!({"grant": {"limits": {"cpu": 8}, "providers": ["ec2", "metal"]}}));
        let copy = new("hub", &original);
        assert_eq!(json!(copy.spec.limits), json!({"cpu": "8", "nodes": "3"}));
        assert_eq!((&copy.spec.ttl, &copy.spec.backups, copy.spec.network.pods.len()), (&None, &None, 0));
        assert_eq!(copy.annotation(annotation::HUB_PROVIDERS), Some("ec2,metal"));
        assert_eq!(update("hub", &original, &copy), None);
        original.spec.limits.0.remove("nodes");
        assert_eq!(update("hub", &original, &copy).unwrap()["spec"], json!({"limits": {"nodes": null}}));
        assert_ne!(copy.namespace(), new("another hub", &original).namespace());
    }

    #[test]
    fn a_site_has_no_say_in_what_the_hub_has_decided() {
        let own =
            json!({"site": "east", "workspace": "root:a", "endpoint": "https://hub", "grant": {"limits": {"cpu": 8}}});
        let (original, mut copy) = (cluster(json!({}), own.clone()), new("hub", &cluster(json!({}), own)));
        let condition = |kind| json!({"type": kind, "status": "True", "reason": "", "message": "", "observedGeneration": 2, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        let theirs = json!({"id": "x", "phase": "Ready", "site": "local", "workspace": "root", "grant": {}, "endpoint": "https://site", "conditions": [condition("Admitted"), condition("Ready")]});
        (copy.status, copy.metadata.generation) = (from_value(theirs).unwrap(), Some(2));
        let mut expected = json!(original.status);
        (expected["id"], expected["phase"], expected["conditions"]) =
            (json!("x"), json!("Ready"), json!([condition("Ready")]));
        expected["conditions"][0]["observedGeneration"] = json!(7);
        assert_eq!(json!(status("hub", &original, &copy)), expected);
        copy.spec.addons.storage = false;
        assert_eq!(status("hub", &original, &copy).conditions[0].observed_generation, None);
    }

    #[test]
    fn the_wish_to_sleep_that_has_changed_wins() {
        let with = |state: &str| cluster(json!({"sleep": {"state": state}}), Value::Null);
        for (agreed, ours, theirs, is_taken) in [
            ("Awake", "Awake", "Asleep", true),
            ("Awake", "Asleep", "Awake", false),
            ("Asleep", "Asleep", "Awake", true),
        ] {
            let mut original = with(ours);
            original.annotations_mut().insert(annotation::AGREED_SLEEP.to_owned(), agreed.to_owned());
            let state = newer_sleep_wish(&original, &with(theirs)).map(|patch| patch["spec"]["sleep"]["state"].clone());
            assert_eq!(state, is_taken.then(|| json!(theirs)));
        }
    }
}
