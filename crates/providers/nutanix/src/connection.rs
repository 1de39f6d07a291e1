//! The one Prism Central that all clusters share, and the survey of what their classes can name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::condition::Finding;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::nutanix::NutanixSettings;
use slipway_nutanix::{AddressRange, Cause, Credentials, DEFAULT_PORT, Inventory, Prism, Trust};
use slipway_operator::describe;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::blueprint::Zone;
use crate::class::Survey;

/// How soon a changed Secret is noticed, and the least time between surveys.
const RECHECK: Duration = Duration::from_secs(5);
const SURVEY_LIFE: Duration = Duration::from_secs(60);
/// For so long, the last survey is good enough while Prism does not answer.
const LONGEST_HICCUP: Duration = Duration::from_secs(120);

pub struct Link {
    pub prism: Prism,
    pub inventory: Inventory,
    pub ignored: Vec<AddressRange>,
    /// Tells this Slipway's things from those of another in the same Prism.
    pub installation: String,
    /// The ids of clusters' categories, by cluster.
    pub categories: Mutex<HashMap<String, String>>,
    /// Held while a category is made.
    pub category_turn: tokio::sync::Mutex<()>,
    settings: NutanixSettings,
    survey: Mutex<Option<(Arc<Survey>, Instant)>>,
    fault: Mutex<Option<Finding>>,
}

impl Link {
    /// In another Prism Central, every VM would seem gone.
    pub fn check_home(&self, zone: &Zone) -> Result<()> {
        let (survey, _) = self.survey.lock().clone().context("Provider nutanix has not reached Prism Central yet")?;
        ensure!(
            survey.has_cluster(&zone.cluster),
            "Prism Central {} does not list cluster {}, where the VM is",
            self.settings.address,
            zone.cluster
        );
        Ok(())
    }
}

pub struct Connection {
    settings: watch::Sender<Option<NutanixSettings>>,
    link: watch::Sender<Result<Arc<Link>, Finding>>,
    survey_is_stale: Notify,
    new_surveys: watch::Sender<()>,
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            settings: watch::Sender::new(None),
            link: watch::Sender::new(Err(not_configured())),
            survey_is_stale: Notify::new(),
            new_surveys: watch::Sender::new(()),
        }
    }
}

impl Connection {
    pub fn configure(&self, settings: Option<NutanixSettings>) -> Result<()> {
        self.settings.send_if_modified(|own| std::mem::replace(own, settings.clone()) != settings);
        settings.as_ref().map(checked).transpose().map(drop)
    }

    pub fn link(&self) -> Result<Arc<Link>> {
        self.link.borrow().clone().map_err(|fault| anyhow!(fault.message))
    }

    /// Waits until there is one.
    pub async fn connected(&self) -> Arc<Link> {
        let mut links = self.link.subscribe();
        loop {
            if let Ok(link) = links.borrow_and_update().clone() {
                return link;
            }
            let _ = links.changed().await;
        }
    }

    pub fn survey(&self) -> Result<Arc<Survey>, Finding> {
        let link = self.link.borrow().clone()?;
        let (survey, fault) = (link.survey.lock().clone(), link.fault.lock().clone());
        match (survey, fault) {
            (Some((survey, _)), None) => Ok(survey),
            (Some((survey, made)), Some(fault)) if fault.reason != REFUSED && made.elapsed() < LONGEST_HICCUP => {
                Ok(survey)
            }
            (_, fault) => Err(fault.unwrap_or(Finding::no("Starting", "Provider nutanix is reading Prism Central"))),
        }
    }

    pub fn hasten_survey(&self) {
        self.survey_is_stale.notify_one();
    }

    /// Runs until it is dropped.
    pub async fn on_new_survey(&self, changed: impl Fn()) {
        let mut surveys = self.new_surveys.subscribe();
        while surveys.changed().await.is_ok() {
            changed();
        }
    }

    /// Follows the settings and the Secret. Runs until it is dropped.
    pub async fn keep(&self, client: &Client) {
        let mut changes = self.settings.subscribe();
        loop {
            let Some(settings) = changes.borrow_and_update().clone() else {
                self.link.send_replace(Err(not_configured())).ok();
                let _ = changes.changed().await;
                continue;
            };
            if let Err(error) = self.connect(client, settings).await {
                self.link.send_replace(Err(fault_from(&error))).ok();
            }
            let _ = timeout(RECHECK, changes.changed()).await;
        }
    }

