//! The connection to AWS, and the instance types with their prices, which all clusters share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use slipway_api::aws::Ec2Settings;
use slipway_api::condition::Finding;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_aws::{Aws, Credentials, Settings};
use slipway_catalog::Catalog;
use slipway_operator::describe;
use slipway_provider::{CatalogSource, Management};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How soon a changed Secret is noticed.
const RECHECK: Duration = Duration::from_secs(5);
/// How soon credentials that have been revoked are.
const REVALIDATION: Duration = Duration::from_secs(5 * 60);
const CATALOG_LIFE: Duration = Duration::from_secs(60 * 60);
const CATALOG_RETRY: Duration = Duration::from_secs(30);

/// An account and a region.
pub type Place = [String; 2];
type Reading = Result<Arc<Catalog>, Finding>;

pub struct Link {
    pub aws: Arc<Aws>,
    pub settings: Ec2Settings,
    pub account: String,
    /// Tells this Slipway's things from those of another in the same account.
    pub installation: String,
}

pub struct Account {
    settings: watch::Sender<Option<Ec2Settings>>,
    /// Until then, the absence of settings says nothing.
    has_been_told: AtomicBool,
    link: watch::Sender<Result<Arc<Link>, Finding>>,
    /// The prices to use where AWS gives none, with their ConfigMap's version.
    prices: Mutex<Option<(Option<String>, Arc<Catalog>)>>,
    catalog: Mutex<Option<(Place, Reading)>>,
    catalog_is_stale: Notify,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            settings: watch::Sender::new(None),
            has_been_told: AtomicBool::new(false),
            link: watch::Sender::new(Err(not_configured())),
            prices: Mutex::default(),
            catalog: Mutex::default(),
            catalog_is_stale: Notify::new(),
        }
    }
}

impl Account {
    pub fn configure(&self, settings: Option<Ec2Settings>) {
        self.settings.send_if_modified(|own| std::mem::replace(own, settings.clone()) != settings);
        self.has_been_told.store(true, Ordering::Release);
    }

    /// Whether it is connected or not.
    pub fn may_have_balancers(&self) -> bool {
        !self.has_been_told.load(Ordering::Acquire)
            || self.settings.borrow().as_ref().is_some_and(|settings| settings.load_balancers.is_some())
    }

    pub fn load_prices(&self, sources: &[CatalogSource]) -> Result<()> {
        ensure!(sources.len() <= 1, "spec.catalogs may have one entry, for the prices that AWS does not give");
        let (mut prices, version) = (self.prices.lock(), sources.first().map(|one| one.version().map(str::to_owned)));
        if prices.as_ref().map(|(known, _)| known) != version.as_ref() {
            let parse = |source: &CatalogSource| anyhow::Ok(Arc::new(Catalog::parse(source.content()?)?));
            let parsed = sources.first().map(|one| parse(one).with_context(|| format!("catalog {}", one.name)));
            *prices = version.zip(parsed.transpose()?);
            self.catalog_is_stale.notify_one();
        }
        Ok(())
    }

