//! The keys that calls are signed with.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials as Keys;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_types::service_config::ServiceConfigKey;
use reqwest::Url;
use tokio::sync::Mutex;

use crate::error::{Cause, chain};
use crate::service::{Service, endpoint};

const DEADLINE: Duration = Duration::from_secs(60);
/// Keys are renewed this long before they expire.
const MARGIN: Duration = Duration::from_secs(120);

#[derive(Clone, PartialEq)]
pub enum Credentials {
    Static {
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
    },
    /// The named profile and nothing else. Without one, AWS's usual chain, which ends at the metadata service.
    /// Either way, endpoints that the environment or the profile sets count where ours set none.
    Ambient {
        profile: Option<String>,
    },
}

impl fmt::Debug for Credentials {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Static { .. } => formatter.debug_struct("Static").finish_non_exhaustive(),
            Self::Ambient { profile } => formatter.debug_struct("Ambient").field("profile", profile).finish(),
        }
    }
}

/// The region that the environment or a profile names. The metadata service is not asked.
pub async fn ambient_region(profile: Option<&str>) -> Option<String> {
    let mut from_file = ProfileFileRegionProvider::builder();
    if let Some(profile) = profile {
        from_file = from_file.profile_name(profile);
    }
    let chain = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new()).or_else(from_file.build());
    Some(chain.region().await?.to_string())
}

pub(crate) struct Session {
    pub keys: Keys,
    pub endpoints: BTreeMap<Service, Url>,
}

pub(crate) struct Keyring {
    pub source: Credentials,
    /// Locked while it is renewed, so that many calls cause one renewal.
    session: Mutex<Option<Arc<Session>>>,
}

impl Keyring {
    pub fn new(source: Credentials) -> Self {
        Self { source, session: Mutex::default() }
    }

    pub async fn session(&self, region: &str) -> Result<Arc<Session>, Cause> {
        let current = async {
            let mut cached = self.session.lock().await;
            let lasts = |keys: &Keys| keys.expiry().is_none_or(|expiry| SystemTime::now() + MARGIN < expiry);
            match cached.clone().filter(|session| lasts(&session.keys)) {
                Some(session) => Ok(session),
                None => Ok(cached.insert(self.open(region).await?.into()).clone()),
            }
        };
        let late = |_| Cause::NoCredentials(format!("none were found within {DEADLINE:?}"));
        tokio::time::timeout(DEADLINE, current).await.map_err(late)?
    }

    /// Keys in a file have no expiry, but are replaced all the same.
    pub async fn forget(&self) {
        *self.session.lock().await = None;
    }

    async fn open(&self, region: &str) -> Result<Session, Cause> {
        match &self.source {
            Credentials::Static { access_key_id, secret_access_key, session_token } => {
                // Secrets made from files tend to end in a line break.
                let token = session_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
                let (id, secret) = (access_key_id.trim(), secret_access_key.trim());
                let keys = Keys::new(id, secret, token.map(str::to_owned), None, "static");
                Ok(Session { keys, endpoints: BTreeMap::new() })
            }
            // Boxed, because it is large and would be part of every call's future.
            Credentials::Ambient { profile } => Box::pin(ambient(region, profile.as_deref())).await,
        }
    }
}

async fn ambient(region: &str, profile: Option<&str>) -> Result<Session, Cause> {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring)).build_https();
    let region = Region::new(region.to_owned());
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).region(region.clone()).http_client(http.clone());
    if let Some(profile) = profile {
        // The usual chain would prefer the environment's keys, which may be another account's.
        let config = ProviderConfig::without_region().with_region(Some(region)).with_http_client(http);
        let only = ProfileFileCredentialsProvider::builder().configure(&config).profile_name(profile).build();
        loader = loader.profile_name(profile).credentials_provider(only);
    }
    let config = loader.load().await;
    let provider = config.credentials_provider().ok_or_else(|| Cause::NoCredentials("no source".to_owned()))?;
    let keys = provider.provide_credentials().await.map_err(|error| Cause::NoCredentials(chain(error)))?;
    let mut endpoints = BTreeMap::new();
    for service in Service::ALL {
        if let Some(text) = ambient_endpoint(&config, service) {
            let bad = |error| Cause::NotSent(format!("AWS_ENDPOINT_URL, or the profile's endpoint_url: {error:#}"));
            endpoints.insert(service, endpoint(&text).map_err(bad)?);
        }
    }
    Ok(Session { keys, endpoints })
}

fn ambient_endpoint(config: &SdkConfig, service: Service) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id(service.id()).env("AWS_ENDPOINT_URL").profile("endpoint_url");
    let own = config.service_config().zip(key.build().ok()).and_then(|(settings, key)| settings.load_config(key));
    own.or_else(|| config.endpoint_url().map(str::to_owned))
}
