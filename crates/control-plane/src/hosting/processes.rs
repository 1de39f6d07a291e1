//! Control planes as supervised processes on this machine.
//!
//! As root, each has its own user id, cgroup, file system and network. Without root they are plain processes on
//! loopback.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use parking_lot::Mutex;
use slipway_api::kamaji::NetworkProfile;
use slipway_host::{Command, Endpoint, Host, Limits, Mount, NetNamespace, Network, PLANES, Spec, Unit, files};
use slipway_programs::{Programs, Release, Silent};
use tokio::task::JoinHandle;

use super::jail::{FILES, Jail, sandboxed, user_of};
use super::{Disturbed, Hosting};
use crate::datastore::{self, Datastore};
use crate::description::{Component, Description, EMPTY_DIR, Role};
use crate::management::MANAGEMENT_ID;

/// For each of a tenant's programs, so that one that is made to grow dies before the host does.
const TENANT_LIMITS: Limits = Limits { cpus: 1, memory_bytes: 4 << 30 };
/// Beside the files: the directory with the datastore's socket.
const DATASTORE_LINK: &str = "datastore";
/// Where Debian and Red Hat keep them.
const TRUSTED_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

pub struct Processes {
    host: Arc<Host>,
    programs: Programs,
    socket_dir: PathBuf,
    site_address: Option<Ipv4Addr>,
    placed: Mutex<HashMap<String, Endpoint>>,
    downloads: tokio::sync::Mutex<HashMap<&'static str, JoinHandle<Result<()>>>>,
}

impl Processes {
    pub fn new(host: Arc<Host>, programs: Programs, datastore: &Datastore, site_address: Option<Ipv4Addr>) -> Self {
        Self {
            host,
            programs,
            socket_dir: datastore.socket_dir(),
            site_address,
            placed: Mutex::default(),
            downloads: Default::default(),
        }
    }

    pub(crate) fn dir(&self, id: &str) -> PathBuf {
        self.host.state_dir.join(PLANES).join(id)
    }

    pub(crate) fn unit(&self, id: &str, component: Component) -> Unit {
        Unit::new(&self.dir(id), component.program())
    }

    /// A loopback port, kept for as long as the API server runs or the port stays free.
    fn private_port(&self, id: &str) -> Result<u16> {
        let record = self.dir(id).join("port.json");
        let recorded = files::read_json::<u16>(&record)?;
        if let Some(port) = recorded
            && self.unit(id, Component::ApiServer).is_running()?
        {
            return Ok(port);
        }
        let bind = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let port = bind(recorded.unwrap_or(0)).or_else(|_| bind(0))?.local_addr()?.port();
        files::write_json(&record, &port)?;
        Ok(port)
    }

    /// The datastore, and what it takes to call a webhook by its URL.
    fn mounts(&self, description: &Description) -> Vec<Mount> {
        let resolver = format!("nameserver {}\n", description.address.ip());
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
        for (name, text) in description.files() {
            let path = dir.join(name);
            let readable = path.metadata().is_ok_and(|meta| user.is_none_or(|user| meta.gid() == user));
            if !readable || std::fs::read(&path)? != text.as_bytes() {
                files::write_derived(&path, text.as_bytes(), user)?;
            }
        }
        Ok(user)
    }
}

#[async_trait]
impl Hosting for Processes {
    async fn provide(&self, release: &'static Release) -> Result<bool> {
        if self.programs.offline || self.programs.missing(release).is_empty() {
            return Component::ALL
                .iter()
                .try_for_each(|one| self.programs.path(one.program(), release).map(drop))
                .map(|()| true);
        }
        let (mut downloads, programs) = (self.downloads.lock().await, self.programs.clone());
        let download = downloads.remove(release.version);
        let download =
            download.unwrap_or_else(|| tokio::task::spawn_blocking(move || programs.fetch(release, &Silent)));
        if download.is_finished() {
            return download.await?.map(|()| true);
        }
        downloads.insert(release.version, download);
        Ok(false)
    }

    async fn place(&self, id: &str, network: &NetworkProfile) -> Result<Endpoint> {
        if let Some(endpoint) = self.placed.lock().get(id) {
            return Ok(endpoint.clone());
        }
        // First, so that whatever follows is found by `ids`.
        files::create_dir(&self.dir(id), 0o700)?;
        let endpoint = if self.host.isolation().is_ok() {
            let own =
                Network::ensure(&self.host.network_dir(id), &[network.pod_range(), network.service_range()]).await?;
            if self.site_address.is_none() {
                own.leave_overlay().await?;
            }
            own.endpoint(SocketAddr::new(own.router().into(), network.port))
        } else {
            Endpoint::on_host((Ipv4Addr::LOCALHOST, self.private_port(id)?).into())
        };
        self.placed.lock().insert(id.to_owned(), endpoint.clone());
        Ok(endpoint)
    }

    fn site_address(&self) -> Option<Ipv4Addr> {
        self.site_address
    }

    async fn answer_for(&self, id: &str, site: SocketAddrV4, api_server: &Endpoint) -> Result<Option<Network>> {
        let Some(network) = Network::open(&self.host.network_dir(id))? else { return Ok(None) };
        network.answer_for(&self.programs.path("nft", Release::newest())?, site, api_server.address).await?;
        Ok(Some(network))
    }

    async fn run(&self, description: &Description, components: &[Component], disturbed: Disturbed) -> Result<()> {
        let (id, user) = (&description.id, self.write_files(description)?);
        for component in components {
            let command = Command {
                program: self.programs.path(component.program(), description.release)?,
                args: description.flags(*component, &format!("unixs://{DATASTORE_LINK}/{}", datastore::SOCKET)),
                ..Command::default()
            };
            let jail = Jail {
                name: &format!("{id}/{}", component.program()),
                home: &self.dir(id),
                dir: &self.dir(id).join(FILES),
                user,
                network: (description.role == Role::Tenant).then(|| self.host.network_dir(id)),
                writable: false,
                limits: (description.role == Role::Tenant).then_some(TENANT_LIMITS),
                mounts: self.mounts(description),
            };
            let spec = Spec { inputs: description.pki.digest(), ..sandboxed(&self.host, command, jail) };
            let disturbed = disturbed.clone();
            self.host.supervisor.ensure(&self.unit(id, *component), spec, move || disturbed()).await?;
        }
        Ok(())
    }

    fn failure(&self, id: &str, component: Component) -> Option<String> {
        self.host.supervisor.failure(&self.unit(id, component))
    }

    async fn remove(&self, id: &str) -> Result<()> {
        self.host.supervisor.stop_all_in(&self.dir(id)).await?;
        self.placed.lock().remove(id);
        if let Ok(cgroup) = self.host.isolation() {
            cgroup.child(PLANES).child(id).remove().await?;
        }
        NetNamespace::remove(&self.host.network_dir(id))?;
        files::remove_tree(&self.host.network_dir(id)).await?;
        files::remove_tree(&self.dir(id)).await
    }

    async fn ids(&self) -> Result<Vec<String>> {
        Ok(files::names(&self.host.state_dir.join(PLANES))?.into_iter().filter(|id| id != MANAGEMENT_ID).collect())
    }
}
