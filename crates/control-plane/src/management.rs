//! The embedded management API: a control plane like a tenant's, but on the host's loopback, and with its keys in a
//! file, since there is no API server yet to keep them.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kube::Client;
use slipway_api::kamaji::TenantControlPlaneSpec;
use slipway_api::names::{self, MANAGEMENT_ID};
use slipway_host::{Endpoint, PLANES, files};
use slipway_programs::Release;
use time::OffsetDateTime;

use crate::datastore::{Account, RootKeys};
use crate::description::{self, Component, Description, Role, Storage};
use crate::hosting::place_at;
use crate::pki::{Pki, Wanted};
use crate::secrets::layout::ROOTS;
use crate::{EmbeddedEtcd, Processes, session};

const START_LIMIT: Duration = Duration::from_secs(180);

pub struct ManagementPlane {
    pub client: Client,
    /// An administrator's.
    pub kubeconfig: String,
}

fn key_record(state_dir: &Path) -> PathBuf {
    state_dir.join(PLANES).join(MANAGEMENT_ID).join("pki.json")
}

pub fn management_keys(state_dir: &Path) -> Result<RootKeys> {
    files::read_json(&key_record(state_dir))?.context("the management API has no keys yet")
}

/// For before it starts. Only authorities and signing keys are taken, since each becomes a file of that name.
pub fn set_management_keys(state_dir: &Path, mut keys: RootKeys) -> Result<()> {
    keys.retain(|name, _| ROOTS.iter().any(|root| root.files.contains(&name.as_str())));
    files::write_json(&key_record(state_dir), &keys)
}

/// Starts or adopts the management API server, and returns once it is ready.
pub async fn start_management_plane(hosting: &Processes, etcd: &EmbeddedEtcd, port: u16) -> Result<ManagementPlane> {
    let (id, address) = (MANAGEMENT_ID, SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    let server = format!("https://{address}");
    let record = key_record(&hosting.host().state_dir);
    let before = Pki(files::read_json(&record)?.unwrap_or_default());
    let unmoved = before.file("admin.conf").is_ok_and(|config| config.contains(&server));
    if !(unmoved && hosting.unit(id, Component::ApiServer).is_running()?) {
        TcpListener::bind(address).with_context(|| {
            format!(
                "port {port} is taken, so the management API cannot use it; free it, or choose another with --api-port"
            )
        })?;
    }

    let (now, settings, server_name) =
        (OffsetDateTime::now_utc(), Arc::new(etcd.settings.clone()), names::server_name(id));
    let (spec, place) = (TenantControlPlaneSpec::default(), place_at(id, Endpoint::on_host(address), address, None));
    let wanted = Wanted {
        id,
        hosts: &description::serving_hosts(&spec, &place, Some(&server_name)),
        server: &server,
        server_name: Some(&server_name),
        local_server: &server,
        service_server: None,
        has_konnectivity: false,
    };
    let account = Account { schema: id.to_owned(), user: id.to_owned(), password: String::new() };
    let mut pki = before.complete(&wanted, now)?;
    settings.equip(&account, &mut pki, now)?;
    files::write_json(&record, &pki.0)?;
    settings.connect(&account).await?.grant().await?;

    let (client, kubeconfig) = (session::connect(&pki, place.dial.clone())?, pki.file("super-admin.conf")?.to_owned());
    let plane = Description {
        id: id.to_owned(),
        role: Role::Management,
        version: Release::newest().version.to_owned(),
        spec,
        is_stopped: false,
        standing: Default::default(),
        place,
        storage: Storage { prefix: settings.prefix(&account), main: settings, overrides: Vec::new() },
        pki,
    };
    hosting.start(&plane, Component::ApiServer, Arc::new(|| {})).await?;
    let deadline = Instant::now() + START_LIMIT;
    while let Err(error) = session::wait_for(&client, session::IS_READY).await {
        if let Some(failure) = hosting.failure(id, Component::ApiServer) {
            bail!("the management API server does not start: {failure}");
        } else if Instant::now() > deadline {
            return Err(error.context("the management API server does not become ready"));
        }
    }
    hosting.start(&plane, Component::ControllerManager, Arc::new(|| {})).await?;
    Ok(ManagementPlane { client, kubeconfig })
}
