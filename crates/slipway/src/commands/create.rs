use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use kube::api::PostParams;
use kube::core::Request;
use kube::{Resource, ResourceExt};
use serde_json::json;
use slipway_api::Cluster;
use slipway_api::cluster::{NODES_AVAILABLE, Phase, STARTING};
use slipway_api::condition::{self, READY};
use slipway_api::duration::Span;
use slipway_api::names::annotation;
use slipway_api::placing::SITE_UNREACHABLE;
use slipway_api::quantity::Resources;
use slipway_api::sleep::SleepState;
use slipway_fleet::Access;
use slipway_operator::Key;
use slipway_programs::Release;

use super::delete::until_gone;
use crate::cli::{self, Named, Waiting};
use crate::connection::{Connection, Need, waiting_for};
use crate::output;
use crate::places::Places;
use crate::retained::Retained;
use crate::{BadInput, attach};

/// A failure that has lasted this long needs the user.
const FAILURE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    cluster: Named,
    /// The Kubernetes version [default: the newest pinned]
    #[arg(long, value_parser = cli::release)]
    version: Option<&'static Release>,
    /// The most that its machines may have together, such as cpu=8,memory=16Gi,nodes=3
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = cli::limit)]
    limits: Vec<(String, i64)>,
    /// Delete it this long after its creation, such as 2h30m
    #[arg(long, value_name = "DURATION", value_parser = cli::span)]
    ttl: Option<Span>,
    /// Start nothing until its first request
    #[arg(long, conflicts_with = "attach")]
    asleep: bool,
    /// Let it fall asleep once it has been idle for this long, such as 15m
    #[arg(long, value_name = "DURATION", value_parser = cli::span, conflicts_with = "attach")]
    sleep_after: Option<Span>,
    /// What it must lack to be idle, besides clients: workload pods, or traffic to its balancers [default: Empty]
    #[arg(long, value_name = "STATE", value_parser = ["Empty", "Unused"], conflicts_with = "attach")]
    sleep_when: Option<String>,
    /// What deleting it does [default: Delete, or Retain with --recover]
    #[arg(long, value_name = "POLICY", value_parser = ["Delete", "Retain", "Refuse"])]
    deletion_policy: Option<String>,
    /// Start from the retained data of a deleted cluster, whose id `slipway list` shows
    #[arg(long, value_name = "ID", value_parser = cli::label, conflicts_with = "version")]
    recover: Option<String>,
    /// Attach the existing cluster that this file leads to, instead of hosting a new one
    #[arg(long, value_name = "KUBECONFIG", conflicts_with_all = ["version", "recover"])]
    attach: Option<PathBuf>,
    /// The context of that file [default: its current one]
    #[arg(long, requires = "attach")]
    context: Option<String>,
    /// If it exists, leave it as it is and only wait for it
    #[arg(long)]
    if_not_exists: bool,
    #[command(flatten)]
    waiting: Waiting,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let access =
        options.attach.as_ref().map(|path| attach::read(path, options.context.as_deref(), "attach")).transpose()?;
    let (connection, began) = (Connection::open(places, Need::Controllers).await?, Instant::now());
    let key = options.cluster.key(&connection).await?;
    let time_left = || options.waiting.timeout.saturating_sub(began.elapsed());
    let created = loop {
        match connection.clusters(&key.namespace).get_opt(&key.name).await? {
            None => match create(&connection, &key, &options, access.as_ref()).await {
                Err(error) if slipway_operator::status_code(&error) == Some(409) => {}
                other => break other.with_context(|| format!("cannot create cluster {}", key.name))?,
            },
            Some(_) if !options.if_not_exists => {
                bail!("cluster {0} already exists; choose another name, or run `slipway delete {0}`", key.name)
            }
            Some(going) if going.metadata.deletion_timestamp.is_some() => {
                until_gone(&connection, &going, time_left()).await?
            }
            Some(existing) => {
                output::note(format_args!("cluster {} already exists, and is left as it is", key.name));
                break existing;
            }
        }
    };
    if options.waiting.no_wait {
        return options.waiting.output.print(format_args!("cluster {} is being created", key.name), json!(created));
    }

    let cluster = until_ready(&connection, &key, time_left(), |step| output::note(step)).await?;
    if let Some(lack) = condition::find(cluster.conditions(), NODES_AVAILABLE).filter(|nodes| nodes.status != "True") {
        output::note(format_args!("warning: {}", lack.message));
    }
    let endpoint = cluster.status.as_ref().and_then(|status| status.endpoint.as_deref()).unwrap_or_default();
    let state = match cluster.phase() {
        _ if cluster.spec.is_attached() => "attached",
        Phase::Asleep => "asleep",
        _ => "ready",
    };
    options
        .waiting
        .output
        .print(format_args!("cluster {} is {state} at {endpoint} ({:.1?})", key.name, began.elapsed()), json!(*cluster))
}

