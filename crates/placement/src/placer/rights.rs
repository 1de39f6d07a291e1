//! What a workspace grants a Cluster. A change that is refused leaves the Cluster what it had.

use std::sync::Arc;

use slipway_api::cluster::DeletionPolicy;
use slipway_api::condition::Finding;
use slipway_api::duration::Span;
use slipway_api::names::{HOST_PROVIDER, annotation};
use slipway_api::placing::Grant;
use slipway_api::quantity::{CPU, MEMORY};
use slipway_api::workspace::Path;
use slipway_api::{Cluster, Workspace};

use super::room::Room;

const NOT_ALLOWED: &str = "NotAllowed";

pub struct Rights<'a> {
    pub path: &'a Path,
    /// As from [`crate::Tree::lineage`].
    pub lineage: &'a [(Path, Arc<Workspace>)],
    /// Those that this Slipway has.
    pub providers: &'a [String],
}

impl Rights<'_> {
    /// With the first thing that the Cluster asks for and does not get. Quotas are not looked at.
    pub fn grant(&self, cluster: &Cluster) -> (Grant, Option<Finding>) {
        let mut limits = cluster.spec.limits.clone();
        limits.0.retain(|resource, _| [CPU, MEMORY].contains(&resource.as_str()));
        let grant = Grant { limits, providers: self.providers(cluster), ttl: self.ttl(cluster.grant()) };
        let objection = self.objection(cluster, &grant).map(|message| Finding::no(NOT_ALLOWED, message));
        (grant, objection)
    }

    pub fn may_attach(&self, cluster: &Cluster) -> bool {
        // In any other namespace, it could name someone else's Secret.
        let is_at_home = cluster.metadata.namespace == Some(self.path.home());
        self.lineage.iter().all(|(_, workspace)| is_at_home && workspace.spec.may_attach)
    }

    fn providers(&self, cluster: &Cluster) -> Option<Vec<String>> {
        let Some((_, own)) = self.lineage.first() else {
            let by_hub = cluster.annotation(annotation::HUB_PROVIDERS)?;
            return Some(by_hub.split_terminator(',').map(str::to_owned).collect());
        };
        let allows = |workspace: &Workspace, name: &String| {
            workspace.spec.providers.as_ref().map_or(name != HOST_PROVIDER, |listed| listed.contains(name))
        };
        let named = own.spec.providers.as_deref().unwrap_or(self.providers).iter();
        Some(named.filter(|name| self.lineage.iter().all(|(_, workspace)| allows(workspace, name))).cloned().collect())
    }

    /// It is never lowered, or an edit of a Workspace would delete clusters.
    fn ttl(&self, had: Option<&Grant>) -> Option<Span> {
        let all = self.lineage.iter().filter_map(|(_, workspace)| workspace.spec.max_ttl.as_ref());
        let longest = all.filter(|ttl| ttl.length().is_some()).min_by_key(|ttl| ttl.length())?;
        let had = had.map_or(Some(longest), |had| had.ttl.as_ref())?;
        Some(std::cmp::max_by_key(longest, had, |ttl| ttl.length()).clone())
    }

    fn objection(&self, cluster: &Cluster, grant: &Grant) -> Option<String> {
        let (spec, path) = (&cluster.spec, self.path);
        let is_denied = |name: &&String| grant.providers.as_ref().is_some_and(|granted| !granted.contains(name));
        let closing = self.lineage.iter().find(|(_, workspace)| workspace.metadata.deletion_timestamp.is_some());
        if let Some((path, _)) = closing.filter(|_| cluster.grant().is_none()) {
            return Some(format!("workspace {path} is being deleted"));
        }
        if spec.is_attached() && !self.may_attach(cluster) {
            return Some(format!("workspace {path} may not attach clusters in this namespace"));
        }
        if let Some(name) = spec.providers.iter().flatten().find(is_denied).filter(|_| !path.is_root()) {
            return Some(format!("spec.providers: workspace {path} may not use Provider {name}"));
        }
        let (longest, text) = (grant.longest_life()?, String::from(grant.ttl.clone()?));
        let field = match spec.ttl.as_ref().map(Span::length) {
            Some(asked) if asked.is_none_or(|asked| asked > longest) => "spec.ttl",
            _ if spec.deletion_policy == DeletionPolicy::Refuse => "spec.deletionPolicy",
            _ => return None,
        };
        Some(format!("{field}: the clusters of workspace {path} are deleted after at most {text}"))
    }
}

