//! The Service controller: a load balancer for each Service of type LoadBalancer that names no class.

mod request;
mod source;

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_operator::{Cache, Next, Pass, describe, status_code};
use slipway_provider::{Balancer, Ingress, Scope};

use self::request::{balancer_for, balancer_name};
use self::source::{Source, Sources};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const SYNC_FAILED: &str = "SyncLoadBalancerFailed";
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// How soon a change that someone made behind Slipway's back is undone. It is also the longest wait after a failure.
const RECHECK: Duration = Duration::from_secs(300);

pub struct Services {
    scope: Arc<Scope>,
    services: Cache<Service>,
    /// By balancer name.
    attempts: HashMap<String, Attempt>,
}

/// What a source was last asked for, and how that went.
struct Attempt {
    provider: Option<String>,
    balancer: Balancer,
    /// Where it answers, or the number of failures in a row.
    outcome: Result<Ingress, u32>,
    /// Whether only its nodes have changed since it last succeeded.
    is_update: bool,
    due: Instant,
}

#[async_trait]
impl Pass for Services {
    async fn pass(&mut self) -> Result<Next> {
        let scope = self.scope.clone();
        self.services.fresh().await?;
        scope.tenant.nodes().fresh().await?;
        scope.management.fresh().await?;
        let (sources, all) = (Sources::of(&scope)?, self.services.list());
        let (wanted, others): (Vec<_>, Vec<_>) = all.iter().partition(|service| is_ours(service));

        // First, so that a Service that replaces another can have its address.
        let (undeleted, mut outcome) = match self.delete_unwanted(&sources, &all).await {
            Ok(undeleted) => (Some(undeleted), Ok(())),
            Err(error) => (None, Err(error)),
        };
        for service in others.into_iter().filter(|service| has_no_class(service) && has_finalizer(service)) {
            if undeleted.as_ref().is_some_and(|undeleted| !undeleted.contains(&balancer_name(service))) {
                outcome = self.let_go(service).await.and(outcome);
            }
        }
        let names = BTreeSet::from_iter(wanted.iter().map(|service| balancer_name(service)));
        self.attempts.retain(|name, _| names.contains(name));
        for service in wanted {
            outcome = self.keep(&sources, service).await.and(outcome);
        }
        let waits = self.attempts.values().map(|attempt| attempt.due.saturating_duration_since(Instant::now()));
        let deletions = undeleted.into_iter().flatten().map(|_| FIRST_RETRY);
        outcome.map(|()| waits.chain(deletions).min().map_or(Next::OnChange, Next::After))
    }
}

impl Services {
    pub fn new(scope: Arc<Scope>) -> Self {
        Self { services: scope.tenant.services(), scope, attempts: HashMap::new() }
    }

    /// Deletes the balancers whose Service has gone, or now answers from another source. Returns those that resist.
    async fn delete_unwanted(&self, sources: &Sources<'_>, all: &[Arc<Service>]) -> Result<BTreeSet<String>> {
        let by_name: HashMap<String, &Service> = all.iter().map(|one| (balancer_name(one), &**one)).collect();
        let (events, mut undeleted) = (&self.scope.tenant.events, BTreeSet::new());
        for source in &sources.all {
            for name in source.balancers.names(&self.scope.id).await? {
                let service = by_name.get(&name).copied();
                let has_moved = |last: &Attempt| last.outcome.is_ok() && last.provider.as_deref() != source.provider;
                if service.is_some_and(is_ours) && !self.attempts.get(&name).is_some_and(has_moved) {
                    continue;
                }
                service
                    .inspect(|service| events.notice(*service, "DeletingLoadBalancer", "deleting the load balancer"));
                if let Err(error) = source.balancers.delete(&self.scope.id, &name).await {
                    let note = format!("cannot delete the load balancer: {}", describe(&error));
                    match service {
                        Some(service) => events.warning(service, SYNC_FAILED, &note),
                        None => tracing::warn!(cluster = %self.scope.key, name, "{note}"),
                    }
                    undeleted.insert(name);
                }
            }
        }
        Ok(undeleted)
    }

    /// What is wrong with the Service or its source is an event. Only an API server's failure is an error.
    async fn keep(&mut self, sources: &Sources<'_>, service: &Service) -> Result<()> {
        let (scope, name) = (self.scope.clone(), balancer_name(service));
        let events = &scope.tenant.events;
        let Some(source) = sources.for_service(service) else {
            self.attempts.remove(&name);
            events.warning(
                service,
                SYNC_FAILED,
                "this cluster can use no Provider of real nodes; see `slipway describe`",
            );
            return Ok(());
        };
        let asked = balancer_for(&scope.key, service)
            .inspect_err(|error| events.warning(service, SYNC_FAILED, &describe(error)));
        // After a bad edit, the balancer stays as it was, and still follows the nodes.
        let Some(asked) = asked.ok().or_else(|| Some(self.attempts.get(&name)?.balancer.clone())) else {
            return Ok(());
        };
        let balancer = Balancer { backends: sources.backends(source), ..asked };
        // Before the balancer exists, so that a crash cannot leak it.
        let service = &self.services.add_finalizer(service, FINALIZER).await?;
        if self.is_due(source, &balancer) {
            self.ensure(source, service, balancer).await?;
        }
        match self.attempts.get(&name).map(|attempt| &attempt.outcome) {
            Some(Ok(ingress)) => self.publish(service, ingress).await,
            _ if source.provider.is_none() => self.withdraw_lost_addresses(service, &name).await,
            _ => Ok(()),
        }
    }