    pub fn link(&self) -> Result<Arc<Link>> {
        self.link.borrow().clone().map_err(failure)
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

    pub fn catalog(&self) -> Reading {
        let link = self.link.borrow().clone()?;
        let known = self.catalog.lock().clone().filter(|(place, _)| *place == link.place());
        known.map_or_else(|| Err(Finding::no("Starting", "Provider ec2 is reading the instance types")), |(_, one)| one)
    }

    /// Runs until it is dropped.
    pub async fn keep_connected(&self, management: &Management) {
        let (mut changes, mut verified) = (self.settings.subscribe(), None);
        loop {
            let Some(settings) = changes.borrow_and_update().clone() else {
                self.link.send_replace(Err(not_configured())).ok();
                let _ = changes.changed().await;
                continue;
            };
            if let Err(error) = self.connect(&management.client, settings, &mut verified).await {
                let is_denied = error.downcast_ref().is_some_and(slipway_aws::Error::is_denied);
                let reason = if is_denied { "CredentialsRefused" } else { "NotConnected" };
                let fault = Finding::no(reason, format!("Provider ec2 cannot use AWS: {}", describe(&error)));
                self.link.send_replace(Err(fault)).ok();
            }
            let _ = timeout(RECHECK, changes.changed()).await;
        }
    }

    /// `verified` says when the credentials, known by their Secret's version, last worked.
    async fn connect(
        &self,
        client: &Client,
        settings: Ec2Settings,
        verified: &mut Option<(Option<String>, Instant)>,
    ) -> Result<()> {
        let (credentials, version) = credentials(client, &settings).await?;
        let current = self.link().ok().filter(|link| link.settings == settings);
        let same = verified.as_ref().filter(|(known, _)| *known == version && current.is_some());
        if same.is_some_and(|(_, when)| when.elapsed() < REVALIDATION) {
            return Ok(());
        }
        // The same client where possible, since it knows how much of the account's throttles is left.
        let aws = match &current {
            Some(link) => link.aws.clone(),
            None => client_for(&settings, credentials.clone())?.into(),
        };
        aws.set_credentials(credentials);
        let account = match aws.account().await {
            // What has worked is not given up for an outage.
            Err(error) if same.is_some() && !error.is_denied() => return Ok(()),
            answer => answer?,
        };
        if same.is_none() || current.is_none_or(|link| link.account != account) {
            let installation = Api::<Namespace>::all(client.clone()).get(SYSTEM_NAMESPACE).await?.uid();
            let link = Link { aws, settings, account, installation: installation.context("a namespace has no UID")? };
            if self.catalog.lock().as_ref().is_none_or(|(place, known)| *place != link.place() || known.is_err()) {
                self.catalog_is_stale.notify_one();
            }
            self.link.send_replace(Ok(Arc::new(link))).ok();
        }
        *verified = Some((version, Instant::now()));
        Ok(())
    }

    /// Runs until it is dropped.
    pub async fn keep_catalog(&self) {
        loop {
            let link = self.connected().await;
            // The reading that follows is the answer to whatever has asked so far.
            let _ = timeout(Duration::ZERO, self.catalog_is_stale.notified()).await;
            let prices = self.prices.lock().as_ref().map(|(_, prices)| prices.clone());
            let read = link.aws.catalog(prices.as_deref()).await.map(Arc::new).map_err(|error| {
                Finding::no("NoInstanceTypes", format!("Provider ec2 cannot read the instance types: {error:#}"))
            });
            let rest = if read.is_ok() { CATALOG_LIFE } else { CATALOG_RETRY };
            match (read, self.catalog().ok().filter(|_| self.link().is_ok_and(|now| now.place() == link.place()))) {
                (Err(fault), Some(_)) => tracing::warn!("{}; the earlier prices stay", fault.message),
                (Ok(new), Some(old)) if new == old => {}
                (read, _) => *self.catalog.lock() = Some((link.place(), read)),
            }
            let _ = timeout(rest, self.catalog_is_stale.notified()).await;
        }
    }
}

impl Link {
    pub fn place(&self) -> Place {
        [self.account.clone(), self.settings.region.clone()]
    }
}

pub fn failure(fault: Finding) -> anyhow::Error {
    anyhow!(fault.message)
}

/// A client of its own, for a command that has no Slipway to ask.
pub async fn connect_once(client: &Client, settings: &Ec2Settings) -> Result<Aws> {
    client_for(settings, credentials(client, settings).await?.0)
}

fn client_for(settings: &Ec2Settings, credentials: Credentials) -> Result<Aws> {
    Aws::new(Settings { region: settings.region.clone(), endpoints: settings.endpoints.clone(), credentials })
}

fn not_configured() -> Finding {
    Finding::no("NotConfigured", "Provider ec2 has no spec.ec2, with its region and credentials")
}

async fn credentials(client: &Client, settings: &Ec2Settings) -> Result<(Credentials, Option<String>)> {
    let Some(name) = &settings.credentials_secret else {
        ensure!(settings.ambient_credentials, "give either credentialsSecret or ambientCredentials: true");
        return Ok((Credentials::Ambient { profile: None }, None));
    };
    let secret = Api::<Secret>::namespaced(client.clone(), SYSTEM_NAMESPACE).get_opt(name).await?;
    let secret =
        secret.with_context(|| format!("credentialsSecret: namespace {SYSTEM_NAMESPACE} has no Secret {name}"))?;
    let text = |key: &str| Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(key)?.0).trim().to_owned());
    let needed = |key: &str| text(key).with_context(|| format!("credentialsSecret: Secret {name} has no key {key}"));
    let credentials = Credentials::Static {
        access_key_id: needed("AWS_ACCESS_KEY_ID")?,
        secret_access_key: needed("AWS_SECRET_ACCESS_KEY")?,
        session_token: text("AWS_SESSION_TOKEN"),
    };
    Ok((credentials, secret.resource_version()))
}
