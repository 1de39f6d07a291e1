//! `restore` and `clone`.

use std::fs::File;
use std::io::{self, BufReader};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};
use slipway_api::cluster::{ClusterSpec, DeletionPolicy};
use slipway_api::kamaji::minor_of;
use slipway_api::names::annotation::{ABANDON_SITE, GATEWAY_PORT, RESTORE};
use slipway_api::placing::SITE_UNREACHABLE;
use slipway_api::{Cluster, DataStore, sleep};
use slipway_backup::{ClusterRecord, Subject};
use slipway_operator::{Key, describe};

use super::backup::Encryption;
use super::create::until_ready;
use super::site::Abandon;
use crate::BadInput;
use crate::cli::{self, Waiting};
use crate::connection::{Connection, Need};
use crate::output;
use crate::places::Places;
use crate::transfers::{Job, client, installation};
use crate::within::Within;

#[derive(Args)]
pub struct Options {
    /// The cluster's name [default: a whole Slipway, into an empty state directory]
    #[arg(value_parser = cli::label)]
    name: Option<String>,
    /// The backup
    #[arg(long, value_name = "FILE")]
    from: PathBuf,
    /// Overwrite the cluster of this name. Its machines, and all that is not in the backup, go
    #[arg(long, requires = "name")]
    replace: bool,
    #[command(flatten)]
    abandon: Abandon,
    #[command(flatten)]
    encryption: Encryption,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
pub struct Cloning {
    /// The cluster to copy, which is not disturbed
    #[arg(value_parser = cli::label)]
    from: String,
    /// The new cluster's name
    #[arg(value_parser = cli::label)]
    new: String,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
struct Common {
    #[command(flatten)]
    within: Within,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let (passphrase, file, began) = (options.encryption.passphrase()?, options.from.display(), Instant::now());
    let unfit = |cause: &str| BadInput(format!("cannot restore {file}: {}", output::plain(cause)));
    let open = || {
        ensure!(options.from.metadata()?.is_file(), "it is not a plain file");
        slipway_backup::open(BufReader::new(File::open(&options.from)?), passphrase.as_ref())
    };
    let (manifest, objects) = open().and_then(slipway_backup::verify).map_err(|error| unfit(&describe(&error)))?;
    let note_volumes = || match manifest.volumes() {
        0 => {}
        count => output::note(format_args!("warning: the contents of {count} volume(s) are not in the backup")),
    };
    let (name, record) = match (&options.name, &manifest.subject) {
        (Some(name), Subject::Cluster(record)) => (name, record),
        (None, Subject::Cluster(record)) => bail!(unfit(&format!("it is of cluster {}; give a name", record.name))),
        (Some(_), Subject::Installation { .. }) => bail!(unfit("it is of a whole Slipway; give no name")),
        (None, Subject::Installation { api_port, .. }) => {
            installation::restore(places, &manifest, *api_port, open()?)?;
            note_volumes();
            let dir = &places.state_dir;
            let done = format!("{objects} objects are in {}; `slipway up` starts with them", dir.display());
            return options.common.waiting.output.print(done, json!({"stateDir": dir, "objects": objects}));
        }
    };
    let spec: ClusterSpec =
        serde_json::from_value(record.spec.clone()).map_err(|error| unfit(&format!("its spec: {error}")))?;
    let connection = Connection::open(places, Need::Controllers).await?;
    let key = Key::new(&options.common.within.namespace(&connection).await?, name);
    let clusters = connection.clusters(&key.namespace);
    let existing = clusters.get_opt(name).await?;
    let mut wish = match &existing {
        Some(_) if !options.replace => bail!("cluster {name} already exists; give --replace, or choose another name"),
        Some(cluster) => replacement(cluster, record, &spec)?,
        None => new_cluster(&connection, &key, spec).await?,
    };
    if let Some(cluster) = &existing {
        let site = options.abandon.site_of(&connection, cluster).await?;
        let advice = "wait for it, or give --abandon-site to start the backup elsewhere";
        ensure!(site.is_some() || cluster.reason() != SITE_UNREACHABLE, "its site is out of reach; {advice}");
        wish["metadata"]["annotations"][ABANDON_SITE] = json!(site);
    }
    if let Some(port) = free_port(record).filter(|_| existing.is_none()) {
        wish["metadata"]["annotations"][GATEWAY_PORT] = json!(port.to_string());
    }

