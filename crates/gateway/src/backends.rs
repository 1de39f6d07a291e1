//! Where connections go, and how many each backend has.

use std::collections::{BTreeMap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use parking_lot::Mutex;
use slipway_host::Endpoint;

use crate::{Doorbell, Health, ProxyHeader, Visit};

/// Clients beyond these keep to one backend only while no backend is added.
const MOST_REMEMBERED: usize = 16_384;
const FORGETTING_PERIOD: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub struct Targets {
    pub endpoints: Vec<Endpoint>,
    /// The clients that are served. Empty: all.
    pub allowed_sources: Vec<IpNet>,
    /// For how long after its last connection a client's address keeps to one backend.
    pub affinity: Option<Duration>,
    pub health: Option<Arc<Health>>,
    /// What each TCP connection to a backend starts with.
    pub proxy_header: Option<ProxyHeader>,
    pub doorbell: Option<Arc<dyn Doorbell>>,
}

/// The changing targets of a [`crate::Forwarder`].
#[derive(Default)]
pub struct Backends {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    targets: Targets,
    open: BTreeMap<IpAddr, usize>,
    turn: usize,
    /// Each client's backend, and until when.
    remembered: HashMap<IpAddr, (SocketAddr, Instant)>,
    last_forgetting: Option<Instant>,
}

/// One connection or flow to a backend, which is counted for as long as this lives.
pub(crate) struct Lease {
    backends: Arc<Backends>,
    pub endpoint: Endpoint,
    pub proxy_header: Option<ProxyHeader>,
    _visit: Option<Visit>,
}

impl Backends {
    pub fn new(targets: Targets) -> Arc<Self> {
        let backends = Arc::new(Self::default());
        backends.set(targets);
        backends
    }

    /// A backend that is left out gets no new connections, and keeps those that it has.
    pub fn set(&self, targets: Targets) {
        let mut state = self.state.lock();
        if targets.affinity.is_none() {
            state.remembered = HashMap::new();
        }
        state.targets = targets;
    }

    /// Whether a backend may get new connections, or still has a connection or a UDP flow.
    pub fn is_in_use(&self, backend: IpAddr) -> bool {
        let state = self.state.lock();
        state.open.contains_key(&backend) || state.targets.endpoints.iter().any(|one| one.address.ip() == backend)
    }

    /// The best backend for a client, apart from those that it has `tried`.
    pub(crate) fn lease(self: &Arc<Self>, client: IpAddr, tried: &[SocketAddr]) -> Option<Lease> {
        let state = &mut *self.state.lock();
        if !state.targets.admits(client) {
            return None;
        }
        let health = state.targets.health.clone();
        let is_new = |backend: SocketAddr| !tried.contains(&backend);
        let is_healthy = |backend: SocketAddr| health.as_ref().is_none_or(|health| health.passes(backend.ip()));
        let endpoint = match state.choose(client, |backend| is_new(backend) && is_healthy(backend)) {
            None if health.is_some_and(|health| !health.is_required) => state.choose(client, is_new),
            chosen => chosen,
        }?;
        *state.open.entry(endpoint.address.ip()).or_default() += 1;
        let _visit = state.targets.doorbell.clone().map(Visit::begin);
        Some(Lease { backends: self.clone(), endpoint, proxy_header: state.targets.proxy_header, _visit })
    }

    /// For a client that has found no backend: where to ring, if that may bring one.
    pub(crate) fn doorbell(&self, client: IpAddr) -> Option<Arc<dyn Doorbell>> {
        let state = self.state.lock();
        state.targets.doorbell.clone().filter(|doorbell| state.targets.admits(client) && doorbell.is_worth_waiting())
    }

    /// Tells whether a client may go on using a backend, by the targets as they are now.
    pub(crate) fn judge(&self) -> impl Fn(IpAddr, SocketAddr) -> bool + use<> {
        let targets = self.state.lock().targets.clone();
        let mut usable = Vec::from_iter(targets.endpoints.iter().map(|endpoint| endpoint.address));
        if let Some(health) = &targets.health
            && (health.is_required || usable.iter().any(|backend| health.passes(backend.ip())))
        {
            usable.retain(|backend| health.passes(backend.ip()));
        }
        usable.sort();
        move |client, backend| targets.admits(client) && usable.binary_search(&backend).is_ok()
    }
}

impl Targets {
    fn admits(&self, client: IpAddr) -> bool {
        self.allowed_sources.is_empty() || self.allowed_sources.iter().any(|range| range.contains(&client))
    }
}

impl State {
    fn choose(&mut self, client: IpAddr, is_usable: impl Fn(SocketAddr) -> bool) -> Option<Endpoint> {
        let endpoints = &self.targets.endpoints;
        let Some(affinity) = self.targets.affinity else {
            let mut in_turn = (0..endpoints.len()).map(|step| (self.turn + step) % endpoints.len());
            let place = in_turn.find(|place| is_usable(endpoints[*place].address))?;
            self.turn = place + 1;
            return Some(endpoints[place].clone());
        };
        let now = Instant::now();
        let last = self.remembered.get(&client).filter(|(_, until)| *until > now).map(|(backend, _)| *backend);
        let usable = endpoints.iter().filter(|endpoint| is_usable(endpoint.address));
        // Rendezvous hashing, so that a client gets the same node on every port, and after a restart.
        let rank = |endpoint: &&Endpoint| {
            let mut hasher = DefaultHasher::new();
            (client, endpoint.address.ip()).hash(&mut hasher);
            hasher.finish()
        };
        let kept = usable.clone().find(|endpoint| Some(endpoint.address) == last);
        let chosen = kept.or_else(|| usable.min_by_key(rank))?.clone();
        if self.last_forgetting.is_none_or(|then| now - then > FORGETTING_PERIOD) {
            self.remembered.retain(|_, (_, until)| *until > now);
            self.last_forgetting = Some(now);
        }
        if self.remembered.len() < MOST_REMEMBERED || self.remembered.contains_key(&client) {
            self.remembered.insert(client, (chosen.address, now + affinity));
        }
        Some(chosen)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (open, backend) = (&mut self.backends.state.lock().open, self.endpoint.address.ip());
        match open.get_mut(&backend) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(open.remove(&backend)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn targets(count: u8, affinity: Duration) -> Targets {
        let endpoints = (0..count).map(|last| Endpoint::on_host(([192, 0, 2, last], 80).into())).collect();
        Targets { endpoints, affinity: Some(affinity), ..Targets::default() }
    }

    fn choices(backends: &Arc<Backends>) -> Vec<SocketAddr> {
        (0..200).map(|last| backends.lease([10, 0, 0, last].into(), &[]).unwrap().endpoint.address).collect()
    }

    #[test]
    fn affinity_outlasts_new_backends_until_its_time_is_up() {
        for (affinity, stays) in [(Duration::from_secs(3600), true), (Duration::ZERO, false)] {
            let backends = Backends::new(targets(3, affinity));
            let before = choices(&backends);
            assert_eq!(std::collections::BTreeSet::from_iter(&before).len(), 3);
            backends.set(targets(6, affinity));
            assert_eq!(choices(&backends) == before, stays);
        }
    }

    #[test]
    fn only_the_clients_of_a_backend_that_leaves_move() {
        let backends = Backends::new(targets(3, Duration::from_secs(3600)));
        let (before, leaving) = (choices(&backends), SocketAddr::from(([192, 0, 2, 2], 80)));
        backends.set(targets(2, Duration::from_secs(3600)));
        for (old, new) in before.into_iter().zip(choices(&backends)) {
            assert_eq!(old == new, old != leaving);
        }
    }
}
