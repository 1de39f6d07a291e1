//! Provider `local`: each node is a real kubelet, containerd and runc in namespaces and a cgroup of their own.
//!
//! This keeps nodes apart; it is no security boundary. A privileged pod is root on the host.

mod containerd;
mod cri;
mod images;
mod machines;
mod node;
mod seed;
mod shapes;
mod site;
mod volumes;

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use ipnet::Ipv4Net;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::condition::Finding;
use slipway_api::duration::Span;
use slipway_api::karpenter::{Budget, ConsolidationPolicy, Disruption, NodeClassRef, NodePoolSpec};
use slipway_api::names::check_label;
use slipway_api::provider::{LocalNodeClassSpec, ProviderSpec};
use slipway_api::quantity::Resources;
use slipway_host::{Capacity, Host, Network, PLANES, files};
use slipway_programs::{Programs, Release};
use slipway_provider::{Balancers, Instance, Join, Offering, Provider, Route, Routes, Volumes};
use slipway_registry::{LoadedImage, Name, Settings};

use crate::machines::Machines;
use crate::site::Site;
use crate::volumes::Directories;

pub use crate::node::{NEEDED_PROGRAMS, node_mounts, sysctl_covers};
pub use crate::shapes::offerings;

pub const NAME: &str = "local";

pub struct Local {
    host: Arc<Host>,
    programs: Programs,
    capacity: Capacity,
    node_class: CustomResourceDefinition,
    machines: Machines,
    site: Site,
    volumes: Directories,
}

impl Local {
    pub fn new(host: Arc<Host>, programs: Programs) -> Result<Self> {
        Ok(Self {
            capacity: Capacity::measure(&host.state_dir)?,
            node_class: slipway_api::local_node_class_crd(),
            machines: Machines::open(host.clone(), programs.clone())?,
            site: Site::new(host.clone(), programs.clone()),
            volumes: Directories::in_state_dir(&host.state_dir),
            host,
            programs,
        })
    }

    /// Does now what would otherwise delay the first node.
    pub async fn warm_up(&self) -> Result<()> {
        if self.availability().holds {
            self.machines.seeds.ensure(Release::newest()).await?;
        }
        Ok(())
    }

    /// Keeps an archive's images for a cluster's future nodes, and puts them on those that it has. It returns the
    /// images and the names of those nodes.
    pub async fn load_images(
        &self,
        cluster_id: &str,
        archive: impl Read + Send + 'static,
        name: Option<Name>,
    ) -> Result<(Vec<LoadedImage>, Vec<String>)> {
        ensure!(
            check_label(cluster_id).is_ok() && self.host.state_dir.join(PLANES).join(cluster_id).is_dir(),
            "the cluster is not running on this machine"
        );
        let loaded = self.machines.images.loaded(cluster_id);
        let images = tokio::task::spawn_blocking(move || loaded.load(archive, name.as_ref())).await??;
        Ok((images, self.machines.deliver_images(cluster_id).await?))
    }
}

#[async_trait]
impl Provider for Local {
    fn name(&self) -> &str {
        NAME
    }

    fn node_classes(&self) -> &[CustomResourceDefinition] {
        std::slice::from_ref(&self.node_class)
    }

    fn is_on_host(&self) -> bool {
        true
    }

    fn default_spec(&self) -> ProviderSpec {
        let mut pool = NodePoolSpec::default();
        let (group, kind) = (self.node_class.spec.group.clone(), self.node_class.spec.names.kind.clone());
        pool.template.spec.node_class_ref = NodeClassRef { group, kind, name: "default".to_owned(), for_pool: None };
        pool.template.spec.expire_after = Span::never();
        pool.disruption = Disruption {
            consolidation_policy: ConsolidationPolicy::WhenEmpty,
            consolidate_after: Span::seconds(30),
            budgets: vec![Budget { nodes: "100%".to_owned(), ..Budget::default() }],
        };
        ProviderSpec { default_node_pool: Some(pool), default_node_class: Some(json!({})), ..ProviderSpec::default() }
    }

