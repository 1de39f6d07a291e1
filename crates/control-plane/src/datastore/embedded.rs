//! The embedded etcd, which all control planes share, each under a user and prefix of its own.
//!
//! It listens on a Unix socket only. That is out of every pod's reach, needs no route into the clusters' networks,
//! and keeps working while Slipway is down.

use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use slipway_api::kamaji::DEFAULT_DATA_STORE;
use slipway_api::quantity::Size;
use slipway_host::{Command, DATASTORES, Host, Mount, NetNamespace, Spec, Unit, files};
use time::OffsetDateTime;

use super::{Account, Settings, Store, etcd};
use crate::hosting::jail::{Jail, sandboxed, user_of};
use crate::pki::{Pki, Subject};

/// etcd names a socket after a host and port, and clients check the certificate against that host.
const SOCKET: &str = "localhost:2379";
const PEER_SOCKET: &str = "localhost:2380";
pub(super) const CAPACITY: Size = Size(8 << 30);
const START_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct EmbeddedEtcd {
    dir: PathBuf,
    pub(crate) settings: Settings,
}

impl EmbeddedEtcd {
    pub fn is_running(host: &Host) -> Result<bool> {
        Unit::new(&dir_in(host), "etcd").is_running()
    }

    /// Starts or adopts etcd, and returns once it answers and demands identities.
    pub async fn start(host: &Host, program: &Path) -> Result<Self> {
        let (dir, now) = (dir_in(host), OffsetDateTime::now_utc());
        let record = dir.join("pki.json");
        let mut pki = Pki(files::read_json(&record)?.unwrap_or_default());
        // An API server opens some 130 connections as it starts, and with P-256 the pinned etcd takes 15 ms for each.
        let authority = pki.ensure_authority("ca", "etcd", &rcgen::PKCS_ED25519, now)?;
        let server = Subject { name: "etcd", hosts: &["localhost".to_owned()], ..Subject::default() };
        pki.set_pair("server", authority.renew(pki.pair("server"), &server, now)?);
        files::write_json(&record, &pki.0)?;

        let settings = Settings {
            name: DEFAULT_DATA_STORE.to_owned(),
            endpoints: vec![SOCKET.to_owned()],
            authority: Some(authority.certificate),
            authority_key: Some(pki.file("ca.key")?.to_owned()),
            socket_dir: Some(dir.join("sockets")),
            ..Settings::default()
        };
        let datastore = Self { dir, settings };
        let unit = Unit::new(&datastore.dir, "etcd");
        host.supervisor.ensure(&unit, datastore.prepare(host, program, &pki).await?, || {}).await?;
        let deadline = Instant::now() + START_LIMIT;
        loop {
            let Err(error) = etcd::demand_identities(&datastore.settings).await else {
                return Ok(datastore);
            };
            match host.supervisor.failure(&unit) {
                Some(failure) => bail!("{failure}"),
                None if Instant::now() > deadline => {
                    bail!("etcd does not answer: {error:#} (see {})", unit.log().display())
                }
                None => tokio::time::sleep(Duration::from_millis(20)).await,
            }
        }
    }

    /// The objects of the management API and of every cluster, each key with its prefix.
    pub async fn everything(&self) -> Result<Box<dyn Store>> {
        Ok(Box::new(etcd::Etcd::connect(&self.settings, Account::nobody()).await?))
    }

    pub(crate) fn socket_dir(&self) -> PathBuf {
        self.dir.join("sockets")
    }

    async fn prepare(&self, host: &Host, etcd: &Path, pki: &Pki) -> Result<Spec> {
        let (data, certificates, sockets) = (self.dir.join("data"), self.dir.join("certificates"), self.socket_dir());
        files::create_dir(&data, 0o700)?;
        files::create_dir(&certificates, 0o755)?;
        files::create_dir(&sockets, 0o755)?;
        let user = user_of(host, &data)?;
        for name in ["ca.crt", "server.crt", "server.key"] {
            files::write_derived(&certificates.join(name), pki.file(name)?.as_bytes(), user)?;
        }
        if let Some(user) = user {
            [&data, &sockets].into_iter().try_for_each(|dir| give(dir, user))?;
            NetNamespace::ensure(&self.dir)?;
        }

        let (client_url, peer_url) = (format!("unixs://{SOCKET}"), format!("unix://{PEER_SOCKET}"));
        let flags = [
            ("name", "default"),
            ("data-dir", "../data"),
            ("listen-client-urls", &client_url),
            ("advertise-client-urls", &client_url),
            ("listen-peer-urls", &peer_url),
            ("initial-advertise-peer-urls", &peer_url),
            ("initial-cluster", &format!("default={peer_url}")),
            ("cert-file", "../certificates/server.crt"),
            ("key-file", "../certificates/server.key"),
            ("trusted-ca-file", "../certificates/ca.crt"),
            ("client-cert-auth", "true"),
            ("enable-grpc-gateway", "false"),
            ("auto-compaction-retention", "5m"),
            ("quota-backend-bytes", &CAPACITY.0.to_string()),
            // The default of 100,000 holds as many writes in memory.
            ("snapshot-count", "10000"),
            // A lone member has nobody to wait for.
            ("heartbeat-interval", "50"),
            ("election-timeout", "250"),
            ("logger", "zap"),
            ("log-level", "error"),
        ];
        let args = flags.iter().map(|(name, value)| format!("--{name}={value}")).collect();
        let jail = Jail {
            name: "etcd",
            home: &self.dir,
            dir: &sockets,
            writable: true,
            limits: None,
            user,
            network: Some(self.dir.clone()),
            mounts: vec![
                Mount::Writable { from: data, at: "/data".into() },
                Mount::ReadOnly { from: certificates, at: "/certificates".into() },
            ],
        };
        let spec = sandboxed(
            host,
            Command {
                program: etcd.to_owned(),
                args,
                sockets: vec![SOCKET.into(), PEER_SOCKET.into()],
                ..Command::default()
            },
            jail,
        );
        // Its socket must be open to the control planes' user ids. etcd sets the mode of its data itself.
        Ok(Spec { umask: 0, inputs: pki.digest(), ..spec })
    }
}

fn dir_in(host: &Host) -> PathBuf {
    host.state_dir.join(DATASTORES).join("default")
}

/// Also takes over what a start without root has left.
fn give(path: &Path, user: u32) -> Result<()> {
    lchown(path, Some(user), Some(user))?;
    if path.symlink_metadata()?.is_dir() {
        files::entries(path)?.iter().try_for_each(|entry| give(entry, user))?;
    }
    Ok(())
}
