//! Compiles a group's demand into masks and touches.

use super::counters::{Counted, Counters, Need, Touch, UNBOUNDED, selects};
use super::sites::{Mask, Sites};
use crate::{Demand, PodTerm, Preference, Problem, Spread, Topology};

pub struct Rules {
    pub size: Vec<f64>,
    /// The sites whose labels and taints allow it.
    pub mask: Mask,
    /// What it does to the pods that come after it, once it runs.
    pub presence: Vec<Touch>,
    /// What must hold only when it is scheduled.
    pub conditions: Vec<Touch>,
    /// In the order in which they are given up.
    pub wishes: Vec<Wish>,
}

pub struct Wish {
    pub mask: Mask,
    pub touch: Option<Touch>,
}

pub struct Compiler<'a, 'm> {
    pub problem: &'a Problem,
    pub sites: &'m mut Sites<'a>,
    pub counters: &'m mut Counters<'a>,
}

impl<'a> Compiler<'a, '_> {
    /// The sites whose labels and taints allow the pod.
    pub fn mask(&mut self, demand: &'a Demand) -> Mask {
        let mut mask = self.sites.tolerated(&demand.tolerations, false);
        for terms in demand.volume_terms.iter().chain([&demand.node_terms]) {
            let meeting = self.sites.meeting_any(terms);
            mask = self.sites.both(mask, meeting);
        }
        let labelled = self.having_keys(demand.affinity.iter().chain(demand.spread.iter().map(|spread| &spread.term)));
        self.sites.both(mask, labelled)
    }

    /// Leaves out what the pod adds to selectors' counters, which is known only once all have been compiled.
    pub fn compile(&mut self, demand: &'a Demand, size: Vec<f64>, mask: Mask) -> Rules {
        let mut presence = self.ports(demand);
        for term in &demand.anti_affinity {
            let touch = self.apart(demand, term);
            presence.push(Touch { lasting_cap: touch.cap, ..touch });
        }
        let mut conditions: Vec<Touch> =
            demand.affinity.iter().map(|term| self.near(demand, &demand.affinity, &term.topology)).collect();
        let spread_over = self.having_keys(demand.spread.iter().map(|spread| &spread.term));
        for spread in &demand.spread {
            let touch = self.spread(demand, spread, spread_over);
            conditions.push(Touch { lasting_cap: touch.cap, ..touch });
        }

        let mut wishes: Vec<Wish> = demand.preferences.iter().map(|one| self.wish(demand, one)).collect();
        let tolerated = self.sites.tolerated(&demand.tolerations, false);
        let welcome = self.sites.tolerated(&demand.tolerations, true);
        wishes.extend((welcome != tolerated).then_some(Wish { mask: welcome, touch: None }));
        Rules { size, mask, presence, conditions, wishes }
    }

    fn wish(&mut self, demand: &'a Demand, preference: &'a Preference) -> Wish {
        match preference {
            Preference::Node(term) => Wish { mask: self.sites.meeting(term), touch: None },
            Preference::AntiAffinity(term) => Wish { mask: Mask::ALL, touch: Some(self.apart(demand, term)) },
            Preference::Affinity(term) => {
                let touch = self.near(demand, std::slice::from_ref(term), &term.topology);
                Wish { mask: self.having_keys([term]), touch: Some(touch) }
            }
            Preference::Spread(spread) => {
                let mask = self.having_keys([&spread.term]);
                Wish { mask, touch: Some(self.spread(demand, spread, mask)) }
            }
        }
    }

    fn having_keys(&mut self, terms: impl IntoIterator<Item = &'a PodTerm>) -> Mask {
        terms.into_iter().fold(Mask::ALL, |mask, term| match &term.topology {
            Topology::Node => mask,
            Topology::Label(key) => {
                let having = self.sites.having(key);
                self.sites.both(mask, having)
            }
        })
    }

    /// A pod that listens on every address wants the port to itself. Others only want their own address.
    fn ports(&mut self, demand: &'a Demand) -> Vec<Touch> {
        let mut touches = Vec::new();
        for port in &demand.host_ports {
            let mut touch = |address: Option<&'a str>, cap: u32| {
                let counted = Counted::Port(&port.protocol, port.number, address);
                let counter = self.counters.number(self.sites, counted, &Topology::Node, Mask::ALL);
                touches.push(Touch { cap, lasting_cap: cap, ..Touch::on(counter) });
            };
            touch(None, UNBOUNDED);
            touch(port.address.as_deref(), 1);
        }
        Touch::merge(touches).into_iter().map(|touch| Touch { adds: 1, ..touch }).collect()
    }

    fn apart(&mut self, demand: &Demand, term: &'a PodTerm) -> Touch {
        let counter = self.counters.number(self.sites, Counted::Matching(vec![&term.pods]), &term.topology, Mask::ALL);
        Touch { cap: selects(&term.pods, demand, &self.problem.namespaces).into(), ..Touch::on(counter) }
    }

    fn near(&mut self, demand: &Demand, terms: &'a [PodTerm], topology: &'a Topology) -> Touch {
        let counted = Counted::Matching(terms.iter().map(|term| &term.pods).collect());
        let is_own_company = terms.iter().all(|term| selects(&term.pods, demand, &self.problem.namespaces));
        let need = if is_own_company { Need::CompanyUnlessFirst } else { Need::Company };
        // The scheduler does not see pods on nodes that have none of the keys, so another can still be the first.
        let having: Vec<Mask> = terms.iter().map(|term| self.having_keys([term])).collect();
        let seen = having.into_iter().reduce(|a, b| self.sites.either(a, b)).unwrap_or(Mask::ALL);
        Touch { need, ..Touch::on(self.counters.number(self.sites, counted, topology, seen)) }
    }

    fn spread(&mut self, demand: &'a Demand, spread: &'a Spread, mut eligible: Mask) -> Touch {
        if spread.honours_node_terms {
            let meeting = self.sites.meeting_any(&demand.node_terms);
            eligible = self.sites.both(eligible, meeting);
        }
        if spread.honours_taints {
            let tolerated = self.sites.tolerated(&demand.tolerations, false);
            eligible = self.sites.both(eligible, tolerated);
        }
        let PodTerm { topology, pods } = &spread.term;
        let touch = Touch::on(self.counters.number(self.sites, Counted::Matching(vec![pods]), topology, eligible));
        match topology {
            // An empty node can turn up at any time, so the emptiest always counts as having none.
            Topology::Node => Touch { cap: spread.max_skew, ..touch },
            Topology::Label(_) => Touch { skew: spread.max_skew, min_domains: spread.min_domains, ..touch },
        }
    }
}
