//! Control planes as supervised processes on this machine.
//!
//! As root, each has its own user id, cgroup, file system and network. Without root they are plain processes on
//! loopback.

mod ways;

use std::collections::HashMap;
use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use parking_lot::Mutex;
use slipway_api::TenantControlPlane;
use slipway_api::kamaji::{
    ByContainer, ControlPlane, Deployment, Hosted, Service, TenantControlPlaneSpec, TenantControlPlaneStatus,
};
use slipway_api::names::MANAGEMENT_ID;
use slipway_gateway::{Forwarder, Porter};
use slipway_host::{Command, Host, Limits, Mount, NetNamespace, PLANES, Spec, Unit, files};
use slipway_operator::{Cache, Key};
use slipway_programs::{Programs, Release, Silent, TRUSTED_AUTHORITIES};
use tokio::task::JoinHandle;

use self::ways::Ways;
pub(crate) use self::ways::place_at;
use super::jail::{FILES, Jail, sandboxed, user_of};
use super::{Disturbed, Hosting, Place, Progress, obstacle};
use crate::datastore::EmbeddedEtcd;
use crate::description::{Component, Description, Flags, Role, flags};
use crate::quota;
use crate::site::{egress, front};

/// For each of a tenant's programs, so that one that is made to grow dies before the host does.
const TENANT_LIMITS: Limits = Limits { cpus: 1, memory_bytes: 4 << 30 };
/// Beside the files: the directory with the datastore's socket, and one that has nothing.
const DATASTORE_LINK: &str = "datastore";
const EMPTY_DIR: &str = "empty";

pub struct Processes {
    host: Arc<Host>,
    programs: Programs,
    socket_dir: PathBuf,
    site_address: Option<Ipv4Addr>,
    /// Absent until there is a management API.
    porter: Option<Arc<Porter>>,
    ways: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Ways>>>>,
    downloads: tokio::sync::Mutex<HashMap<&'static str, JoinHandle<Result<()>>>>,
}

impl Processes {
    pub fn new(host: Arc<Host>, programs: Programs, etcd: &EmbeddedEtcd, site_address: Option<Ipv4Addr>) -> Self {
        let socket_dir = etcd.socket_dir();
        Self {
            host,
            programs,
            socket_dir,
            site_address,
            porter: None,
            ways: Mutex::default(),
            downloads: Default::default(),
        }
    }

    pub fn behind(self, porter: Arc<Porter>) -> Self {
        Self { porter: Some(porter), ..self }
    }

    fn porter(&self) -> Result<&Arc<Porter>> {
        self.porter.as_ref().context("there is no gateway")
    }

    fn ways(&self, id: &str) -> Arc<tokio::sync::Mutex<Ways>> {
        self.ways.lock().entry(id.to_owned()).or_default().clone()
    }

    /// Leaves nothing of it in the kernel.
    async fn stop(&self, id: &str) -> Result<()> {
        self.host.supervisor.stop_all_in(&self.dir(id)).await?;
        if let Ok(cgroup) = self.host.isolation() {
            cgroup.child(PLANES).child(id).remove().await?;
        }
        NetNamespace::remove(&self.host.network_dir(id))
    }

    pub(crate) fn host(&self) -> &Host {
        &self.host
    }

    pub(crate) fn dir(&self, id: &str) -> PathBuf {
        self.host.state_dir.join(PLANES).join(id)
    }

    pub(crate) fn unit(&self, id: &str, component: Component) -> Unit {
        Unit::new(&self.dir(id), component.program())
    }

    /// Why a component has just died, if it has.
    pub(crate) fn failure(&self, id: &str, component: Component) -> Option<String> {
        self.host.supervisor.failure(&self.unit(id, component))
    }

    pub(crate) async fn start(&self, plane: &Description, component: Component, disturbed: Disturbed) -> Result<()> {
        let (id, user, is_tenant) = (&plane.id, self.write_files(plane)?, plane.role != Role::Management);
        let command = Command {
            program: self.programs.path(component.program(), Release::find(&plane.version)?)?,
            args: plane.arguments(component, own_flags(plane, component)),
            ..Command::default()
        };
        let jail = Jail {
            name: &format!("{id}/{}", component.program()),
            home: &self.dir(id),
            dir: &self.dir(id).join(FILES),
            user,
            network: is_tenant.then(|| self.host.network_dir(id)),
            writable: false,
            limits: is_tenant.then_some(TENANT_LIMITS),
            mounts: self.mounts(plane),
        };
        let spec = Spec {
            inputs: plane.pki.digest() + plane.issuer_authority().map_or("", |(_, text)| text),
            ..sandboxed(&self.host, command, jail)
        };
        self.host.supervisor.ensure(&self.unit(id, component), spec, move || disturbed()).await
    }

