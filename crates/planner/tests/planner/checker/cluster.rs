//! Nodes with their pods, and kube-scheduler's filters for one more pod.

use std::collections::BTreeMap;

use slipway_planner::{Demand, Labels, NodeState, PodTerm, Problem, Shape, Spread, Topology};

use super::matching::{clash, meets_a_term, picks, repels};

/// A filter that turns a pod away.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Closed,
    Selector,
    Volume,
    Taint,
    Resources,
    HostPort,
    AntiAffinity,
    Affinity,
    Spread,
}

#[derive(Clone)]
pub struct Cluster<'a> {
    pub problem: &'a Problem,
    pub hosts: Vec<Host<'a>>,
}

#[derive(Clone)]
pub struct Host<'a> {
    pub shape: &'a Shape,
    pub labels: Labels,
    pub state: NodeState,
    /// The group of each pod.
    pub pods: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Domain<'a> {
    Node(usize),
    Value(&'a str),
}

impl<'a> Cluster<'a> {
    pub fn without(problem: &'a Problem, removed: &[usize]) -> Self {
        let mut cluster = Self { problem, hosts: Vec::new() };
        for (index, node) in problem.nodes.iter().enumerate() {
            let state = if removed.contains(&index) { NodeState::Gone } else { node.state };
            let pods = node.pods.iter().filter(|_| state != NodeState::Gone);
            let pods = pods.flat_map(|(group, count)| vec![*group; *count]).collect();
            cluster.hosts.push(Host { shape: &node.shape, labels: node.shape.labels.to_map(), state, pods });
        }
        cluster
    }

    /// Adds a node with its daemons, and returns its index.
    pub fn launch(&mut self, shape: &'a Shape) -> usize {
        let labels = shape.labels.to_map();
        let runs = |pod: &Demand| {
            meets_a_term(&labels, &pod.node_terms) && !shape.taints.iter().any(|taint| repels(taint, pod))
        };
        let pods = self.problem.daemons.iter().copied().filter(|daemon| runs(self.demand(*daemon))).collect();
        self.hosts.push(Host { shape, labels, state: NodeState::Open, pods });
        self.hosts.len() - 1
    }

