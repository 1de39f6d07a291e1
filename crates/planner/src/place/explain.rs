//! Why a pod fits nowhere.

use super::bundle::without_need;
use super::{Item, Run};
use crate::model::{Mask, Need, Site, Touch, UNBOUNDED, fits};
use crate::{Demand, Requirement, Taint, Topology};

#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// There is nothing to buy at all.
    NoShapes,
    /// No shape has labels that meet these requirements together.
    Labels(Vec<Requirement>),
    /// No shape that the pod accepts is where one of its volumes is.
    Volume(Vec<Requirement>),
    /// Every shape with the right labels has a taint that the pod does not tolerate, such as this one.
    Taint(Taint),
    /// No shape that admits the pod has a label by which it is spread, or kept near others.
    NoTopology(Topology),
    /// The pod asks for more than any shape that admits it has left after daemons.
    TooBig {
        resource: String,
        wanted: i64,
        largest: i64,
    },
    /// Each request could be met, but not all on one shape.
    NoShapeFits,
    /// Wherever it fits, a daemon has its host port, or one of the two keeps the other away.
    DaemonInTheWay,
    /// Too few shapes could hold it to satisfy their pool's `minValues`.
    MinValues,
    /// A shape would fit, but buying it would exceed this limit.
    Limit {
        limit: usize,
        resource: String,
    },
    /// Limits leave room for the pod or for the add-ons, but not for both.
    NoRoomForAddons,
    /// There is no room for it near the pods that it needs.
    Affinity(Topology),
    AntiAffinity(Topology),
    /// The emptiest domain has no room for it, and the others are as far ahead as they may be.
    Spread(Topology),
    /// It fits, but not together with the pods that are placed in the same plan.
    AfterOthers,
}

impl Reason {
    /// Whether it would hold whatever other pods there were.
    pub fn is_about_the_pod_alone(&self) -> bool {
        use Reason::*;
        !matches!(self, Limit { .. } | NoRoomForAddons | Affinity(_) | AntiAffinity(_) | Spread(_) | AfterOthers)
    }
}

impl<'a> Run<'a, '_> {
    pub(super) fn explain(&mut self, group: usize) -> Reason {
        let item = self.item(group, usize::MAX, 1);
        if !self.has_home(&without_need(&item, |_| true)) {
            return self.misfit(group, &item);
        }
        let is_first = |touch: &&Touch| touch.need == Need::CompanyUnlessFirst && self.state.totals[touch.counter] == 0;
        let founded: Vec<usize> = item.by_node.iter().filter(is_first).map(|touch| touch.counter).collect();
        let mut item = without_need(&item, |counter| founded.contains(&counter));
        while let Some(settled) = self.beside_daemon(&item) {
            item = settled;
        }
        let mut course = self.course(&item, true);
        course.routes.iter_mut().for_each(|route| self.find_room(&item, route));
        let least = self.least_counts(&item, &course);
        let routes = course.routes.iter().filter(|route| self.leads_anywhere(route));
        let broken: Option<Vec<_>> = routes.map(|route| self.broken(&item, &least, route.site)).collect();
        let lonely = || item.by_node.iter().find(|touch| touch.need != Need::None);
        let Some(touch) = broken.and_then(|broken| broken.first().copied().or_else(lonely)) else {
            return Reason::AfterOthers;
        };
        let topology = self.model.counters.topology(touch.counter).clone();
        if touch.need != Need::None {
            Reason::Affinity(topology)
        } else if touch.skew != UNBOUNDED && touch.cap == UNBOUNDED {
            Reason::Spread(topology)
        } else {
            Reason::AntiAffinity(topology)
        }
    }

    /// Names the first thing that rules out every shape.
    fn misfit(&mut self, group: usize, item: &Item) -> Reason {
        let admitting = match self.admitting(&self.model.problem.groups[group].demand) {
            Ok(admitting) => admitting,
            Err(reason) => return reason,
        };
        let model = &*self.model;
        for (resource, wanted) in &model.problem.groups[group].demand.requests {
            let index = model.resources.iter().position(|name| name == resource);
            let rooms = model.sites.shapes_in(admitting).filter_map(|site| Some(model.room(site)[index?]));
            let largest = rooms.fold(0.0, f64::max) as i64;
            if *wanted > largest {
                return Reason::TooBig { resource: resource.clone(), wanted: *wanted, largest };
            }
        }
        let mut sites: Vec<Site> = model.sites.shapes_in(admitting).collect();
        let beside_daemons =
            |site: Site| [&item.by_node, &item.by_domain].iter().all(|all| model.furnishing(site).room(all) > 0);
        let tests: [(&dyn Fn(Site) -> bool, Reason); 3] = [
            (&|site| fits(&item.size, model.room(site)), Reason::NoShapeFits),
            (&beside_daemons, Reason::DaemonInTheWay),
            (&|site| model.sites.contains(item.mask, site), Reason::MinValues),
        ];
        for (passes, reason) in tests {
            sites.retain(|site| passes(*site));
            if sites.is_empty() {
                return reason;
            }
        }
        model.exceeded(sites[0], &self.state.left).map_or(Reason::AfterOthers, |gauge| {
            let (limit, resource) = model.gauges[gauge];
            Reason::Limit { limit, resource: resource.to_owned() }
        })
    }

    /// The sites whose labels and taints allow the pod, if there is a shape among them.
    fn admitting(&mut self, demand: &'a Demand) -> Result<Mask, Reason> {
        let sites = &mut self.model.sites;
        let mut mask = sites.narrow(Mask::ALL, Mask::ALL).ok_or(Reason::NoShapes)?;
        for (index, terms) in [&demand.node_terms].into_iter().chain(&demand.volume_terms).enumerate() {
            let meeting = sites.meeting_any(terms);
            let Some(narrowed) = sites.narrow(mask, meeting) else {
                let term = terms.first().map_or(&[][..], Vec::as_slice);
                let impossible = term.chunks(1).find(|one| {
                    let meeting = sites.meeting(one);
                    sites.narrow(mask, meeting).is_none()
                });
                let blamed = impossible.unwrap_or(term).to_vec();
                return Err(if index == 0 { Reason::Labels(blamed) } else { Reason::Volume(blamed) });
            };
            mask = narrowed;
        }
        let tolerated = sites.tolerated(&demand.tolerations, false);
        mask = sites.narrow(mask, tolerated).ok_or_else(|| {
            let mut taints = sites.shapes_in(mask).flat_map(|site| sites.shape(site).taints.iter());
            let taint = taints.find(|taint| !taint.is_preference() && !taint.is_tolerated_by(&demand.tolerations));
            taint.cloned().map_or(Reason::NoShapes, Reason::Taint)
        })?;
        for term in demand.affinity.iter().chain(demand.spread.iter().map(|spread| &spread.term)) {
            if let Topology::Label(key) = &term.topology {
                let having = sites.having(key);
                mask = sites.narrow(mask, having).ok_or_else(|| Reason::NoTopology(term.topology.clone()))?;
            }
        }
        Ok(mask)
    }
}