    async fn connect(&self, client: &Client, settings: NutanixSettings) -> Result<()> {
        let ((trust, ignored), credentials) = (checked(&settings)?, credentials(client, &settings).await?);
        if let Some(link) = self.link().ok().filter(|link| link.settings == settings) {
            link.prism.set_credentials(credentials);
            return Ok(());
        }
        let installation = Api::<Namespace>::all(client.clone()).get(SYSTEM_NAMESPACE).await?.uid();
        let link = Link {
            prism: Prism::new(&settings.address, settings.port.unwrap_or(DEFAULT_PORT), &trust, credentials)?,
            inventory: Inventory::default(),
            ignored,
            installation: installation.context("a namespace has no UID")?,
            categories: Mutex::default(),
            category_turn: tokio::sync::Mutex::default(),
            settings,
            survey: Mutex::default(),
            fault: Mutex::default(),
        };
        self.link.send_replace(Ok(Arc::new(link))).ok();
        Ok(())
    }

    /// Runs until it is dropped.
    pub async fn keep_surveyed(&self) {
        loop {
            let (link, mut links) = (self.connected().await, self.link.subscribe());
            tokio::select! {
                _ = links.changed() => {}
                () = self.survey_and_rest(&link) => {}
            }
        }
    }

    async fn survey_and_rest(&self, link: &Link) {
        let made = Survey::make(&link.prism, &link.settings).await;
        let rest = if made.is_ok() { SURVEY_LIFE } else { Duration::ZERO };
        *link.fault.lock() = made.as_ref().err().map(fault_from);
        if let Ok(new) = made {
            link.categories.lock().extend(new.own_categories(&link.installation));
            let same = link.survey.lock().clone().map(|(old, _)| old).filter(|old| old.is_same(&new));
            let is_new = same.is_none();
            *link.survey.lock() = Some((same.unwrap_or_else(|| new.into()), Instant::now()));
            self.new_surveys.send_if_modified(|()| is_new);
        }
        sleep(RECHECK).await;
        let _ = timeout(rest, self.survey_is_stale.notified()).await;
    }
}

const REFUSED: &str = "CredentialsRefused";

fn fault_from(error: &anyhow::Error) -> Finding {
    let cause = error.downcast_ref().map(|error: &slipway_nutanix::Error| &error.cause);
    let reason = if matches!(cause, Some(Cause::Unauthorized)) { REFUSED } else { "NotConnected" };
    Finding::no(reason, format!("Provider nutanix cannot use Prism Central: {}", describe(error)))
}

fn not_configured() -> Finding {
    Finding::no("NotConfigured", "Provider nutanix has no spec.nutanix, with its address and credentials")
}

/// For a command that has no Slipway to ask.
pub async fn survey_once(client: &Client, settings: &NutanixSettings) -> Result<Survey> {
    let ((trust, _), credentials) = (checked(settings)?, credentials(client, settings).await?);
    let prism = Prism::new(&settings.address, settings.port.unwrap_or(DEFAULT_PORT), &trust, credentials)?;
    Survey::make(&prism, settings).await
}

fn checked(settings: &NutanixSettings) -> Result<(Trust, Vec<AddressRange>)> {
    slipway_nutanix::base_url(&settings.address, DEFAULT_PORT).context("spec.nutanix.address")?;
    let trust = match (&settings.certificate_sha256, &settings.certificate_authorities) {
        (Some(pin), _) => Trust::pin(pin).context("spec.nutanix.certificateSHA256")?,
        (_, Some(pem)) => Trust::bundle(pem.as_bytes()).context("spec.nutanix.certificateAuthorities")?,
        _ if settings.insecure => Trust::Anyone,
        _ => Trust::host(),
    };
    let ignored = settings.ignored_node_ips.iter().map(|range| range.parse()).collect::<Result<_>>();
    Ok((trust, ignored.context("spec.nutanix.ignoredNodeIPs")?))
}

async fn credentials(client: &Client, settings: &NutanixSettings) -> Result<Credentials> {
    let name = &settings.credentials_secret;
    let secret = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
    credentials_in(secret.as_ref(), SYSTEM_NAMESPACE, name)
}

pub fn credentials_in(secret: Option<&Secret>, namespace: &str, name: &str) -> Result<Credentials> {
    let (secret, key) =
        (secret.with_context(|| format!("namespace {namespace} has no Secret {name}"))?, Credentials::KEY);
    let content = secret.data.as_ref().and_then(|data| data.get(key));
    let content = content.with_context(|| format!("Secret {namespace}/{name} has no key {key}"))?;
    Credentials::parse(&content.0).with_context(|| format!("Secret {namespace}/{name}, key {key}"))
}
