mod kubeconfig;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::condition::{self, READY};
use slipway_api::duration::Span;
use slipway_api::names::annotation::DELETE_CLUSTERS;
use slipway_api::quantity::Resources;
use slipway_api::workspace::{Members, Path, WorkspaceSpec};
use slipway_api::{Cluster, Workspace};

use crate::connection::{Connection, Need, poll};
use crate::output::{self, Output};
use crate::places::Places;
use crate::within::{self, Address, siblings_of};
use crate::{BadInput, cli};

const START_LIMIT: Duration = Duration::from_secs(20);

#[derive(Subcommand)]
pub enum Command {
    /// Create a workspace, and wait until its members can use it
    Create(Creation),
    /// List workspaces, with what they use of their quotas
    List(Output),
    /// Delete a workspace and those below it
    Delete(Deletion),
    /// Print a kubeconfig for a member, with a new certificate
    Kubeconfig(kubeconfig::Options),
}

#[derive(Args)]
pub struct Creation {
    /// Its path, such as root:org:team, or the name of a child of root
    #[arg(value_name = "PATH", value_parser = within::address)]
    workspace: Address,
    /// A member, as the management API knows them
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,
    /// A group of members
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// The Providers that it may use [default: all but local, whose pods can be root on the host]
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = cli::label)]
    providers: Option<Vec<String>>,
    /// The most clusters, and the most in their limits, such as clusters=5,cpu=64,memory=256Gi
    #[arg(long, value_name = "RESOURCE=AMOUNT", value_delimiter = ',', value_parser = cli::load)]
    quota: Vec<(String, i64)>,
    /// Delete each of its clusters this long after its creation, at the latest
    #[arg(long, value_name = "DURATION", value_parser = cli::span)]
    max_ttl: Option<Span>,
    /// Let its members attach existing clusters
    #[arg(long)]
    may_attach: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Args)]
pub struct Deletion {
    /// Its path or its name
    #[arg(value_name = "PATH", value_parser = within::address)]
    workspace: Address,
    /// Delete its clusters too, and those below it, each as its deletion policy says
    #[arg(long)]
    with_clusters: bool,
    /// How long to wait; the deletion goes on afterwards
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = cli::timeout)]
    timeout: Duration,
    #[command(flatten)]
    output: Output,
}

pub async fn run(places: &Places, command: Command) -> Result<()> {
    let need = if matches!(command, Command::List(_)) { Need::Api } else { Need::Controllers };
    let connection = &Connection::open(places, need).await?;
    match command {
        Command::Create(options) => create(connection, options).await,
        Command::List(output) => list(connection, &output).await,
        Command::Delete(options) => delete(connection, options).await,
        Command::Kubeconfig(options) => kubeconfig::run(places, connection, options).await,
    }
}

fn api_of(connection: &Connection, path: &Path) -> Result<Api<Workspace>> {
    let advice = "workspace root is always there, and only administrators use it; name one below it";
    siblings_of(&connection.client, path).context(BadInput(advice.to_owned()))
}

async fn create(connection: &Connection, options: Creation) -> Result<()> {
    let path = match options.workspace {
        Address::Path(path) => path,
        Address::Name(name) => Path::root().child(&name).map_err(BadInput)?,
    };
    let api = api_of(connection, &path)?;
    Address::Path(path.parent().unwrap_or_else(Path::root)).resolve(connection).await?;
    let spec = WorkspaceSpec {
        members: Members { users: options.user, groups: options.group },
        providers: options.providers,
        may_attach: options.may_attach,
        max_ttl: options.max_ttl,
        quota: Resources(options.quota.into_iter().collect()),
        ..WorkspaceSpec::default()
    };
    match api.create(&PostParams::default(), &Workspace::new(path.name(), spec)).await {
        Err(kube::Error::Api(status)) if status.code == 409 => bail!("workspace {path} already exists"),
        Err(kube::Error::Api(status)) if status.code == 422 => bail!(BadInput(status.message)),
        other => drop(other.with_context(|| format!("cannot create workspace {path}"))?),
    }
    let failure = format!("workspace {path} is not ready");
    let workspace = poll(START_LIMIT, &failure, async || {
        let workspace = api.get(path.name()).await?;
        Ok(if condition::holds(workspace.conditions(), READY) { Ok(workspace) } else { Err(waiting_for(&workspace)) })
    });
    options
        .output
        .print(format_args!("workspace {path} is ready, in namespace {}", path.home()), json!(workspace.await?))
}

async fn list(connection: &Connection, output: &Output) -> Result<()> {
    let mut all = Api::<Workspace>::all(connection.client.clone()).list(&ListParams::default()).await?.items;
    all.iter_mut().for_each(|workspace| workspace.metadata.managed_fields = None);
    all.sort_by_cached_key(|workspace| workspace.path().cloned());
    let row = |workspace: &Workspace| {
        let (spec, status) = (&workspace.spec, workspace.status.clone().unwrap_or_default());
        let [clusters, cpu, memory] = output::shares(&status.used, &spec.quota);
        let fault = status.conditions.iter().find(|condition| condition.status != "True");
        [
            status.path.map_or_else(|| workspace.name_any(), String::from),
            status.namespace.unwrap_or_default(),
            clusters,
            cpu,
            memory,
            [&spec.members.users[..], &spec.members.groups].concat().join(","),
            fault.map(|fault| fault.message.clone()).unwrap_or_default(),
        ]
    };
    let header = ["PATH", "HOME", "CLUSTERS", "CPU", "MEMORY", "MEMBERS", "WAITING FOR"];
    output.print(output::table(header, all.iter().map(row)), json!({"items": all}))
}

async fn delete(connection: &Connection, options: Deletion) -> Result<()> {
    let path = options.workspace.resolve(connection).await?;
    let api = api_of(connection, &path)?;
    if options.with_clusters {
        let order = Patch::Merge(json!({"metadata": {"annotations": {DELETE_CLUSTERS: "true"}}}));
        api.patch(path.name(), &PatchParams::default(), &order).await?;
    } else {
        let clusters = Api::<Cluster>::all(connection.client.clone()).list(&ListParams::default()).await?;
        let owners = clusters.iter().filter_map(|cluster| cluster.status.as_ref()?.workspace.as_ref());
        let count = owners.filter(|owner| path.contains(owner)).count();
        ensure!(count == 0, "workspace {path} has {count} cluster(s); delete them first, or give --with-clusters");
    }
    // Its status may still count a cluster that has just gone.
    poll(START_LIMIT, &format!("cannot delete workspace {path}"), async || {
        match api.delete(path.name(), &DeleteParams::default()).await {
            Err(kube::Error::Api(status)) if status.message.contains(DELETE_CLUSTERS) => Ok(Err(status.message)),
            other => Ok(Ok(other.map(drop)?)),
        }
    })
    .await?;
    poll(options.timeout, &format!("workspace {path} is still being deleted"), async || {
        Ok(api.get_opt(path.name()).await?.map_or(Ok(()), |workspace| Err(waiting_for(&workspace))))
    })
    .await?;
    options.output.print(format_args!("workspace {path} is deleted"), json!({"path": path, "deleted": true}))
}

fn waiting_for(workspace: &Workspace) -> String {
    condition::find(workspace.conditions(), READY).map(|ready| output::plain(&ready.message)).unwrap_or_default()
}
