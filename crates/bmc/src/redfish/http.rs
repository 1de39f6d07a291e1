//! Sends a request to one origin and no other, and repeats it while the BMC is away or busy.

use std::error::Error as StdError;
use std::time::Duration;
use std::{io, iter};

use reqwest::header::{ACCEPT, CONTENT_TYPE, IF_MATCH};
use reqwest::redirect::Policy;
use reqwest::{Client, Method, Url};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::reply::Reply;
use crate::address::{Address, Protocol};
use crate::{Error, Result, Settings, Trust};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
const READ_LIMIT: Duration = Duration::from_secs(10);
const CHANGE_LIMIT: Duration = Duration::from_secs(20);
// No attempt begins later than this after the first.
const PATIENCE_WHEN_AWAY: Duration = Duration::from_secs(5);
const PATIENCE_WHEN_BUSY: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const MOST_REDIRECTS: usize = 3;

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub body: Option<&'a Value>,
    pub etag: Option<&'a str>,
    /// Whether it may be sent again when it may have had its effect.
    pub is_repeatable: bool,
}

impl<'a> Request<'a> {
    pub fn change(method: Method, url: &'a Url, body: &'a Value) -> Self {
        Self { method, url, body: Some(body), etag: None, is_repeatable: true }
    }
}

pub struct Http {
    client: Client,
    origin: Url,
    username: String,
    password: String,
}

impl Http {
    pub fn new(address: &Address, settings: &Settings) -> Result<Self> {
        if settings.username.contains(':') {
            return Err(Error::BadSettings("Redfish allows no colon in a user name".into()));
        }
        let (scheme, trust) = match address.protocol {
            // Any trust would do for plain HTTP, and this one does not read the host's authorities.
            Protocol::Redfish { has_tls: false, .. } => ("http", &Trust::Any),
            _ => ("https", &settings.trust),
        };
        let origin = format!("{scheme}://{}", address.authority()).parse();
        let origin = origin.map_err(|why| Error::BadSettings(format!("the BMC's address is not valid: {why}")))?;
        let client = Client::builder()
            .user_agent(concat!("slipway/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(trust.config()?)
            .no_proxy()
            .redirect(Policy::none())
            // Some BMCs know a header only by its usual spelling.
            .http1_title_case_headers()
            .connect_timeout(CONNECT_LIMIT)
            .build()
            .map_err(|why| Error::BadSettings(format!("cannot make an HTTP client: {why}")))?;
        Ok(Self { client, origin, username: settings.username.clone(), password: settings.password.clone() })
    }

    /// Every link and redirect passes through here, so the password goes nowhere else.
    pub fn resolve(&self, link: &str) -> Result<Url> {
        let is_ours = |url: &Url| url.origin() == self.origin.origin() && url.authority() == self.origin.authority();
        let url = self.origin.join(link).ok().filter(is_ours);
        url.ok_or_else(|| Error::Refused(format!("the BMC points away from {}, which is not followed", self.origin)))
    }

    pub async fn get(&self, url: &Url) -> Result<Reply> {
        let request = Request { method: Method::GET, url, body: None, etag: None, is_repeatable: true };
        let reply = self.send(request).await?.success()?;
        if !reply.body.is_object() {
            return Err(Error::Refused("the BMC's reply is not a JSON object; is this a Redfish service?".into()));
        }
        Ok(reply)
    }

    /// A refusal is a reply, unless no other form of the request could fare better.
    pub async fn send(&self, request: Request<'_>) -> Result<Reply> {
        let mut url = request.url.clone();
        for _ in 0..=MOST_REDIRECTS {
            let reply = self.persist(&Request { url: &url, ..request.clone() }).await?;
            match (reply.status.as_u16(), &reply.location) {
                (301 | 302 | 307 | 308, Some(location)) => url = self.resolve(location)?,
                (401, _) => return Err(reply.refusal()),
                _ => return Ok(reply),
            }
        }
        Err(Error::Refused(format!("the BMC redirects more than {MOST_REDIRECTS} times")))
    }

    async fn persist(&self, request: &Request<'_>) -> Result<Reply> {
        let (begun, mut pause) = (Instant::now(), FIRST_PAUSE);
        loop {
            let (error, patience) = match self.attempt(request).await {
                Ok(Ok(reply)) if reply.is_busy() => {
                    pause = pause.max(reply.retry_after.unwrap_or_default()).min(LONGEST_PAUSE);
                    (reply.refusal(), PATIENCE_WHEN_BUSY)
                }
                Ok(outcome) => return outcome,
                Err(fault) => (self.explain(&fault), PATIENCE_WHEN_AWAY),
            };
            if !request.is_repeatable || !matches!(error, Error::Unreachable(_)) || begun.elapsed() + pause > patience {
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    async fn attempt(&self, request: &Request<'_>) -> reqwest::Result<Result<Reply>> {
        let mut builder = self.client.request(request.method.clone(), request.url.clone());
        builder = builder.basic_auth(&self.username, Some(&self.password));
        builder = builder.header(ACCEPT, "application/json").header("odata-version", "4.0");
        if let Some(etag) = request.etag {
            builder = builder.header(IF_MATCH, etag);
        }
        builder = match request.body {
            Some(body) => builder.header(CONTENT_TYPE, "application/json").body(body.to_string()).timeout(CHANGE_LIMIT),
            None => builder.timeout(READ_LIMIT),
        };
        Reply::read(request.method.clone(), builder.send().await?).await
    }

    fn explain(&self, fault: &reqwest::Error) -> Error {
        let bmc = self.origin.authority();
        let cause = iter::successors(Some(fault as &dyn StdError), |error| cause_of(*error)).last().unwrap_or(fault);
        match cause.downcast_ref() {
            Some(rustls::Error::General(distrust)) => Error::BadSettings(format!("at {bmc}, {distrust}")),
            Some(other) => Error::Refused(format!("TLS with {bmc} fails: {other}")),
            None if fault.is_timeout() => Error::Unreachable(format!("no answer to Redfish from {bmc} in time")),
            None => Error::Unreachable(format!("no answer to Redfish from {bmc}: {cause}")),
        }
    }
}

/// The `source` of an I/O error skips the error that it wraps.
fn cause_of<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref::<io::Error>() {
        Some(wrapper) => wrapper.get_ref().map(|inner| inner as _),
        None => error.source(),
    }
}
