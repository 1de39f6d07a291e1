//! Takes the copies of one item to nodes that have room, or to the domains in which nodes are to be bought for them.

use std::cmp::Reverse;
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Item, Run};
use crate::NodeState;
use crate::model::{Mask, Model, Need, Site, Touch, UNBOUNDED, fits};

/// Splits masks so that all sites of a part are in the same domains.
#[derive(Default)]
pub struct Cells<'a>(FxHashMap<(Mask, Ways<'a>), Parts>);

/// Each label to split by, with the sites that count.
type Ways<'a> = Vec<(&'a str, Mask)>;
/// Each with one of its sites.
type Parts = Rc<[(Mask, Site)]>;

impl<'a> Cells<'a> {
    fn split(&mut self, model: &mut Model<'a>, mask: Mask, touches: &[Touch]) -> Parts {
        let divisions = touches.iter().filter_map(|touch| model.counters.divisions[touch.counter].as_ref());
        let mut ways: Vec<_> = divisions.map(|division| (division.key, division.eligible)).collect();
        ways.sort_unstable();
        ways.dedup();
        let split = || {
            let mut parts = IndexMap::<Vec<(Option<usize>, bool)>, Vec<Site>, FxBuildHasher>::default();
            for site in model.sites.members(mask) {
                let place =
                    |touch: &Touch| (model.domain_of(touch.counter, site), model.is_counted(touch.counter, site));
                parts.entry(touches.iter().map(place).collect()).or_default().push(site);
            }
            parts.into_values().map(|sites| (model.sites.collect(sites.iter().copied()), sites[0])).collect()
        };
        self.0.entry((mask, ways)).or_insert_with(split).clone()
    }
}

pub struct Course {
    pub routes: Vec<Route>,
    /// For each of the item's domain counters that some pod spreads over, the domains that the scheduler will see.
    fields: Vec<Field>,
}

pub struct Route {
    mask: Mask,
    pub site: Site,
    /// The weight and price of the first choice among the shapes there that hold the item.
    offer: Option<(i32, f64)>,
    /// No node before this one has room.
    next_bin: usize,
    to_buy: usize,
}

#[derive(Default)]
struct Field {
    domains: Vec<usize>,
    /// Domains that have no node, and that must stay so, or their count of none would hold the others back.
    absent: Vec<usize>,
}

impl Run<'_, '_> {
    /// Places as many as the rules allow, and takes them off the item's count. Returns those that need new nodes.
    pub(super) fn assign(&mut self, item: &mut Item, may_buy: bool) -> Vec<Item> {
        if item.founds.iter().any(|counter| self.state.totals[*counter] > 0) {
            return Vec::new();
        }
        let mut course = self.course(item, may_buy);
        while item.count > 0 {
            course.routes.iter_mut().for_each(|route| self.find_room(item, route));
            let Some(chosen) = self.choose(item, &course) else { break };
            let (bin, site) = (course.routes[chosen].next_bin, course.routes[chosen].site);
            let most = if item.by_domain.is_empty() { item.count } else { 1 };
            let count = self
                .state
                .bins
                .get(bin)
                .map_or(most, |bin| self.within_min_values(bin, item, bin.room(item).min(most)));
            self.enter(item, &mut course, site, count);
            if bin < self.state.bins.len() {
                self.state.put(bin, item, count);
            } else {
                course.routes[chosen].to_buy += count;
            }
            item.count -= count;
        }
        let bought = course.routes.iter().filter(|route| route.to_buy > 0);
        bought.map(|route| Item { mask: route.mask, count: route.to_buy, ..item.clone() }).collect()
    }

    pub(super) fn course(&mut self, item: &Item, may_buy: bool) -> Course {
        self.work += self.state.bins.len() + 50;
        let cells = self.cells.split(self.model, item.mask, &item.by_domain);
        let route = |(mask, site): &(Mask, Site)| {
            let offer = if may_buy && !item.needs_company_on_node() { self.offer(item, *mask) } else { None };
            Route { mask: *mask, site: *site, offer, next_bin: 0, to_buy: 0 }
        };
        let routes: Vec<Route> = cells.iter().map(route).collect();
        Course { fields: item.by_domain.iter().map(|touch| self.field(touch, &routes)).collect(), routes }
    }

    /// A domain in which nothing can be bought for the item does not count until it has a node.
    fn field(&mut self, touch: &Touch, routes: &[Route]) -> Field {
        let (counter, model) = (touch.counter, &*self.model);
        let Some(division) = model.counters.divisions[counter].as_ref().filter(|_| self.watched[&counter] != UNBOUNDED)
        else {
            return Field::default();
        };
        let all = division.offset..division.offset + division.column.values.len();
        let is_there =
            |domain: usize| self.state.domains[domain].count > 0 || self.assumed.contains(&(counter, domain));
        let mut is_seen: Vec<bool> = all.clone().map(is_there).collect();
        // A node that this plan removes is still there while its pods are moved.
        let is_gone = |node: usize| model.problem.nodes.get(node).is_some_and(|node| node.state == NodeState::Gone);
        let nodes = self.state.bins.iter().enumerate().filter(|(node, _)| !is_gone(*node)).map(|(_, bin)| bin.site);
        let offers = routes.iter().filter(|route| route.offer.is_some()).map(|route| route.site);
        for domain in nodes.chain(offers).filter_map(|site| division.domain_of(&model.sites, site)) {
            is_seen[domain - division.offset] = true;
        }
        let (domains, absent) = all.partition(|domain| is_seen[domain - division.offset]);
        Field { domains, absent }
    }

