//! Finds the pods that the scheduler cannot tell apart, whatever their workloads, so that they are planned as one group.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use slipway_planner::{Demand, Group, Labels, Preference, Role};

use crate::inventory::Inventory;
use crate::inventory::pod::{Family, PodRecord};

/// The labels of a pod that some selector looks at.
type Telling<'a> = Vec<(&'a str, &'a str)>;

/// A [`Family`] and a [`Demand`] are each kept only once, so their addresses stand for them.
#[derive(Default)]
pub struct Groups<'a> {
    pub all: Vec<Group>,
    selected_keys: HashSet<String>,
    by_family: HashMap<(*const Family, Role), usize>,
    by_demand: HashMap<(*const Demand, Telling<'a>, Role), usize>,
    with_volumes: HashMap<(Demand, Telling<'a>, Role), usize>,
}

impl<'a> Groups<'a> {
    pub fn new<'d>(inventory: &'d Inventory, daemons: impl Iterator<Item = &'d Demand>) -> Self {
        let mut seen = HashSet::new();
        let demands = inventory.pods.iter().map(|pod| &pod.family.demand);
        let demands = demands.filter(|demand| seen.insert(Arc::as_ptr(demand))).map(|demand| &**demand);
        let keys: HashSet<&String> = demands.chain(daemons).flat_map(selected_keys).collect();
        Self { selected_keys: keys.into_iter().cloned().collect(), ..Self::default() }
    }

    /// Leaves out what its volumes ask for.
    pub fn of(&mut self, pod: &'a PodRecord, role: Role) -> usize {
        let family = &pod.family;
        *self.by_family.entry((Arc::as_ptr(family), role)).or_insert_with(|| {
            let key = (Arc::as_ptr(&family.demand), telling(family, &self.selected_keys), role);
            *self.by_demand.entry(key).or_insert_with_key(|(_, labels, _)| {
                let demand = if labels.is_empty() { family.demand.clone() } else { labelled(&family.demand, labels) };
                push(&mut self.all, demand, role)
            })
        })
    }

    /// `demand` is its family's, with what its volumes ask for.
    pub fn with_volumes(&mut self, pod: &'a PodRecord, demand: Demand, role: Role) -> usize {
        let entry = self.with_volumes.entry((demand, telling(&pod.family, &self.selected_keys), role));
        *entry.or_insert_with_key(|(demand, labels, _)| push(&mut self.all, labelled(demand, labels), role))
    }

    pub fn add_daemon(&mut self, demand: Arc<Demand>) -> usize {
        push(&mut self.all, demand, Role::Fixture)
    }
}

fn push(groups: &mut Vec<Group>, demand: Arc<Demand>, role: Role) -> usize {
    groups.push(Group { demand, role, pending: 0 });
    groups.len() - 1
}

fn telling<'a>(family: &'a Family, keys: &HashSet<String>) -> Telling<'a> {
    family.labels.iter().filter(|(key, _)| keys.contains(*key)).collect()
}

fn labelled(demand: &Demand, labels: &Telling) -> Arc<Demand> {
    let labels: Labels = labels.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    Arc::new(Demand { labels, ..demand.clone() })
}

fn selected_keys(demand: &Demand) -> impl Iterator<Item = &String> {
    let preferred = demand.preferences.iter().filter_map(|preference| match preference {
        Preference::Affinity(term) | Preference::AntiAffinity(term) => Some(term),
        Preference::Spread(spread) => Some(&spread.term),
        Preference::Node(_) => None,
    });
    let spread = demand.spread.iter().map(|spread| &spread.term);
    let terms = demand.affinity.iter().chain(&demand.anti_affinity).chain(spread).chain(preferred);
    terms.flat_map(|term| &term.pods.labels).map(|requirement| &requirement.key)
}
