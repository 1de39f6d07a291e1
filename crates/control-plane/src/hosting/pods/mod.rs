//! Control planes as Deployments in the management cluster, under the names that Kamaji gives its objects.

mod deployment;
mod exposure;
mod gates;
mod objects;
mod replicas;

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::{Hosted, NAME_LABEL, TenantControlPlaneStatus, minor_of};
use slipway_operator::{Cache, Key, Queue, Subscription};
use slipway_programs::Release;
use tokio::sync::OnceCell;

use self::exposure::{AGENT_PORT, Addresses};
pub use self::gates::{GatewayPods, tend_gates};
use self::objects::{Objects, Wanted, status_of};
use self::replicas::Replicas;
use super::{Address, Disturbed, Hosting, Place, Progress, obstacle};
use crate::description::{Component, Description};
use crate::secrets::owner;

/// Those whose flags and kinds are known to suit.
const MINORS: RangeInclusive<u32> = 30..=36;
const GATEWAY_API: &str = "gateway.networking.k8s.io";
const RECHECK: Duration = Duration::from_secs(15);
const WAKES_AT_ONCE: usize = 8;

pub struct Pods {
    client: Client,
    kine_image: String,
    gateway: Option<GatewayPods>,
    services: Objects,
    deployments: Objects,
    ingresses: Objects,
    /// Watched from when the first is wanted, since most clusters lack the kind.
    routes: OnceCell<Objects>,
    replicas: Replicas,
}

impl Pods {
    pub fn new(client: &Client, kine_image: String, gateway: Option<GatewayPods>) -> Self {
        Self {
            client: client.clone(),
            kine_image,
            gateway,
            services: Objects::watch(client, "", "v1", "Service"),
            deployments: Objects::watch(client, "apps", "v1", "Deployment"),
            ingresses: Objects::watch(client, "networking.k8s.io", "v1", "Ingress"),
            routes: OnceCell::new(),
            replicas: Replicas::watch(client),
        }
    }

    async fn routes(&self) -> Result<&Objects> {
        let watch = async || {
            for version in ["v1", "v1alpha3", "v1alpha2"] {
                match self.client.list_api_group_resources(&format!("{GATEWAY_API}/{version}")).await {
                    Ok(served) if served.resources.iter().any(|one| one.kind == "TLSRoute") => {
                        return Ok(Objects::watch(&self.client, GATEWAY_API, version, "TLSRoute"));
                    }
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    other => drop(other?),
                }
            }
            Err(obstacle("NoGatewayAPI", "spec.controlPlane.gateway needs the Gateway API's kind TLSRoute", RECHECK))
        };
        self.routes.get_or_try_init(watch).await
    }

    async fn publish(
        &self,
        plane: &TenantControlPlane,
        host: &str,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<()> {
        let (key, spec, seen) = (Key::of(plane), &plane.spec, &mut status.kubernetes_resources);
        let (name, port) = (&key.name, spec.network_profile.port);
        seen.ingress = match &spec.control_plane.ingress {
            Some(ingress) => {
                let (metadata, spec) = (&ingress.additional_metadata, exposure::ingress(name, ingress, host, port));
                let wanted = Wanted { name: name.clone(), component: "ingress", metadata, spec };
                Some(status_of(&*self.ingresses.keep(plane, wanted).await?))
            }
            None => self.ingresses.prune(&key, &[]).await.map(|()| None)?,
        };
        let Some(gateway) = &spec.control_plane.gateway else {
            if seen.gateway.is_some() {
                self.routes().await?.prune(&key, &[]).await?;
            }
            seen.gateway = None;
            return Ok(());
        };
        let (routes, metadata, mut kept) = (self.routes().await?, &gateway.additional_metadata, vec![name.clone()]);
        let route = exposure::route(name, gateway, port, None);
        let wanted = Wanted { name: name.clone(), component: "gateway_routes", metadata, spec: route };
        seen.gateway = Some(status_of(&*routes.keep(plane, wanted).await?));
        if let Some(tunnels) = &spec.addons.konnectivity {
            let spec = exposure::route(name, gateway, tunnels.server.port, Some(AGENT_PORT));
            let name = format!("{name}-konnectivity");
            kept.push(name.clone());
            routes.keep(plane, Wanted { name, component: "konnectivity_gateway_routes", metadata, spec }).await?;
        }
        routes.prune(&key, &kept).await
    }
}

#[async_trait]
impl Hosting for Pods {
    fn hosted(&self) -> Hosted {
        Hosted::AsPods
    }

    fn follow(&self, queue: &Queue) -> Vec<Subscription> {
        let of_objects =
            [&self.services, &self.deployments, &self.ingresses].map(|kind| queue.follow(&kind.cache, owner));
        of_objects.into_iter().chain([queue.follow(&self.replicas.0, owner)]).collect()
    }