    let job = Job::StageRestore { target: [key.namespace.clone(), key.name.clone()] };
    let ((), done) = client::run(places, &connection, job, open()?, |_| Ok(())).await?;
    wish["metadata"]["annotations"][RESTORE] = json!(done.staged);
    let asked = match existing {
        Some(_) => clusters.patch(name, &PatchParams::default(), &Patch::Merge(wish)).await?,
        None => create(&connection, &key, &wish, false).await?,
    };
    note_volumes();
    finish(&connection, asked, "restored", began, &options.common).await
}

pub async fn clone(places: &Places, Cloning { from, new, common }: Cloning) -> Result<()> {
    let (connection, began) = (Connection::open(places, Need::Controllers).await?, Instant::now());
    let namespace = common.within.namespace(&connection).await?;
    let key = Key::new(&namespace, &new);
    let original = connection.cluster(&Key::new(&namespace, &from)).await?;
    ensure!(!original.spec.is_attached(), "cluster {from} is attached, so Slipway does not have its data");
    ensure!(
        connection.clusters(&namespace).get_opt(&new).await?.is_none(),
        "cluster {new} already exists; choose another name"
    );
    // What protects the original is not for a copy of it.
    let spec = ClusterSpec { backups: None, deletion_policy: DeletionPolicy::default(), ..original.spec };
    let mut wish = new_cluster(&connection, &key, spec).await?;

    let job = Job::StageClone { original: [namespace.clone(), from], target: [namespace, new] };
    let ((), done) = client::run(places, &connection, job, io::empty(), |_| Ok(())).await?;
    wish["metadata"]["annotations"][RESTORE] = json!(done.staged);
    let asked = create(&connection, &key, &wish, false).await?;
    if let Some(count @ 1..) = done.manifest.map(|manifest| manifest.volumes()) {
        output::note(format_args!("warning: {count} volume(s) are not copied; the clone's claims get empty ones"));
    }
    finish(&connection, asked, "cloned", began, &common).await
}

/// The patch for a Cluster that is there. It keeps its spec.
fn replacement(cluster: &Cluster, record: &ClusterRecord, had: &ClusterSpec) -> Result<Value> {
    let (name, spec) = (cluster.name_any(), &cluster.spec);
    ensure!(!spec.is_attached(), "cluster {name} is attached, so Slipway does not have its data");
    ensure!(cluster.metadata.deletion_timestamp.is_none(), "cluster {name} is being deleted; wait until it has gone");
    let has_volumes = cluster.status.as_ref().is_some_and(|status| status.volumes > 0);
    let objections = [
        (spec.deletion_policy == DeletionPolicy::Refuse, "has spec.deletionPolicy Refuse"),
        (spec.deletion_policy == DeletionPolicy::Delete && has_volumes, "has volumes"),
        (spec.network.services != had.network.services, "has another range of Services"),
    ];
    if let Some((_, objection)) = objections.iter().find(|(holds, _)| *holds && cluster.id() != Some(&record.id)) {
        bail!("cluster {name} is another than the one that was backed up, and {objection}; delete it first");
    }
    let mut patch = sleep::waking();
    patch["metadata"]["uid"] = json!(cluster.uid());
    if let Some(version) = record.version.as_ref().filter(|version| minor_of(version) > minor_of(&spec.version)) {
        patch["spec"]["version"] = json!(version);
    }
    Ok(patch)
}

/// The manifest of a Cluster with as much of that spec as suits this installation.
async fn new_cluster(connection: &Connection, key: &Key, mut spec: ClusterSpec) -> Result<Value> {
    (spec.sleep.state, spec.kubeconfig_secret_ref) = (Default::default(), None);
    if let Some(name) = &spec.data_store
        && let Ok(None) = Api::<DataStore>::all(connection.client.clone()).get_metadata_opt(name).await
    {
        output::note(format_args!("there is no DataStore {}, so it gets the default one", output::plain(name)));
        spec.data_store = None;
    }
    let mut manifest =
        json!({"apiVersion": Cluster::api_version(&()), "kind": "Cluster", "metadata": {"name": key.name}});
    // Where a Provider hands out pod ranges, there is no default, and its former one may be taken.
    if create(connection, key, &manifest, true).await?.spec.network.pods.is_empty() {
        spec.network.pods.clear();
    }
    manifest["spec"] = json!(spec);
    create(connection, key, &manifest, true).await.map(|_| manifest)
}

async fn create(connection: &Connection, key: &Key, manifest: &Value, dry_run: bool) -> Result<Cluster> {
    let request = Request::new(Cluster::url_path(&(), Some(&key.namespace)));
    let request = request.create(&PostParams { dry_run, ..PostParams::default() }, manifest.to_string().into())?;
    connection.client.request(request).await.with_context(|| format!("cannot create cluster {}", key.name))
}

/// That of the old kubeconfigs, if it was one of this kind of host and can be had.
fn free_port(record: &ClusterRecord) -> Option<u16> {
    let address: SocketAddr = record.endpoint.as_ref()?.strip_prefix("https://")?.parse().ok()?;
    (address.ip().is_loopback() && TcpListener::bind(address).is_ok()).then_some(address.port())
}

async fn finish(connection: &Connection, asked: Cluster, deed: &str, began: Instant, options: &Common) -> Result<()> {
    let key = Key::of(&asked);
    if options.waiting.no_wait {
        return options.waiting.output.print(format_args!("cluster {} is being {deed}", key.name), json!(asked));
    }
    let cluster = until_ready(connection, &key, options.waiting.timeout, |step| output::note(step)).await?;
    let endpoint = cluster.status.as_ref().and_then(|status| status.endpoint.as_deref()).unwrap_or_default();
    let done = format!("cluster {} is {deed}, and ready at {endpoint} ({:.1?})", key.name, began.elapsed());
    options.waiting.output.print(done, json!(*cluster))
}