    fn is_due(&self, source: Source, balancer: &Balancer) -> bool {
        let Some(last) = self.attempts.get(&balancer.name) else { return true };
        let is_pool_ahead = || match &last.outcome {
            Ok(ingress) => {
                *ingress
                    != Ingress::Addresses(self.scope.management.pooled.addresses_of(&self.scope.id, &balancer.name))
            }
            // Asking costs nothing, and this pass may be for an address that has been freed.
            Err(_) => true,
        };
        (last.provider.as_deref(), &last.balancer) != (source.provider, balancer)
            || last.due <= Instant::now()
            || (source.provider.is_none() && is_pool_ahead())
    }

    async fn ensure(&mut self, source: Source<'_>, service: &Service, balancer: Balancer) -> Result<()> {
        let (events, last) = (&self.scope.tenant.events, self.attempts.get(&balancer.name));
        let is_same = |last: &&Attempt| {
            last.provider.as_deref() == source.provider
                && last.balancer == Balancer { backends: last.balancer.backends.clone(), ..balancer.clone() }
        };
        let same = last.filter(is_same);
        // A restart finds nothing to tell of a balancer that is already published.
        let is_new = same.is_none() && (last.is_some() || ingress_of(service).is_none());
        let failures = same.and_then(|last| last.outcome.as_ref().err().copied()).unwrap_or(0);
        let is_update =
            same.is_some_and(
                |last| {
                    if failures > 0 { last.is_update } else { last.balancer.backends != balancer.backends }
                },
            );
        if is_new {
            events.normal(service, "EnsuringLoadBalancer", "setting up the load balancer");
        }
        if balancer.backends.is_empty() && (is_new || is_update) {
            events.warning(service, "UnAvailableLoadBalancer", "the cluster has no nodes for it yet");
        }
        let (outcome, wait) = match source.balancers.ensure(&self.scope.id, &balancer).await {
            Ok(ingress) => {
                if is_update {
                    events.normal(
                        service,
                        "UpdatedLoadBalancer",
                        &format!("it now uses {} node(s)", balancer.backends.len()),
                    );
                } else if is_new || failures > 0 {
                    events.normal(service, "EnsuredLoadBalancer", &format!("it answers at {ingress}"));
                }
                (Ok(ingress), RECHECK)
            }
            // Someone has changed a pool at the same moment.
            Err(error) if status_code(&error) == Some(409) => return Err(error),
            Err(error) => {
                events.warning(
                    service,
                    if is_update { "UpdateLoadBalancerFailed" } else { SYNC_FAILED },
                    &describe(&error),
                );
                (Err(failures + 1), if source.provider.is_some() { backoff(failures) } else { FIRST_RETRY })
            }
        };
        let (provider, due) = (source.provider.map(str::to_owned), Instant::now() + wait);
        self.attempts.insert(balancer.name.clone(), Attempt { provider, balancer, outcome, is_update, due });
        Ok(())
    }

    async fn publish(&self, service: &Service, ingress: &Ingress) -> Result<()> {
        let entries = match ingress {
            // The gateway ends connections, so kube-proxy must not take the address over inside the cluster.
            Ingress::Addresses(all) => all.iter().map(|address| json!({"ip": address, "ipMode": "Proxy"})).collect(),
            Ingress::Name(name) => vec![json!({"hostname": name})],
        };
        let entries = (!entries.is_empty()).then(|| json!(entries));
        if ingress_of(service) != entries {
            self.services.patch_status(service, json!({"loadBalancer": {"ingress": entries}})).await?;
        }
        Ok(())
    }

    /// An address that is no longer this Service's may become another's.
    async fn withdraw_lost_addresses(&self, service: &Service, name: &str) -> Result<()> {
        let published = ingress_of(service).unwrap_or_default();
        let is_published =
            |address: &IpAddr| published.as_array().into_iter().flatten().any(|entry| entry["ip"] == json!(address));
        let own = self.scope.management.pooled.addresses_of(&self.scope.id, name);
        self.publish(service, &Ingress::Addresses(own.into_iter().filter(is_published).collect())).await
    }

    /// For a Service whose balancer has just been deleted.
    async fn let_go(&self, service: &Service) -> Result<()> {
        if ingress_of(service).is_some() {
            let emptied = self.services.patch_status(service, json!({"loadBalancer": {"ingress": null}})).await?;
            self.services.remove_finalizer(&emptied, FINALIZER).await?;
        } else {
            self.services.remove_finalizer(service, FINALIZER).await?;
        }
        self.scope.tenant.events.normal(service, "DeletedLoadBalancer", "deleted the load balancer");
        Ok(())
    }
}

fn backoff(earlier_failures: u32) -> Duration {
    FIRST_RETRY.saturating_mul(2u32.saturating_pow(earlier_failures)).min(RECHECK)
}

fn has_finalizer(service: &Service) -> bool {
    service.finalizers().iter().any(|held| held == FINALIZER)
}

fn is_ours(service: &Service) -> bool {
    let is_balanced = service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
    is_balanced && has_no_class(service) && service.metadata.deletion_timestamp.is_none()
}

fn has_no_class(service: &Service) -> bool {
    service.spec.as_ref().is_none_or(|spec| spec.load_balancer_class.is_none())
}

fn ingress_of(service: &Service) -> Option<Value> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
    (!ingress.is_empty()).then(|| json!(ingress))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_wait_doubles_from_five_seconds_to_five_minutes() {
        assert_eq!([0, 1, 5, 6, 99].map(|failures| super::backoff(failures).as_secs()), [5, 10, 160, 300, 300]);
    }
}