    /// The datastore, and what it takes to call a webhook by its URL.
    fn mounts(&self, description: &Description) -> Vec<Mount> {
        let resolver = format!("nameserver {}\n", description.place.listen.ip());
        let mut mounts = vec![
            Mount::ReadOnly { from: self.socket_dir.clone(), at: "/run/datastore".into() },
            Mount::File { at: "/etc/resolv.conf".into(), content: resolver },
        ];
        let trusted = TRUSTED_AUTHORITIES.map(PathBuf::from).into_iter().find(|bundle| bundle.is_file());
        mounts.extend(trusted.map(|from| Mount::ReadOnly { from, at: TRUSTED_AUTHORITIES[0].into() }));
        mounts
    }

    /// Writes the files that the components read, and returns the user id that may read them.
    fn write_files(&self, description: &Description) -> Result<Option<u32>> {
        let dir = self.dir(&description.id).join(FILES);
        files::create_dir(&dir, 0o750)?;
        files::create_dir(&dir.join(EMPTY_DIR), 0o755)?;
        let user = user_of(&self.host, &dir)?;

        let link = dir.join(DATASTORE_LINK);
        let target = if user.is_some() { Path::new("/run/datastore") } else { &self.socket_dir };
        if link.read_link().ok().as_deref() != Some(target) {
            files::unless_absent(std::fs::remove_file(&link))?;
            symlink(target, &link)?;
        }
        let keys = description.pki.0.iter().map(|(name, text)| (name.as_str(), text.as_str()));
        // The path must be absolute, and differs within a jail.
        let lock = description.is_locked().then(|| quota::lock_files("/proc/self/cwd"));
        let lock = lock.iter().flatten().map(|(name, text)| (*name, text.as_str()));
        let egress = has_egress(description).then_some((egress::FILE, egress::CONFIGURATION));
        for (name, text) in keys.chain(lock).chain(egress).chain(description.issuer_authority()) {
            let path = dir.join(name);
            let readable = path.metadata().is_ok_and(|meta| user.is_none_or(|user| meta.gid() == user));
            if !readable || std::fs::read(&path)? != text.as_bytes() {
                files::write_derived(&path, text.as_bytes(), user)?;
            }
        }
        Ok(user)
    }
}

/// In the host's network it reaches kubelets by itself.
fn has_egress(description: &Description) -> bool {
    description.place.site.as_ref().is_some_and(|site| site.network.is_some())
}

fn own_flags(plane: &Description, component: Component) -> Flags {
    // There is only ever one, and after a crash it would wait for its own lease to expire.
    let alone = flags(&[("secure-port", "0"), ("leader-elect", "false")]);
    match component {
        Component::ApiServer => {
            let address = plane.place.listen.ip().to_string();
            let mut all = flags(&[
                ("bind-address", &address),
                ("advertise-address", &address),
                ("etcd-servers", &format!("unixs://{DATASTORE_LINK}/{}", plane.storage.main.endpoints.concat())),
            ]);
            // On the pinned etcd this estimate, new in 1.34, never succeeds and logs a line each time.
            let estimates = !plane.version.starts_with("v1.33.");
            all.extend(estimates.then(|| ("feature-gates", "SizeBasedListCostEstimate=false".to_owned())));
            all.extend(has_egress(plane).then(|| ("egress-selector-config-file", egress::FILE.to_owned())));
            all.extend(plane.issuer_authority().map(|(file, _)| ("oidc-ca-file", file.to_owned())));
            all.extend(plane.is_locked().then(|| ("authorization-config", quota::LOCK_FILE.to_owned())));
            all
        }
        Component::ControllerManager => {
            let own = flags(&[
                // On the pinned etcd every streaming list fails, and is then repeated as a plain one.
                ("feature-gates", "WatchListClient=false"),
                // It would run any program that it found there.
                ("flex-volume-plugin-dir", EMPTY_DIR),
            ]);
            [alone, own].concat()
        }
        Component::Scheduler => alone,
    }
}