/// It sends only what the user chose, and leaves the defaults to the server.
async fn create(connection: &Connection, key: &Key, options: &Options, access: Option<&Access>) -> Result<Cluster> {
    let Key { namespace, name } = key.clone();
    let limits = Some(Resources(options.limits.iter().cloned().collect())).filter(|limits| !limits.is_empty());
    let version = options.version.map(|release| release.version);
    let mut manifest = json!({
        "apiVersion": Cluster::api_version(&()),
        "kind": "Cluster",
        "metadata": {"name": name},
        "spec": {"version": version, "limits": limits, "ttl": options.ttl, "deletionPolicy": options.deletion_policy},
    });
    let sleep = [("state", json!(options.asleep.then_some(SleepState::Asleep))), ("after", json!(options.sleep_after))];
    for (field, value) in
        sleep.into_iter().chain([("when", json!(options.sleep_when))]).filter(|(_, value)| !value.is_null())
    {
        manifest["spec"]["sleep"][field] = value;
    }
    if let Some(id) = &options.recover {
        let plane = Retained::get(connection, &namespace, id).await?.plane;
        let (has_own_network, had) = (plane.annotations().contains_key(annotation::OWN_POD_NETWORK), plane.spec);
        manifest["metadata"]["annotations"] = json!({annotation::RECOVER: id});
        let spec = &mut manifest["spec"];
        spec["version"] = json!(had.kubernetes.version);
        spec["network"] = json!({"pods": had.network_profile.pod_cidrs, "services": had.network_profile.service_cidrs});
        spec["addons"] =
            json!({"coreDNS": had.addons.core_dns.is_some(), "kubeProxy": had.addons.kube_proxy.is_some()});
        spec["addons"]["podNetwork"] = json!(!has_own_network);
        spec["deletionPolicy"] = json!(options.deletion_policy.as_deref().unwrap_or("Retain"));
    }
    manifest["spec"]["kubeconfigSecretRef"] = json!(access.map(|_| attach::new_reference(&name)));
    manifest["spec"].as_object_mut().into_iter().for_each(|spec| spec.retain(|_, value| !value.is_null()));
    let request = Request::new(Cluster::url_path(&(), Some(&namespace)))
        .create(&PostParams::default(), manifest.to_string().into())?;
    let cluster: Cluster = match connection.client.request(request).await {
        Err(kube::Error::Api(status)) if status.code == 422 => return Err(BadInput(status.message).into()),
        other => other?,
    };
    if let Some((access, reference)) = access.zip(cluster.spec.kubeconfig_secret_ref.as_ref()) {
        attach::store(connection, cluster.owner_ref(&()), &namespace, reference, access).await?;
    }
    Ok(cluster)
}

/// Or until it is asleep, if that is what its spec says. `progress` is told of each new thing that the cluster waits for.
pub async fn until_ready(
    connection: &Connection,
    key: &Key,
    limit: Duration,
    progress: impl Fn(&str),
) -> Result<Arc<Cluster>> {
    let (mut followed, began) = (connection.follow(key).await?, Instant::now());
    let (mut step, mut step_began) = (String::new(), began);
    loop {
        let cluster = followed.current().filter(|cluster| cluster.metadata.deletion_timestamp.is_none());
        let cluster = cluster.with_context(|| format!("cluster {} has been deleted", key.name))?;
        let is_ready = cluster.phase() == Phase::Ready && cluster.ready_since().is_some();
        let is_there = is_ready || (cluster.spec.is_asleep() && cluster.phase() == Phase::Asleep);
        if is_there && !cluster.annotations().contains_key(annotation::RESTORE) {
            return Ok(cluster);
        }
        if !is_there && !cluster.conditions().is_empty() && waiting_for(&cluster) != step {
            (step, step_began) = (waiting_for(&cluster), Instant::now());
            progress(&step);
        }
        let needs_no_start = cluster.spec.is_attached() || cluster.site().is_none();
        let has_failed = condition::find(cluster.conditions(), READY).is_some_and(|ready| {
            ["Failed", SITE_UNREACHABLE].contains(&ready.reason.as_str())
                || (needs_no_start && ready.reason != STARTING)
        });
        ensure!(began.elapsed() < limit, "cluster {} is not ready in time: {}", key.name, waiting_for(&cluster));
        ensure!(
            !has_failed || step_began.elapsed() < FAILURE_LIMIT,
            "cluster {} is not ready, and will start once this is mended: {}",
            key.name,
            waiting_for(&cluster)
        );
        followed.tick().await;
    }
}
