//! How commands reach the management API, and the Clusters in it.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::core::v1::Secret;
use kube::api::ListParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config};
use slipway_api::cluster::SecretRef;
use slipway_api::condition::{self, READY};
use slipway_api::{Cluster, names, workspace};
use slipway_fleet::Access;
use slipway_host::{Process, files};
use slipway_operator::{Cache, Key, Selection};
use tokio::sync::watch;

use crate::places::{Places, ROOT_STATE_DIR};
use crate::{BadInput, contexts, output};

const ANSWER_LIMIT: Duration = Duration::from_secs(20);
pub const LARGEST_KUBECONFIG: u64 = 4 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// Reading works while only the API server runs, as after a crash.
    Api,
    Controllers,
}

#[derive(Debug, thiserror::Error)]
#[error("the kubeconfig names a cluster that has no Slipway; run `slipway up`, or give --state-dir or --kubeconfig")]
pub struct NoSlipway;

pub struct Connection {
    pub client: Client,
}

impl Connection {
    pub async fn open(places: &Places, need: Need) -> Result<Self> {
        let (kubeconfig, is_embedded) = management_kubeconfig(places)?;
        let sudo = if places.state_dir == Path::new(ROOT_STATE_DIR) && !rustix::process::geteuid().is_root() {
            "sudo "
        } else {
            ""
        };
        let not_running =
            || format!("Slipway is not running in {}; start it with `{sudo}slipway up`", places.state_dir.display());
        let has_controllers = !is_embedded || Process::holding(&places.lock_file())?.is_some();
        if !has_controllers && need == Need::Controllers {
            bail!(not_running());
        }
        let client = client_for(kubeconfig).await.map_err(|error| match &places.kubeconfig {
            Some(given) => BadInput(format!("{}: {}", given.display(), slipway_operator::describe(&error))).into(),
            None => error,
        })?;
        let probe = Api::<Cluster>::all(client.clone());
        match tokio::time::timeout(ANSWER_LIMIT, probe.list_metadata(&ListParams::default().limit(1))).await {
            Ok(Ok(_)) if has_controllers => {}
            Ok(Ok(_)) => output::note(format_args!("warning: {}", not_running())),
            // A member may read only some namespaces.
            Ok(Err(kube::Error::Api(status))) if status.is_forbidden() => {}
            _ if !has_controllers => bail!(not_running()),
            Ok(Err(kube::Error::Api(status))) if status.code == 404 => bail!(NoSlipway),
            Ok(Err(error)) => {
                return Err(error)
                    .context("cannot reach the management API; if Slipway is starting, wait for its `ready`");
            }
            Err(_) => bail!("the management API does not answer within {ANSWER_LIMIT:?}"),
        }
        Ok(Self { client })
    }

    /// The workspace's home that the kubeconfig names as its namespace, as a member's does.
    pub fn home(&self) -> Option<String> {
        Some(self.client.default_namespace()).filter(|name| workspace::Path::could_be_home(name)).map(str::to_owned)
    }

    pub fn clusters(&self, namespace: &str) -> Api<Cluster> {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub async fn cluster(&self, key: &Key) -> Result<Cluster> {
        let found = self.clusters(&key.namespace).get_opt(&key.name).await?;
        found.with_context(|| {
            format!("there is no cluster {} in namespace {}; see `slipway list`", key.name, key.namespace)
        })
    }

    pub async fn kubeconfig(&self, key: &Key) -> Result<String> {
        contexts::yaml(&self.access(key).await?.kubeconfig(&names::context(&key.namespace, &key.name)))
    }

    /// A client of the cluster itself.
    pub async fn client_of(&self, key: &Key) -> Result<Client> {
        client_for(Kubeconfig::from_yaml(&self.kubeconfig(key).await?)?).await
    }

    /// Only what Slipway itself would use, so that whoever wrote the Secret cannot make a colleague's kubectl run a program.
    async fn access(&self, key: &Key) -> Result<Access> {
        let cluster = self.cluster(key).await?;
        let own = SecretRef { name: names::kubeconfig_secret(&key.name), key: None };
        let reference = cluster.spec.kubeconfig_secret_ref.as_ref().unwrap_or(&own);
        let (name, entry) = (&reference.name, reference.key());
        let secret = Api::<Secret>::namespaced(self.client.clone(), &key.namespace).get_opt(name).await?;
        let content =
            secret.and_then(|secret| secret.data?.remove(entry)).with_context(|| match cluster.spec.is_attached() {
                true => format!("there is no Secret {name} with the key {entry}"),
                false => format!("cluster {} has no kubeconfig yet: {}", key.name, waiting_for(&cluster)),
            })?;
        Access::parse(&content.0, None).with_context(|| format!("the kubeconfig in Secret {name}"))
    }

    /// Follows a Cluster: the receiver is told of each change, and the cache has the latest.
    pub async fn follow(&self, key: &Key) -> Result<Followed> {
        let fields = format!("metadata.name={}", key.name);
        let cache = Cache::within(&self.client, &key.namespace, Selection { fields, ..Selection::default() });
        let (sender, changes) = watch::channel(());
        let subscription = cache.observe(move |_| sender.send_replace(()));
        cache.fresh().await?;
        Ok(Followed { key: key.clone(), cache, changes, _subscription: subscription })
    }
}

pub struct Followed {
    key: Key,
    cache: Cache<Cluster>,
    changes: watch::Receiver<()>,
    _subscription: slipway_operator::Subscription,
}

impl Followed {
    pub fn current(&self) -> Option<std::sync::Arc<Cluster>> {
        self.cache.get(&self.key)
    }