    pub(super) fn offer(&self, item: &Item, mask: Mask) -> Option<(i32, f64)> {
        let (model, mut best) = (&*self.model, None::<(i32, f64)>);
        for site in model.sites.shapes_in(mask).take_while(|_| self.may_buy) {
            let shape = model.sites.shape(site);
            if fits(&item.size, model.room(site))
                && best.is_none_or(|(weight, _)| shape.weight > weight)
                && model.furnishing(site).room(&item.by_node) > 0
                && model.exceeded(site, &self.state.left).is_none()
            {
                best = Some((shape.weight, shape.price));
                if Some(&shape.weight) == model.weights.first() {
                    break;
                }
            }
        }
        best
    }

    /// Whether any node or shape could hold one, whatever its domain.
    pub(super) fn has_home(&self, item: &Item) -> bool {
        self.offer(item, item.mask).is_some() || self.first_with_room(item, item.mask, 0) < self.state.bins.len()
    }

    fn first_with_room(&self, item: &Item, mask: Mask, from: usize) -> usize {
        let mut bins = self.state.bins[from..].iter();
        let found = bins.position(|bin| {
            self.model.sites.contains(mask, bin.site) && bin.room(item) > 0 && self.within_min_values(bin, item, 1) > 0
        });
        found.map_or(self.state.bins.len(), |skipped| from + skipped)
    }

    pub(super) fn find_room(&self, item: &Item, route: &mut Route) {
        route.next_bin = self.first_with_room(item, route.mask, route.next_bin);
    }

    pub(super) fn leads_anywhere(&self, route: &Route) -> bool {
        route.offer.is_some() || route.next_bin < self.state.bins.len()
    }

    /// Of the routes that its rules allow, the one that keeps other pods' spreads, needs no new node, and is cheapest.
    fn choose(&self, item: &Item, course: &Course) -> Option<usize> {
        let least = self.least_counts(item, course);
        let rank = |route: &Route| {
            let (mut upsets, mut crowd) = (0, 0);
            for (touch, least) in item.by_domain.iter().zip(&least).filter(|(touch, _)| touch.adds > 0) {
                let skew = self.watched[&touch.counter];
                if let Some(domain) = self.model.domain_of(touch.counter, route.site).filter(|_| skew != UNBOUNDED) {
                    let lead = (self.state.domains[domain].count + touch.adds).saturating_sub(*least);
                    (upsets, crowd) = (upsets + u32::from(lead > skew), crowd + lead);
                }
            }
            let purchase = route.offer.filter(|_| route.next_bin == self.state.bins.len());
            (upsets, purchase.map(|(weight, price)| (Reverse(weight), price.to_bits())), crowd)
        };
        let is_open = |route: &Route| self.leads_anywhere(route) && self.broken(item, &least, route.site).is_none();
        (0..course.routes.len())
            .filter(|index| is_open(&course.routes[*index]))
            .min_by_key(|index| rank(&course.routes[*index]))
    }

    /// For each of the item's domain counters, the count of the emptiest domain.
    pub(super) fn least_counts(&self, item: &Item, course: &Course) -> Vec<u32> {
        let least = |(touch, field): (&Touch, &Field)| {
            let counts = field.domains.iter().map(|domain| self.state.domains[*domain].count);
            counts.min().filter(|_| field.domains.len() >= touch.min_domains as usize).unwrap_or(0)
        };
        item.by_domain.iter().zip(&course.fields).map(least).collect()
    }

    /// A rule that keeps the item out of a site's domains.
    pub(super) fn broken<'i>(&self, item: &'i Item, least: &[u32], site: Site) -> Option<&'i Touch> {
        let is_broken = |(touch, least): &(&Touch, &u32)| {
            let Some(index) = self.model.domain_of(touch.counter, site) else { return false };
            let domain = self.state.domains[index];
            let is_lonely = match touch.need {
                Need::None => false,
                Need::CompanyUnlessFirst => domain.count == 0 && self.state.totals[touch.counter] > 0,
                Need::Company => domain.count == 0,
            };
            is_lonely
                || domain.count + touch.adds > touch.cap.min(touch.skew.saturating_add(**least))
                || (touch.adds > 0 && domain.guards > 0)
                || self.daemons_to_come.get(&index).is_some_and(|daemons| !daemons.admits(touch.adds, touch.cap))
        };
        item.by_domain.iter().zip(least).find(is_broken).map(|(touch, _)| touch)
    }

    /// Counts copies of the item in the domains of a site, and in the totals.
    pub(super) fn enter(&mut self, item: &Item, course: &mut Course, site: Site, copies: usize) {
        self.state.count(self.model, &item.by_node, site, copies as i32);
        self.state.count(self.model, &item.by_domain, site, copies as i32);
        for (touch, field) in item.by_domain.iter().zip(&mut course.fields) {
            if self
                .model
                .domain_of(touch.counter, site)
                .is_some_and(|domain| self.state.domains[domain].count > touch.skew)
            {
                self.absent.extend(field.absent.drain(..).map(|domain| (touch.counter, domain)));
            }
        }
    }
}
