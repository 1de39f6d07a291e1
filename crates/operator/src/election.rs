//! Leader election by a Lease, in the way of client-go, so that either can take over from the other.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{Key, describe, status_code};

pub struct Election {
    pub client: Client,
    pub lease: Key,
    pub identity: String,
    pub lease_duration: Duration,
    /// A leader that has not renewed for this long stops. It must be less than the lease's duration.
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

impl Election {
    /// Waits for the lease, and then runs `work` for as long as it is held.
    pub async fn lead(&self, work: impl Future<Output = ()>) -> Result<()> {
        let (mut seen, mut complaint) = (None, None);
        let won = loop {
            let began = Instant::now();
            match timeout(self.renew_deadline, self.claim(&mut seen)).await {
                Ok(Ok(true)) => break began,
                Ok(Err(error)) if status_code(&error) != Some(409) => {
                    let fault = describe(&error);
                    if complaint.replace(fault.clone()).as_ref() != Some(&fault) {
                        tracing::warn!("cannot take Lease {}: {fault}", self.lease);
                    }
                }
                _ => {}
            }
            sleep(self.retry_period).await;
        };
        tracing::info!(lease = %self.lease, identity = self.identity, "leading");
        tokio::select! {
            () = work => Ok(()),
            Err(lost) = self.renew(won) => Err(lost),
        }
    }

    /// Who the server says has the lease.
    pub async fn holder(&self) -> Result<Option<String>> {
        let lease = self.api().get_opt(&self.lease.name).await?;
        Ok(lease.and_then(|lease| lease.spec?.holder_identity).filter(|holder| !holder.is_empty()))
    }

    /// Lets the next take over at once. The work must have been dropped.
    pub async fn resign(&self) -> Result<()> {
        let Some(mut lease) = self.api().get_opt(&self.lease.name).await? else { return Ok(()) };
        let spec = lease.spec.get_or_insert_default();
        if spec.holder_identity.take().as_ref() == Some(&self.identity) {
            self.api().replace(&self.lease.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }

    async fn renew(&self, mut renewed: Instant) -> Result<Infallible> {
        loop {
            let attempt = async {
                sleep(self.retry_period).await;
                (Instant::now(), self.claim(&mut None).await)
            };
            match timeout_at(renewed + self.renew_deadline, attempt).await {
                Ok((began, Ok(true))) => renewed = began,
                Ok((_, Ok(false))) => bail!("another has taken Lease {}", self.lease),
                Ok((_, Err(error))) => tracing::warn!("cannot renew Lease {}: {}", self.lease, describe(&error)),
                Err(_) => bail!("Lease {} could not be renewed within {:?}", self.lease, self.renew_deadline),
            }
        }
    }

    /// `seen` is since when the lease has been as it is. Others' clocks are not believed.
    async fn claim(&self, seen: &mut Option<(LeaseSpec, Instant)>) -> Result<bool> {
        let (api, name, now) = (self.api(), &self.lease.name, Some(MicroTime(Timestamp::now())));
        let found = api.get_opt(name).await?;
        let mut spec = found.as_ref().and_then(|lease| lease.spec.clone()).unwrap_or_default();
        let holder = spec.holder_identity.clone().unwrap_or_default();
        if holder != self.identity {
            seen.take_if(|(earlier, _)| *earlier != spec);
            let (_, since) = seen.get_or_insert_with(|| (spec.clone(), Instant::now()));
            let seconds = spec.lease_duration_seconds.unwrap_or_default().unsigned_abs();
            if !holder.is_empty() && since.elapsed() < Duration::from_secs(seconds.into()) {
                return Ok(false);
            }
            (spec.holder_identity, spec.acquire_time) = (Some(self.identity.clone()), now.clone());
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        (spec.renew_time, spec.lease_duration_seconds) = (now, Some(self.lease_duration.as_secs_f64().ceil() as i32));
        let (spec, options) = (Some(spec), &PostParams::default());
        match found {
            Some(lease) => api.replace(name, options, &Lease { spec, ..lease }).await?,
            None => {
                let metadata = ObjectMeta { name: Some(name.clone()), ..ObjectMeta::default() };
                api.create(options, &Lease { metadata, spec }).await?
            }
        };
        Ok(true)
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.lease.namespace)
    }
}
