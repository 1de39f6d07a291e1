//! Slipway's connection to one running control plane.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use kube::Client;
use slipway_api::kamaji::{Hosted, NetworkProfile};
use slipway_api::names;
use slipway_operator::{Credentials, Dial, Tenant};
use time::OffsetDateTime;

use crate::description::{Description, Role};
use crate::hosting::Place;
use crate::kubeconfig::{self, Kubeconfig};
use crate::pki::{Authority, Pki, SUPERUSER_GROUP, Subject};
use crate::tokens::Tokens;

const PROBE_PERIOD: Duration = Duration::from_millis(25);
const PROBE_ROUND: Duration = Duration::from_secs(1);

/// Replaced whenever the control plane's certificates, addresses or version change.
pub struct Session {
    pub tenant: Arc<Tenant>,
    /// That of its add-ons and new nodes. No replica has an earlier one.
    pub version: String,
    pub network: NetworkProfile,
    pub(crate) place: Place,
    pub(crate) role: Role,
    pub(crate) hosted: Hosted,
    pub(crate) credentials: Credentials,
    authority: Authority,
    admin: Kubeconfig,
    tokens: Tokens,
}

impl Session {
    pub(crate) fn new(plane: &Description, version: &str, hosted: Hosted) -> Result<Self> {
        let credentials = credentials(&plane.pki)?;
        Ok(Self {
            tenant: Arc::new(Tenant::new(slipway_operator::client(credentials.clone(), plane.place.dial.clone())?)),
            credentials,
            version: version.to_owned(),
            network: plane.spec.network_profile.clone(),
            place: plane.place.clone(),
            role: plane.role,
            hosted,
            authority: plane.pki.authority("ca")?,
            admin: Kubeconfig::parse(plane.pki.file("admin.conf")?)?,
            tokens: Tokens::default(),
        })
    }

    /// Whether nodes outside its own network can reach the API server.
    pub fn has_site(&self) -> bool {
        self.place.advertised.is_some()
    }

    /// Where every node that can reach the API server does.
    pub fn site_server(&self) -> String {
        self.place.for_nodes.url()
    }

    /// For nodes in its own network. It stays the same when the site address changes.
    pub fn own_server(&self) -> String {
        self.place.local_server()
    }

    /// Every authority that is trusted, the current one first.
    pub fn authority_pem(&self) -> &str {
        &self.admin.authority
    }

    /// Stands for the current authority.
    pub fn authority_id(&self) -> String {
        slipway_programs::sha256(self.authority.certificate.as_bytes())[..16].to_owned()
    }

    /// A kubelet's client certificate and key. Unlike a bootstrap token, it is good for one node name only.
    pub fn node_identity(&self, node: &str) -> Result<String> {
        let subject =
            Subject { name: &format!("system:node:{node}"), group: Some("system:nodes"), ..Subject::default() };
        let pair = self.authority.issue(&subject, OffsetDateTime::now_utc())?;
        Ok(pair.certificate + &pair.key)
    }

    pub async fn bootstrap_token(&self) -> Result<String> {
        self.tokens.current(&self.tenant.client).await
    }
}

/// A superuser's client that goes straight to the API server, round the gateway.
pub(crate) fn connect(pki: &Pki, dial: Dial) -> Result<Client> {
    slipway_operator::client(credentials(pki)?, dial)
}

fn credentials(pki: &Pki) -> Result<Credentials> {
    let subject = Subject { name: names::MANAGER, group: Some(SUPERUSER_GROUP), ..Subject::default() };
    let pair = pki.authority("ca")?.issue(&subject, OffsetDateTime::now_utc())?;
    Ok(Credentials {
        // Every serving certificate has it, also one that Kamaji has made.
        server_name: "kubernetes".to_owned(),
        authorities: pem::parse_many(pki.file("ca-bundle.crt")?)?.into_iter().map(pem::Pem::into_contents).collect(),
        certificate: kubeconfig::encode(&pair.certificate),
        key: kubeconfig::encode(&pair.key),
    })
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