    fn configure(&self, spec: &ProviderSpec, docker_config: Result<Option<Vec<u8>>>) -> Result<()> {
        let settings = docker_config.and_then(|config| Settings::new(spec.images.clone(), config.as_deref()));
        let settings = settings.map_err(|error| format!("Provider {NAME} cannot pull images: spec.images: {error:#}"));
        self.machines.images.cache.configure(settings.clone());
        settings.map(drop).map_err(anyhow::Error::msg)
    }

    fn availability(&self) -> Finding {
        if let Err(cause) = self.host.isolation() {
            return Finding::no("NotPrivileged", format!("there are no local nodes, because {cause}"));
        }
        let missing = NEEDED_PROGRAMS.iter().find_map(|program| self.programs.path(program, Release::newest()).err());
        match missing {
            Some(cause) => Finding::no("ProgramMissing", format!("there are no local nodes, because {cause}")),
            None => Finding::yes("Available"),
        }
    }

    fn limits(&self) -> Resources {
        shapes::limits(self.capacity)
    }

    fn offerings(&self, node_class: Option<&Value>) -> Result<Arc<[Offering]>> {
        Ok(shapes::offerings(self.capacity, &class_of(node_class)?).into())
    }

    async fn launch(&self, machine: &Machine, join: Option<&Join>) -> Result<Instance> {
        self.machines.launch(machine, join.context("local nodes join only hosted clusters")?).await
    }

    async fn instance(&self, machine: &Machine) -> Result<Option<Instance>> {
        self.machines.instance(&machine.name_any())
    }

    async fn terminate(&self, machine: &Machine) -> Result<()> {
        self.machines.terminate(&machine.name_any()).await
    }

    async fn terminate_stray(&self, name: &str) -> Result<()> {
        self.machines.terminate(name).await
    }

    async fn machines(&self) -> Result<Vec<String>> {
        self.machines.names()
    }

    async fn connect(&self, cluster_id: &str, ranges: &[Ipv4Net]) -> Result<Finding> {
        self.site.connect(cluster_id, ranges, &self.machines.images).await
    }

    async fn disconnect(&self, cluster_id: &str) -> Result<()> {
        self.site.disconnect(cluster_id).await
    }

    async fn release(&self, cluster_id: &str) -> Result<()> {
        self.site.disconnect(cluster_id).await
    }

    async fn erase(&self, cluster_id: &str) -> Result<()> {
        // An administrator can write any id, and an empty one would name every cluster's data.
        if check_label(cluster_id).is_ok() {
            self.machines.images.erase(cluster_id).await?;
            files::remove_tree(&self.volumes.of_cluster(cluster_id)).await?;
        }
        Ok(())
    }

    fn routes(&self) -> Option<&dyn Routes> {
        Some(self)
    }

    fn balancers(&self) -> Option<&dyn Balancers> {
        None
    }

    fn volumes(&self) -> Option<&dyn Volumes> {
        Some(&self.volumes)
    }
}

#[async_trait]
impl Routes for Local {
    async fn list(&self, cluster_id: &str) -> Result<Vec<Route>> {
        let routes = network_of(&self.host, cluster_id)?.routes().await?;
        Ok(routes.into_iter().map(|(range, via)| Route { range, via }).collect())
    }

    async fn create(&self, cluster_id: &str, route: Route) -> Result<()> {
        network_of(&self.host, cluster_id)?.add_route(route.range, route.via).await
    }

    async fn delete(&self, cluster_id: &str, route: Route) -> Result<()> {
        network_of(&self.host, cluster_id)?.remove_route(route.range, route.via).await
    }
}

fn class_of(spec: Option<&Value>) -> Result<LocalNodeClassSpec> {
    let parsed = spec.map(|spec| serde_json::from_value(spec.clone())).transpose();
    Ok(parsed.context("the LocalNodeClass cannot be read")?.unwrap_or_default())
}

/// Local nodes join the network in which their control plane runs.
fn network_of(host: &Host, cluster_id: &str) -> Result<Network> {
    Network::open(&host.network_dir(cluster_id))?.context("the cluster's control plane has no network on this machine")
}