#[async_trait]
impl Hosting for Processes {
    fn hosted(&self) -> Hosted {
        Hosted::AsProcesses
    }

    fn honour(&self, spec: &mut TenantControlPlaneSpec) {
        let ControlPlane { deployment, service, .. } = std::mem::take(&mut spec.control_plane);
        let extra_args = deployment.extra_args.map(|all| ByContainer { kine: None, ..all });
        *spec.control_plane.deployment =
            Deployment { replicas: deployment.replicas, extra_args, ..Deployment::default() };
        spec.control_plane.service = Service { service_type: service.service_type, ..Service::default() };
        let network = &mut spec.network_profile;
        (network.address, network.advertise_address, network.allow_address_as_external_ip) = (None, None, None);
        (network.load_balancer_class, network.load_balancer_source_ranges) = (None, Vec::new());
        (spec.addons.konnectivity, spec.data_store_overrides) = (None, Vec::new());
    }

    fn resolve(&self, wanted: &str) -> Result<String> {
        Ok(Release::find(wanted)?.version.to_owned())
    }

    async fn provide(&self, version: &str) -> Result<()> {
        let release = Release::find(version)?;
        if self.programs.offline || self.programs.missing(release).is_empty() {
            return Component::ALL.iter().try_for_each(|one| self.programs.path(one.program(), release).map(drop));
        }
        let (mut downloads, programs) = (self.downloads.lock().await, self.programs.clone());
        let download = downloads.remove(release.version);
        let download =
            download.unwrap_or_else(|| tokio::task::spawn_blocking(move || programs.fetch(release, &Silent)));
        if download.is_finished() {
            return download.await?;
        }
        downloads.insert(release.version, download);
        Err(obstacle("Downloading", format!("downloading Kubernetes {version}"), Duration::from_millis(500)))
    }

    async fn place(
        &self,
        plane: &TenantControlPlane,
        all: &Cache<TenantControlPlane>,
        status: &mut TenantControlPlaneStatus,
    ) -> Result<Place> {
        let place = self.ways(plane.id().unwrap_or_default()).lock().await.open(self, plane, all).await?;
        status.control_plane_endpoint = Some(place.for_users.to_string());
        Ok(place)
    }

    async fn run(
        &self,
        plane: &TenantControlPlane,
        description: &Description,
        components: &[Component],
        disturbed: Disturbed,
    ) -> Result<()> {
        if plane.is_asleep() {
            self.porter()?.gate(&description.id).shut().await;
            return self.stop(&description.id).await;
        }
        if description.replicas() == 0 {
            return self.host.supervisor.stop_all_in(&self.dir(&description.id)).await;
        }
        for component in components {
            self.start(description, *component, disturbed.clone()).await?;
        }
        Ok(())
    }

    fn front(&self, id: &str, port: Option<u16>, all: &Cache<TenantControlPlane>) -> Result<Option<Arc<Forwarder>>> {
        front::open(port, all, self.porter()?, id).map(Some)
    }

    fn admit_clients(&self, description: &Description) {
        self.porter.iter().for_each(|porter| porter.gate(&description.id).open(description.place.dial.clone()));
    }

    /// A start takes a core for all of its time, and half of them are left to the running clusters.
    fn wakes_at_once(&self) -> usize {
        std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2))
    }

    /// A process that differs from its description is stopped before its successor starts.
    fn progress(&self, _: &Key, description: &Description, _: &mut TenantControlPlaneStatus) -> Progress {
        let failure = Component::ALL.iter().find_map(|component| self.failure(&description.id, *component));
        Progress { is_started: true, is_serving: failure.is_none(), is_rolled_out: true, failure }
    }

    async fn remove(&self, _: &Key, id: &str) -> Result<()> {
        self.ways.lock().remove(id);
        self.porter()?.forget(id);
        self.stop(id).await?;
        files::remove_tree(&self.host.network_dir(id)).await?;
        files::remove_tree(&self.dir(id)).await
    }

    async fn ids(&self) -> Result<Vec<String>> {
        Ok(files::names(&self.host.state_dir.join(PLANES))?.into_iter().filter(|id| id != MANAGEMENT_ID).collect())
    }
}
