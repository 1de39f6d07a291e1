//! Slipway's connection to one running control plane.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use futures::FutureExt;
use kube::Client;
use slipway_api::kamaji::NetworkProfile;
use slipway_api::names;
use slipway_host::Endpoint;
use slipway_operator::{Credentials, Tenant};
use time::OffsetDateTime;

use crate::description::Description;
use crate::kubeconfig::{self, Kubeconfig};
use crate::pki::{Authority, SUPERUSER_GROUP, Subject};
use crate::site::Site;
use crate::tokens::Tokens;

const PROBE_PERIOD: Duration = Duration::from_millis(25);
const PROBE_ROUND: Duration = Duration::from_secs(1);

/// Replaced whenever the control plane's certificates change.
pub struct Session {
    pub tenant: Arc<Tenant>,
    pub version: &'static str,
    pub network: NetworkProfile,
    /// Where the API server listens, in its own network.
    own_address: SocketAddr,
    pub(crate) site: Option<Site>,
    authority: Authority,
    admin: Kubeconfig,
    tokens: Tokens,
}

impl Session {
    pub(crate) fn new(plane: &Description, endpoint: Endpoint) -> Result<Self> {
        let authority = plane.pki.authority("ca")?;
        Ok(Self {
            tenant: Arc::new(Tenant::new(connect(&plane.id, &authority, endpoint)?)),
            version: plane.release.version,
            network: plane.network.clone(),
            own_address: plane.address,
            site: plane.site.clone(),
            authority,
            admin: Kubeconfig::parse(plane.pki.file("admin.conf")?)?,
            tokens: Tokens::default(),
        })
    }

    /// Whether nodes outside its own network can reach the API server.
    pub fn has_site(&self) -> bool {
        self.site.is_some()
    }

    /// Where every node that can reach the API server does.
    pub fn site_address(&self) -> SocketAddr {
        self.site.as_ref().map_or(self.own_address, |site| site.address.into())
    }

    pub fn site_server(&self) -> String {
        format!("https://{}", self.site_address())
    }

    /// For nodes in its own network. It stays the same when the site address changes.
    pub fn own_server(&self) -> String {
        format!("https://{}", self.own_address)
    }

    pub fn authority_pem(&self) -> &str {
        &self.authority.certificate
    }

    /// An administrator's kubeconfig, whose context is called `name`.
    pub fn kubeconfig(&self, name: &str) -> Result<String> {
        self.admin.render(name)
    }

    /// A kubelet's client certificate and key. Unlike a bootstrap token, it is good for one node name only.
    pub fn node_identity(&self, node: &str) -> Result<String> {
        let subject = Subject { name: &format!("system:node:{node}"), group: Some("system:nodes"), hosts: &[] };
        let pair = self.authority.issue(&subject, OffsetDateTime::now_utc())?;
        Ok(pair.certificate + &pair.key)
    }

    pub async fn bootstrap_token(&self) -> Result<String> {
        self.tokens.current(&self.tenant.client).await
    }
}

/// A superuser's client that goes straight to the API server, round the gateway.
pub(crate) fn connect(id: &str, authority: &Authority, endpoint: Endpoint) -> Result<Client> {
    let subject = Subject { name: names::MANAGER, group: Some(SUPERUSER_GROUP), hosts: &[] };
    let pair = authority.issue(&subject, OffsetDateTime::now_utc())?;
    let credentials = Credentials {
        server_name: names::server_name(id),
        authority: authority.der(),
        certificate: kubeconfig::encode(&pair.certificate),
        key: kubeconfig::encode(&pair.key),
    };
    let dial = move || {
        let endpoint = endpoint.clone();
        async move { endpoint.connect().await }.boxed()
    };
    slipway_operator::client(credentials, Arc::new(dial))
}

pub(crate) const IS_READY: &str = "/readyz";
/// The last of the namespaces that a new API server makes for itself.
pub(crate) const TAKES_OBJECTS: &str = "/api/v1/namespaces/kube-node-lease";

/// Waits until `path` answers. Gives up after about a second, so that the caller can look at what else has happened.
pub(crate) async fn wait_for(client: &Client, path: &str) -> Result<()> {
    let deadline = Instant::now() + PROBE_ROUND;
    loop {
        match client.send(http::Request::get(path).body(Vec::new().into())?).await {
            Ok(answer) if answer.status().is_success() => return Ok(()),
            _ if Instant::now() < deadline => tokio::time::sleep(PROBE_PERIOD).await,
            Ok(answer) => {
                let (status, body) = (answer.status(), answer.into_body().collect_bytes().await?);
                let failing = String::from_utf8_lossy(&body)
                    .lines()
                    .filter_map(|line| line.strip_prefix("[-]"))
                    .collect::<Vec<_>>()
                    .join(", ");
                return Err(anyhow!("{path} answers {status} {failing}"));
            }
            Err(error) => return Err(error.into()),
        }
    }
}