    /// A bare minor stands for its pinned patch, or else for its first.
    fn resolve(&self, wanted: &str) -> Result<String> {
        let number = wanted.strip_prefix('v').unwrap_or(wanted);
        let is_tag = number.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
        match (Release::find(wanted), number.matches('.').count()) {
            _ if !is_tag || !minor_of(wanted).is_some_and(|minor| MINORS.contains(&minor)) => {
                bail!(
                    "Kubernetes version {wanted:?} is not one that Slipway runs; use 1.{} to 1.{}",
                    MINORS.start(),
                    MINORS.end()
                )
            }
            (Ok(pinned), _) => Ok(pinned.version.to_owned()),
            (_, 1) => Ok(format!("v{number}.0")),
            _ => Ok(format!("v{number}")),
        }
    }

    async fn place(
        &self,
        plane: &TenantControlPlane,
        _: &Cache<TenantControlPlane>,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<Place> {
        let (key, port) = (Key::of(plane), plane.spec.network_profile.port);
        let (metadata, mut spec) =
            (&plane.spec.control_plane.service.additional_metadata, exposure::service(&key.name, &plane.spec));
        self.gateway.iter().filter(|_| plane.is_dormant()).for_each(|gateway| gateway.divert(&mut spec));
        let service =
            self.services.keep(plane, Wanted { name: key.name.clone(), component: "service", metadata, spec }).await?;
        status.kubernetes_resources.service.insert(status_of(&service)).0["port"] = json!(port);
        let Addresses { own, advertised, public, for_agents } =
            exposure::addresses(&plane.spec, &service.data).map_err(|lack| obstacle("NoAddress", lack, RECHECK))?;
        status.control_plane_endpoint = Some(own.to_string());
        self.publish(plane, &public.host, status).await?;

        self.replicas.0.fresh().await?;
        let inside = format!("{}.{}.svc", key.name, key.namespace);
        let names = [key.name.clone(), format!("{inside}.cluster.local"), inside.clone()];
        let (replicas, own_key) = (self.replicas.clone(), key.clone());
        Ok(Place {
            unwatched: Some(Arc::new(move || replicas.dial_each(&own_key, port))),
            cluster_name: key.name.clone(),
            listen: (Ipv4Addr::UNSPECIFIED, port).into(),
            dial: self.replicas.dial(key, port),
            hosts: names.into_iter().chain([own.host, advertised.host.clone(), public.host.clone()]).collect(),
            for_users: public.clone(),
            for_nodes: public,
            advertised: Some(advertised),
            for_neighbours: Some(Address { host: inside, port }),
            for_agents,
            site: None,
        })
    }

    async fn run(
        &self,
        plane: &TenantControlPlane,
        description: &Description,
        _: &[Component],
        _: Disturbed,
    ) -> Result<()> {
        let metadata = &description.spec.control_plane.deployment.additional_metadata;
        let spec = deployment::spec(plane, description, &self.kine_image);
        self.deployments
            .keep(plane, Wanted { name: plane.name_any(), component: "deployment", metadata, spec })
            .await
            .map(drop)
    }

    fn wakes_at_once(&self) -> usize {
        WAKES_AT_ONCE
    }

    fn progress(&self, key: &Key, description: &Description, status: &mut TenantControlPlaneStatus) -> Progress {
        let Some(deployment) = self.deployments.cache.get(key) else { return Progress::default() };
        let own = &mut status.kubernetes_resources.deployment.insert(status_of(&deployment)).0;
        // The scale subresource needs both.
        own["selector"] = json!(format!("{NAME_LABEL}={}", key.name));
        own["replicas"] = json!(own["replicas"].as_u64().unwrap_or(0));
        let has_all = |count: &&str| own[*count].as_u64().unwrap_or(0) == u64::from(description.replicas());
        let mut conditions = own["conditions"].as_array().into_iter().flatten();
        let refusal = conditions.find(|one| one["type"] == "ReplicaFailure").and_then(|one| one["message"].as_str());
        Progress {
            is_started: !self.replicas.addresses(key).is_empty(),
            is_serving: self.replicas.is_any_ready(key),
            is_rolled_out: own["observedGeneration"].as_i64() == deployment.metadata.generation
                && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(has_all),
            failure: refusal.map(str::to_owned).or_else(|| self.replicas.failure(key)),
        }
    }

    async fn remove(&self, key: &Key, _: &str) -> Result<()> {
        for kind in [&self.deployments, &self.services, &self.ingresses].into_iter().chain(self.routes.get()) {
            kind.prune(key, &[]).await?;
        }
        Ok(())
    }
}

/// A null in an apply would be taken for a value.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
