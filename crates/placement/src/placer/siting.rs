//! Takes the snapshot that the scheduler decides on.

use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use slipway_api::condition::Finding;
use slipway_api::names::annotation;
use slipway_api::placing::{Decision, Grant};
use slipway_api::quantity::CLUSTERS;
use slipway_api::workspace::Path;
use slipway_api::{Cluster, Site, site};

use super::ledger::{Account, Ledger};
use super::room::Room;
use super::scheduler::{Candidate, Request, schedule};
use crate::Directory;
use crate::selection::Matches;

const MOST_NAMED: usize = 3;

/// Where a Cluster may go.
#[derive(Default)]
struct Scope {
    placement: Option<String>,
    /// The best first, each with its Sites.
    locations: Vec<(String, Selector)>,
    spread_over: Option<String>,
}

impl Directory {
    /// `earlier` is a Site that was chosen for it, and that its status may not have.
    pub(super) fn choose_site(
        &self,
        cluster: &Cluster,
        owner: &Path,
        grant: &Grant,
        ledger: &Ledger,
        earlier: Option<&str>,
    ) -> (Decision, Result<String, Finding>) {
        if cluster.spec.is_attached() {
            return (Decision::default(), Ok(site::LOCAL.to_owned()));
        }
        // Retained data is here, and a hub has made its own choice.
        let is_pinned = cluster.annotation(annotation::HUB).is_some()
            || (cluster.site().is_none() && cluster.annotation(annotation::RECOVER).is_some());
        let scope = match if is_pinned { Ok(Scope::default()) } else { self.scope(cluster, owner) } {
            Ok(scope) => scope,
            Err(fault) => return (Decision::default(), Err(fault)),
        };
        let candidate = |site: &Site| {
            let found = scope.locations.iter().find(|(_, sites)| sites.matches(site.labels()));
            Candidate {
                name: site.name_any(),
                location: found.map(|(name, _)| name.clone()).or(is_pinned.then(String::new)),
                obstacle: site.obstacle(),
                providers: site.status.as_ref().map(|status| status.providers.clone()).unwrap_or_default(),
                room: room_at(site, ledger),
                domain: scope.spread_over.as_ref().and_then(|label| site.labels().get(label).cloned()),
                peers: ledger.used(&Account::Peers(owner.clone(), site.name_any())).get(CLUSTERS),
            }
        };
        let sites = self.sites.select(|site| !is_pinned || site.is_local());
        let sites = Vec::from_iter(sites.iter().map(|site| candidate(site)));
        let request = Request {
            load: grant.load(),
            providers: cluster.spec.providers.as_deref().unwrap_or_default(),
            location: scope.locations.first().map_or("", |(name, _)| name),
            spread_over: scope.spread_over.as_deref(),
            earlier,
        };
        let (best, rejected_sites) = schedule(&request, &sites);
        let site = best.map(|best| best.name.clone()).ok_or_else(|| {
            let reasons = rejected_sites.iter().take(MOST_NAMED).map(|one| format!("; {} {}", one.name, one.reason));
            Finding::no("NoSite", format!("no Site can take it{}", String::from_iter(reasons)))
        });
        let location = best.and_then(|best| best.location.clone()).filter(|_| !is_pinned);
        (Decision { placement: scope.placement.clone(), location, rejected_sites }, site)
    }

    fn scope(&self, cluster: &Cluster, owner: &Path) -> Result<Scope, Finding> {
        let namespace = cluster.namespace().unwrap_or_default();
        let (path, placement) = self.placement_for(owner, &namespace).ok_or_else(|| {
            let message = format!("no Placement of workspace {owner}, or above it, selects namespace {namespace}");
            Finding::no("NoPlacement", message)
        })?;
        let name = format!("{path}/{}", placement.name_any());
        let Matches { chosen, others, .. } = self
            .matches(&path, &placement)
            .map_err(|fault| Finding::no(&fault.reason, format!("Placement {name}: {}", fault.message)))?;
        let locations = [chosen].into_iter().chain(others).filter_map(|one| Some((one.name_any(), one.sites().ok()?)));
        Ok(Scope {
            placement: Some(name),
            locations: locations.collect(),
            spread_over: placement.spec.spread_over.clone(),
        })
    }
}

pub(super) fn room_at(site: &Site, ledger: &Ledger) -> Room {
    let mut used = ledger.used(&Account::Site(site.name_any()));
    site.status.iter().for_each(|status| used.add(&status.reserved_by_others));
    Room { most: site.capacity(), used }
}