    pub fn demand(&self, group: usize) -> &'a Demand {
        &self.problem.groups[group].demand
    }

    /// Negative on a node that is overcommitted.
    pub fn free(&self, node: usize, resource: &str) -> i64 {
        let host = &self.hosts[node];
        let used: i64 = host.pods.iter().filter_map(|group| self.demand(*group).requests.get(resource)).sum();
        host.shape.allocatable.get(resource).unwrap_or(&0) - used
    }

    pub fn is_overcommitted(&self, node: usize) -> bool {
        let mut requested = self.hosts[node].pods.iter().flat_map(|group| self.demand(*group).requests.keys());
        requested.any(|resource| self.free(node, resource) < 0)
    }

    pub fn domain(&self, node: usize, topology: &Topology) -> Option<Domain<'_>> {
        match topology {
            Topology::Node => Some(Domain::Node(node)),
            Topology::Label(key) => self.hosts[node].labels.get(key).map(|value| Domain::Value(value)),
        }
    }

    pub fn are_together(&self, a: usize, b: usize, topology: &Topology) -> bool {
        self.domain(a, topology).is_some_and(|domain| Some(domain) == self.domain(b, topology))
    }

    /// Each pod's group and node.
    pub fn pods(&self) -> impl Iterator<Item = (usize, usize)> {
        self.hosts.iter().enumerate().flat_map(|(node, host)| host.pods.iter().map(move |group| (*group, node)))
    }

    pub fn filter(&self, group: usize, node: usize) -> Result<(), Filter> {
        self.filter_in_any_order(group, node)?;
        self.filter_by_order(group, node)
    }

    /// The filters that a set of pods passes in every order, or in none.
    pub fn filter_in_any_order(&self, group: usize, node: usize) -> Result<(), Filter> {
        let pod = self.demand(group);
        self.filter_by_node(group, node)?;
        let mut taken = self.hosts[node].pods.iter().flat_map(|other| &self.demand(*other).host_ports);
        require(!taken.any(|port| pod.host_ports.iter().any(|own| clash(own, port))), Filter::HostPort)?;
        let is_at_odds = |(other, home): (usize, usize)| {
            let shuns = |one: &Demand, another: &Demand| {
                let mut terms = one.anti_affinity.iter();
                terms.any(|term| self.are_together(node, home, &term.topology) && self.picks(term, another))
            };
            shuns(pod, self.demand(other)) || shuns(self.demand(other), pod)
        };
        require(!self.pods().any(is_at_odds), Filter::AntiAffinity)
    }

    /// The filters that do not ask who the other pods are.
    pub fn filter_by_node(&self, group: usize, node: usize) -> Result<(), Filter> {
        let (pod, host) = (self.demand(group), &self.hosts[node]);
        require(host.state == NodeState::Open, Filter::Closed)?;
        require(meets_a_term(&host.labels, &pod.node_terms), Filter::Selector)?;
        require(pod.volume_terms.iter().all(|terms| meets_a_term(&host.labels, terms)), Filter::Volume)?;
        require(!host.shape.taints.iter().any(|taint| repels(taint, pod)), Filter::Taint)?;
        let mut requests = pod.requests.iter().filter(|(_, wanted)| **wanted > 0);
        require(requests.all(|(resource, wanted)| *wanted <= self.free(node, resource)), Filter::Resources)
    }

    pub fn filter_by_order(&self, group: usize, node: usize) -> Result<(), Filter> {
        let pod = self.demand(group);
        require(self.has_company(pod, node), Filter::Affinity)?;
        require(self.keeps_spreads(pod, node, self), Filter::Spread)
    }

    /// The emptiest domains are taken from `filled`, which has the same nodes.
    pub fn keeps_spreads(&self, pod: &Demand, node: usize, filled: &Self) -> bool {
        pod.spread.iter().all(|spread| {
            let Some(own) = self.domain(node, &spread.term.topology) else { return false };
            let counts = filled.counts(pod, spread);
            let least = counts.values().min().filter(|_| counts.len() >= spread.min_domains as usize).unwrap_or(&0);
            let with_it = self.counts(pod, spread).get(&own).unwrap_or(&0) + usize::from(self.picks(&spread.term, pod));
            with_it <= least + spread.max_skew as usize
        })
    }

    pub fn picks(&self, term: &PodTerm, pod: &Demand) -> bool {
        picks(self.problem, &term.pods, pod)
    }

    pub fn is_company_for(&self, seeker: &Demand, other: &Demand) -> bool {
        !seeker.affinity.is_empty() && seeker.affinity.iter().all(|term| self.picks(term, other))
    }

    /// Whether it may go anywhere, as the first of pods that want to be with their like.
    pub fn is_first_of_its_kind(&self, pod: &Demand) -> bool {
        let is_counted = |home: usize| pod.affinity.iter().any(|term| self.domain(home, &term.topology).is_some());
        self.is_company_for(pod, pod) && !self.homes_of_company(pod).any(is_counted)
    }

    fn homes_of_company(&self, pod: &Demand) -> impl Iterator<Item = usize> {
        self.pods().filter(|(other, _)| self.is_company_for(pod, self.demand(*other))).map(|(_, home)| home)
    }

    fn has_company(&self, pod: &Demand, node: usize) -> bool {
        let is_met =
            |term: &PodTerm| self.homes_of_company(pod).any(|home| self.are_together(node, home, &term.topology));
        pod.affinity.iter().all(|term| self.domain(node, &term.topology).is_some())
            && (pod.affinity.iter().all(is_met) || self.is_first_of_its_kind(pod))
    }

    fn counts(&self, pod: &Demand, spread: &Spread) -> BTreeMap<Domain<'_>, usize> {
        let mut counts = BTreeMap::<Domain, usize>::new();
        for (index, host) in self.hosts.iter().enumerate() {
            let is_eligible = host.state != NodeState::Gone
                && pod.spread.iter().all(|any| self.domain(index, &any.term.topology).is_some())
                && (!spread.honours_node_terms || meets_a_term(&host.labels, &pod.node_terms))
                && !(spread.honours_taints && host.shape.taints.iter().any(|taint| repels(taint, pod)));
            if let Some(domain) = self.domain(index, &spread.term.topology).filter(|_| is_eligible) {
                let counted = host.pods.iter().filter(|other| self.picks(&spread.term, self.demand(**other)));
                *counts.entry(domain).or_default() += counted.count();
            }
        }
        counts
    }
}

fn require(holds: bool, filter: Filter) -> Result<(), Filter> {
    if holds { Ok(()) } else { Err(filter) }
}