/// Takes back each limit that has no room, and names the first. `owner` is such as "workspace root:a".
pub fn fit(grant: &mut Grant, had: Option<&Grant>, room: &Room, owner: &str, bound: &str) -> Option<String> {
    let (load, had_load) = (grant.load(), had.map(Grant::load));
    let lacks = Vec::from_iter(room.lacks(&load, had_load.as_ref()));
    for lack in &lacks {
        let former = had.and_then(|had| had.limits.0.get_key_value(lack.resource));
        grant.limits.0.extend(former.map(|(resource, amount)| (resource.clone(), *amount)));
    }
    lacks.first().map(|lack| format!("{owner} {}", lack.explain(bound)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};
    use slipway_api::quantity::Resources;

    use super::*;

    /// For a Cluster in root:a:b, whose workspaces have these specs.
    fn granted([parent, own]: [Value; 2], spec: Value, had: Value) -> (Value, String) {
        let workspace =
            |path: &str, spec| (path.parse().unwrap(), Arc::new(Workspace::new("", from_value(spec).unwrap())));
        let lineage: [(Path, _); 2] = [workspace("root:a:b", own), workspace("root:a", parent)];
        let cluster = json!({"metadata": {"namespace": "ws-a--b"}, "spec": spec, "status": {"grant": had}});
        let providers = ["local", "ec2", "metal"].map(str::to_owned);
        let rights = Rights { path: &lineage[0].0, lineage: &lineage, providers: &providers };
        let (grant, objection) = rights.grant(&from_value(cluster).unwrap());
        (json!(grant), objection.map(|finding| finding.message).unwrap_or_default())
    }

    #[test]
    fn the_host_and_attaching_need_a_grant_at_every_level() {
        let (none, all) = (json!({}), json!({"providers": ["local", "ec2"], "mayAttach": true}));
        for (specs, providers, may_attach) in [
            ([&none, &none], json!(["ec2", "metal"]), false),
            ([&none, &all], json!(["ec2"]), false),
            ([&all, &none], json!(["ec2"]), false),
            ([&all, &all], json!(["local", "ec2"]), true),
        ] {
            let ask = |spec| granted(specs.map(Value::clone), spec, Value::Null);
            assert_eq!(ask(json!({})), (json!({"providers": providers}), String::new()));
            assert_eq!(ask(json!({"providers": ["local"]})).1.is_empty(), may_attach);
            assert_eq!(ask(json!({"kubeconfigSecretRef": {"name": "a"}})).1.is_empty(), may_attach);
        }
    }

    #[test]
    fn a_new_cluster_gets_the_shortest_ttl_and_no_edit_of_a_workspace_shortens_a_life() {
        let ask = |spec, had| granted([json!({"maxTTL": "2h"}), json!({"maxTTL": "3h"})], spec, had);
        let ttls = [Value::Null, json!({}), json!({"ttl": "1h"}), json!({"ttl": "9h"})]
            .map(|had| ask(json!({}), had).0["ttl"].take());
        assert_eq!(json!(ttls), json!(["2h", null, "2h", "9h"]));
        for (spec, field) in [
            (json!({"ttl": "120m"}), ""),
            (json!({"ttl": "121m"}), "spec.ttl"),
            (json!({"ttl": "Never"}), "spec.ttl"),
            (json!({"deletionPolicy": "Refuse"}), "spec.deletionPolicy"),
        ] {
            assert_eq!(ask(spec, Value::Null).1.split(':').next(), Some(field));
        }
    }

    #[test]
    fn a_limit_can_always_stay_or_fall_and_rises_only_into_free_room() {
        let with = |cpu: Option<i64>| Grant {
            limits: cpu.map_or_else(Resources::default, |cpu| [(CPU, cpu)].into()),
            ..Grant::default()
        };
        let room = Room { most: [(CPU, 10)].into(), used: [(CPU, 6)].into() };
        for (had, asked, gets, is_refused) in [
            (Some(2), Some(4), Some(4), false),
            (Some(2), Some(5), Some(2), true),
            (Some(2), None, Some(2), true),
            (Some(9), Some(8), Some(8), false),
            (None, Some(50), Some(50), false),
            (None, None, None, true),
        ] {
            let mut grant = with(asked);
            let refusal = fit(&mut grant, Some(&with(had)), &room, "it", "quota");
            assert_eq!((grant, refusal.is_some()), (with(gets), is_refused), "{had:?} {asked:?}");
        }
    }
}
