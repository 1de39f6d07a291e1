//! `slipway cloud-controller`: stands in for a provider's own cloud-controller-manager, in a cluster of someone else's.

mod flags;

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use kube::Client;
use slipway_cloud_controller::stand_in;
use slipway_operator::{Election, Key, Tenant};
use slipway_provider_nutanix::stand_in::{Config, StandIn};

pub use self::flags::Options;
use crate::{BadInput, connection, signals};

const LONGEST_FAREWELL: Duration = Duration::from_secs(3);

pub async fn run(kubeconfig: Option<&Path>, options: Options) -> Result<()> {
    let (settings, file) = (options.settings()?, &options.cloud_config);
    let (config, unknown) = read(file).map_err(|error| BadInput(format!("{}: {error:#}", file.display())))?;
    for field in unknown {
        tracing::warn!("{}: {field:?} is not a setting, and has no effect", file.display());
    }
    for flag in &options.idle.0 {
        tracing::warn!("--{flag} has no effect");
    }
    let (client, interrupted) =
        (Client::try_from(connection::of_controller(kubeconfig).await?)?, signals::interruption()?);
    let namespace = std::env::var("POD_NAMESPACE").ok().filter(|name| !name.is_empty());
    let work = async {
        let cloud = StandIn::new(config, &client, namespace.as_deref().unwrap_or("kube-system"));
        stand_in::run(Arc::new(Tenant::new(client.clone())), Arc::new(cloud), settings).await;
    };
    if !options.leader_elect {
        return tokio::select! { () = work => Ok(()), () = interrupted => Ok(()) };
    }
    let election = Election {
        client: client.clone(),
        lease: Key::new(&options.leader_elect_resource_namespace, &options.leader_elect_resource_name),
        identity: crate::own_identity(),
        lease_duration: options.leader_elect_lease_duration,
        renew_deadline: options.leader_elect_renew_deadline,
        retry_period: options.leader_elect_retry_period,
    };
    tokio::select! {
        ended = election.lead(work) => return ended,
        () = interrupted => {}
    }
    // Otherwise the Lease runs out.
    let _ = tokio::time::timeout(LONGEST_FAREWELL, election.resign()).await;
    Ok(())
}

fn read(file: &Path) -> Result<(Config, Vec<String>)> {
    let (mut text, limited) = (String::new(), File::open(file)?.take(Config::MAX_BYTES + 1));
    let mut decoded =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(limited);
    decoded.read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= Config::MAX_BYTES, "it is larger than 1 MiB");
    Config::parse(&text)
}