    /// Returns at the next change, or after a second.
    pub async fn tick(&mut self) {
        let _ = tokio::time::timeout(Duration::from_secs(1), self.changes.changed()).await;
    }
}

/// Looks until `look` gives a value instead of what it waits for, which may be nothing worth saying.
pub async fn poll<T>(limit: Duration, failure: &str, look: impl AsyncFn() -> Result<Result<T, String>>) -> Result<T> {
    let began = Instant::now();
    loop {
        match look().await? {
            Ok(value) => return Ok(value),
            Err(_) if began.elapsed() < limit => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(cause) if cause.is_empty() => bail!("{failure}"),
            Err(cause) => bail!("{failure}: {}", output::plain(&cause)),
        }
    }
}

pub fn waiting_for(cluster: &Cluster) -> String {
    condition::find(cluster.conditions(), READY)
        .map_or_else(|| "waiting for Slipway to see it".to_owned(), |ready| output::plain(&ready.message))
}

/// From `--kubeconfig`, else the state directory (which is then said), else the usual places.
pub fn management_kubeconfig(places: &Places) -> Result<(Kubeconfig, bool)> {
    if let Some(given) = &places.kubeconfig {
        return Ok((read_kubeconfig(given).map_err(|error| BadInput(slipway_operator::describe(&error)))?, false));
    }
    let (own, state_dir) = (places.management_kubeconfig(), places.state_dir.display());
    let present = files::unless_absent(std::fs::File::open(&own));
    if present
        .with_context(|| {
            format!(
                "cannot read {}; only root, and the user who ran `sudo slipway up`, may use that Slipway",
                own.display()
            )
        })?
        .is_some()
    {
        return Ok((read_kubeconfig(&own)?, true));
    }
    let is_root_s = places.state_dir != Path::new(ROOT_STATE_DIR) && Path::new(ROOT_STATE_DIR).exists();
    let hint = if is_root_s { ", or use sudo for the one that is root's" } else { "" };
    let usual = Kubeconfig::from_env().ok().flatten().or_else(|| Kubeconfig::read().ok());
    Ok((
        usual.with_context(|| format!("there is no Slipway in {state_dir}; start one with `slipway up`{hint}"))?,
        false,
    ))
}

pub fn read_kubeconfig(path: &Path) -> Result<Kubeconfig> {
    let size = path.metadata().with_context(|| format!("cannot read {}", path.display()))?.len();
    anyhow::ensure!(size <= LARGEST_KUBECONFIG, "{} has {size} bytes, and a kubeconfig may have 4 MiB", path.display());
    // The parser goes on to quote the lines around the fault, which may hold keys.
    let first_line =
        |error: kube::config::KubeconfigError| error.to_string().lines().next().unwrap_or_default().to_owned();
    Kubeconfig::read_from(path)
        .map_err(|error| anyhow::anyhow!("{} is not a kubeconfig: {}", path.display(), first_line(error)))
}

/// For a command that runs controllers. Never the user's own kubeconfig, whose cluster may be any.
pub async fn of_controller(kubeconfig: Option<&Path>) -> Result<Config> {
    match kubeconfig {
        Some(file) => config_for(read_kubeconfig(file).map_err(|error| BadInput(format!("{error:#}")))?).await,
        None => Config::incluster().ok().context(BadInput("give --kubeconfig, or run it in a pod".to_owned())),
    }
}

pub async fn client_for(kubeconfig: Kubeconfig) -> Result<Client> {
    Ok(slipway_operator::repeating(Client::try_from(config_for(kubeconfig).await?)?))
}

async fn config_for(kubeconfig: Kubeconfig) -> Result<Config> {
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .context("the kubeconfig cannot be used")?;
    if config.cluster_url.host() == Some("127.0.0.1") {
        config.proxy_url = None;
    }
    Ok(config)
}
