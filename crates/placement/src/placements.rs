//! The Placement controller. A Site matters to it only through the availability of Locations.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::SelectorExt;
use slipway_api::condition::{Finding, READY};
use slipway_api::scheduling::{Condition, Phase, PlacementStatus, SCHEDULED, SelectedLocation};
use slipway_api::workspace::Path;
use slipway_api::{Location, Placement};
use slipway_operator::{Key, Next, Queue, Reconcile, Subscription};

use crate::selection::Matches;
use crate::{AT_ONCE, Directory};

/// Before a Location's key: the Placements that have selected it.
const SELECTED: &str = "selected ";
/// Before a home: those that look for Locations there; those that have found none; and those whose have no Site.
const LOOKING: &str = "looking ";
const UNMATCHED: &str = "unmatched ";
const UNSERVED: &str = "unserved ";

/// The groups of a Placement, by which a change finds those that it can affect.
pub fn tags(placement: &Placement) -> Vec<String> {
    let given = placement.spec.location_workspace.as_ref();
    let named = given.map(|given| given.parse().map_or_else(|_| given.clone(), |path: Path| path.home()));
    let home = named.clone().or_else(|| placement.namespace()).unwrap_or_default();
    let mut tags =
        Vec::from_iter(named.filter(|home| *home != Path::root().home()).map(|home| LOOKING.to_owned() + &home));
    match placement.selected() {
        Some(SelectedLocation { path, location_name }) => {
            tags.push(format!("{SELECTED}{}", Key::new(&path.home(), location_name)));
            tags.extend((!placement.holds(SCHEDULED)).then(|| format!("{UNSERVED}{home}")));
        }
        None => tags.push(format!("{UNMATCHED}{home}")),
    }
    tags
}

/// Tells `affected` of the Placements to which each change of a Location matters. One that has a Location with a Site
/// keeps it, whatever becomes of the others.
pub fn follow_locations(
    directory: &Directory,
    affected: impl Fn(&Placement) + Clone + Send + Sync + 'static,
) -> [Subscription; 2] {
    let observer = |waiting: &'static [&str]| {
        let (placements, affected) = (directory.placements.cache.clone(), affected.clone());
        move |location: &Location| {
            let (key, labels) = (Key::of(location), location.labels());
            let selects = |placement: &Arc<Placement>| {
                placement.locations().is_ok_and(|all| all.iter().any(|selector| selector.matches(labels)))
            };
            let waiting = waiting.iter().flat_map(|tag| placements.group(&format!("{tag}{}", key.namespace)));
            let all = placements.group(&format!("{SELECTED}{key}")).into_iter().chain(waiting.filter(selects));
            all.for_each(|placement| affected(&placement));
        }
    };
    let locations = &directory.locations.cache;
    [
        locations.observe_changes(|location| location.labels().clone(), observer(&[UNMATCHED, UNSERVED])),
        locations.observe_changes(Location::is_available, observer(&[UNSERVED])),
    ]
}

pub async fn run(directory: &Arc<Directory>) {
    let queue = Queue::default();
    let poke = {
        let queue = queue.clone();
        move |placement: &Placement| queue.poke(Key::of(placement))
    };
    // Those of a workspace and of its ancestors may select its namespaces.
    let poke_lineage = {
        let (directory, poke) = (directory.clone(), poke.clone());
        move |path: &Path| {
            let all = path.lineage().flat_map(|path| directory.placements.workspace(&path).all());
            all.chain(directory.placements.cache.group(&format!("{LOOKING}{}", path.home())))
                .for_each(|one| poke(&one));
        }
    };
    let on_namespace = {
        let (directory, poke_lineage) = (directory.clone(), poke_lineage.clone());
        move |namespace: &Namespace| directory.tree.owner(&namespace.name_any()).iter().for_each(&poke_lineage)
    };
    let _subscriptions = (
        follow_locations(directory, poke),
        directory.tree.observe_workspaces(move |workspace| workspace.path().into_iter().for_each(&poke_lineage)),
        directory.tree.namespaces.observe_changes(|namespace| namespace.labels().clone(), on_namespace),
        queue.follow(&directory.placements.cache, |placement| [Key::of(placement)]),
    );
    queue.run_at_most(AT_ONCE, "Placement", Arc::new(Placements(directory.clone()))).await;
}

struct Placements(Arc<Directory>);

#[async_trait]
impl Reconcile for Placements {
    async fn reconcile(&self, key: &Key) -> Result<Next> {
        self.0.fresh().await?;
        if let Some(placement) = self.0.placements.cache.get(key) {
            self.0.placements.cache.set_status(&placement, self.status_of(&placement, &key.namespace)).await?;
        }
        Ok(Next::OnChange)
    }
}

impl Placements {
    fn status_of(&self, placement: &Placement, namespace: &str) -> PlacementStatus {
        let found = self.0.tree.resident(namespace).and_then(|own| Ok((self.0.matches(&own, placement)?, own)));
        let (phase, selected_location, ready, scheduled) = match found {
            Ok((Matches { workspace, chosen, .. }, own)) => {
                let scheduled = match chosen.is_available() {
                    true => Finding::yes(SCHEDULED),
                    false => Finding::no("NoValidTarget", "none of its Locations has a Site that takes new clusters"),
                };
                let phase = if self.selects_a_namespace(&own, placement) { Phase::Bound } else { Phase::Unbound };
                let selected = SelectedLocation { path: workspace, location_name: chosen.name_any() };
                (phase, Some(selected), Finding::yes(READY), scheduled)
            }
            Err(fault) => (Phase::Pending, None, fault, Finding::no("ScheduleLocationNotFound", "it has no Location")),
        };
        let conditions =
            vec![condition(placement, READY, "Error", ready), condition(placement, SCHEDULED, "Warning", scheduled)];
        PlacementStatus { phase, selected_location, conditions }
    }

    fn selects_a_namespace(&self, own: &Path, placement: &Placement) -> bool {
        let (tree, Ok(selector)) = (&self.0.tree, placement.namespaces()) else { return false };
        let is_selected = |namespace: &Namespace| selector.matches(namespace.labels());
        match tree.get(own) {
            _ if selector.selects_all() => true,
            Some(workspace) => (tree.namespaces_under(&workspace).iter())
                .any(|name| tree.namespaces.get(&Key::global(name)).is_some_and(|found| is_selected(&found))),
            None => !tree.namespaces.select(is_selected).is_empty(),
        }
    }
}

fn condition(placement: &Placement, kind: &str, severity: &str, finding: Finding) -> Condition {
    let (status, fails) = (if finding.holds { "True" } else { "False" }, !finding.holds);
    let mut recorded = placement.status.iter().flat_map(|status| &status.conditions);
    let since = recorded.find(|old| old.kind == kind && old.status == status).map(|old| old.last_transition_time.0);
    Condition {
        kind: kind.to_owned(),
        status: status.to_owned(),
        severity: fails.then(|| severity.to_owned()),
        last_transition_time: Time(since.unwrap_or_else(Timestamp::now)),
        reason: fails.then_some(finding.reason),
        message: fails.then_some(finding.message),
    }
}
