//! How a DataStore is reached, with its references to Secrets resolved.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client, ResourceExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use slipway_api::DataStore;
use slipway_api::kamaji::{Content, Driver};
use time::OffsetDateTime;

use super::etcd::{self, Etcd};
use super::sql::{self, Kine};
use super::{Account, Store};
use crate::pki::{Authority, Pair, Pki, Subject};

const CONNECT_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Default, PartialEq)]
pub struct Settings {
    pub name: String,
    pub driver: Driver,
    pub endpoints: Vec<String>,
    /// An administrator's name and password.
    pub(super) login: Option<[String; 2]>,
    pub(super) authority: Option<String>,
    pub(super) authority_key: Option<String>,
    /// An administrator's.
    pub(super) identity: Option<Pair>,
    /// The embedded etcd is reached through a socket in this directory.
    pub(super) socket_dir: Option<PathBuf>,
}

impl Settings {
    pub(super) async fn read(client: &Client, store: &DataStore) -> Result<Self> {
        let (spec, read) = (&store.spec, async |field, content| read_content(client, content).await.context(field));
        ensure!(spec.driver != Driver::Nats, "the driver NATS is not supported; use etcd, PostgreSQL or MySQL");
        ensure!(spec.embedded.is_none(), "spec.embedded: only DataStore default of `slipway up` can have it");
        let (name, endpoints) = (store.name_any(), spec.endpoints.clone());
        let mut settings = Self { name, driver: spec.driver, endpoints, ..Self::default() };
        if let Some(login) = &spec.basic_auth {
            let name = read("spec.basicAuth.username", &login.username).await?;
            let password = read("spec.basicAuth.password", &login.password).await?;
            settings.login = Some([name, password].map(|text| text.trim_end_matches(['\r', '\n']).to_owned()));
        }
        let Some(tls) = &spec.tls_config else { return Ok(settings) };
        let authority = &tls.certificate_authority;
        settings.authority =
            Some(read("spec.tlsConfig.certificateAuthority.certificate", &authority.certificate).await?);
        if let Some(key) = authority.private_key.as_ref().filter(|_| spec.driver == Driver::Etcd) {
            settings.authority_key = Some(read("spec.tlsConfig.certificateAuthority.privateKey", key).await?);
            settings.issuer().context("spec.tlsConfig.certificateAuthority")?;
        }
        if let Some(own) = &tls.client_certificate {
            settings.identity = Some(Pair {
                certificate: read("spec.tlsConfig.clientCertificate.certificate", &own.certificate).await?,
                key: read("spec.tlsConfig.clientCertificate.privateKey", &own.private_key).await?,
            });
        }
        settings.tls().context("spec.tlsConfig")?;
        Ok(settings)
    }

    pub async fn connect(self: &Arc<Self>, account: &Account) -> Result<Box<dyn Store>> {
        let is_administrator = self.login.as_ref().is_some_and(|[name, _]| *name == account.user)
            || self.identity.as_ref().is_some_and(|own| own.names(&account.user));
        ensure!(
            !is_administrator,
            "dataStoreUsername {:?} is the administrator of DataStore {}",
            account.user,
            self.name
        );
        let connect = async {
            anyhow::Ok::<Box<dyn Store>>(match self.driver {
                Driver::Etcd => Box::new(Etcd::connect(self, account.clone()).await?),
                _ => Box::new(Kine::connect(self.clone(), account.clone()).await?),
            })
        };
        let outcome = tokio::time::timeout(CONNECT_LIMIT, connect).await.context("no answer").flatten();
        outcome.with_context(|| format!("cannot reach DataStore {}", self.name))
    }

    /// Puts among a control plane's files what it needs to log in.
    pub fn equip(&self, account: &Account, pki: &mut Pki, now: OffsetDateTime) -> Result<()> {
        let identity = match self.driver {
            Driver::Etcd => {
                let user = Subject { name: &account.user, ..Subject::default() };
                Some(self.issuer()?.renew(pki.pair("datastore-client"), &user, now)?)
            }
            // There the certificate only opens the connection, and the password says who it is.
            _ => self.identity.clone(),
        };
        pki.0.retain(|name, _| !name.starts_with("datastore-"));
        identity.into_iter().for_each(|pair| pki.set_pair("datastore-client", pair));
        pki.0.extend(self.authority.clone().map(|text| ("datastore-ca.crt".to_owned(), text)));
        let server = self.endpoints.first().filter(|_| self.driver != Driver::Etcd).cloned().unwrap_or_default();
        let config = [
            ("DB_CONNECTION_STRING", &server),
            ("DB_SCHEMA", &account.schema),
            ("DB_USER", &account.user),
            ("DB_PASSWORD", &account.password),
        ];
        pki.0.extend(config.map(|(name, text)| (name.to_owned(), text.clone())));
        Ok(())
    }

    /// Of the keys that a control plane's API server writes.
    pub fn prefix(&self, account: &Account) -> String {
        if self.driver == Driver::Etcd { format!("/{}", account.schema) } else { sql::PREFIX.to_owned() }
    }

    /// Of an etcd's members.
    pub fn urls(&self) -> Vec<String> {
        self.endpoints.iter().map(|member| format!("https://{member}")).collect()
    }

    pub fn is_embedded(&self) -> bool {
        self.socket_dir.is_some()
    }

    /// Whether one client certificate is good for both.
    pub fn shares_authority_with(&self, other: &Self) -> bool {
        self.authority.as_deref().map(str::trim) == other.authority.as_deref().map(str::trim)
    }

    pub(super) fn issuer(&self) -> Result<Authority> {
        let (certificate, key) = self.authority.clone().zip(self.authority_key.clone()).context("it has no key")?;
        Authority::load(&Pair { certificate, key })
    }

    /// `None` where connections are plain.
    pub(super) fn tls(&self) -> Result<Option<rustls::ClientConfig>> {
        let Some(authority) = &self.authority else { return Ok(None) };
        let certificates = |text: &str| Vec::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(certificates(authority));
        ensure!(!roots.is_empty(), "the authority's certificate is not in PEM");
        let config = rustls::ClientConfig::builder_with_provider(slipway_programs::tls_provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let root = Subject { name: etcd::ROOT, ..Subject::default() };
        let identity = match &self.identity {
            Some(given) => given.clone(),
            None if self.is_embedded() => self.issuer()?.issue(&root, OffsetDateTime::now_utc())?,
            None => return Ok(Some(config.with_no_client_auth())),
        };
        let key =
            PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).ok().context("the client's key is not in PEM")?;
        Ok(Some(config.with_client_auth_cert(certificates(&identity.certificate), key)?))
    }
}

/// The host is without the brackets of an IPv6 address.
pub(super) fn host_and_port(endpoint: &str) -> Result<(&str, u16)> {
    let parts =
        endpoint.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
    parts.with_context(|| format!("the endpoint {endpoint:?} is not host:port"))
}

async fn read_content(client: &Client, content: &Content) -> Result<String> {
    let bytes = match (&content.content, &content.secret_reference) {
        (Some(bytes), _) => bytes.clone(),
        (None, Some(place)) if !place.name.is_empty() && !place.namespace.is_empty() => {
            let secret = Api::<Secret>::namespaced(client.clone(), &place.namespace).get_opt(&place.name).await?;
            secret.and_then(|secret| secret.data?.remove(&place.key_path)).with_context(|| {
                format!("there is no Secret {}/{} with the key {}", place.namespace, place.name, place.key_path)
            })?
        }
        _ => bail!("give content, or a secretReference with a name and a namespace"),
    };
    String::from_utf8(bytes.0).ok().context("it is not text")
}
