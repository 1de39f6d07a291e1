//! Signs a call, sends it, and repeats it where that is safe.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials as Keys;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::redirect::Policy;
use reqwest::{Client, Method, RequestBuilder, Response, Url};
use serde_json::Value;

use crate::credentials::Session;
use crate::error::{Cause, chain};
use crate::pace::back_off;
use crate::service::Service;
use crate::xml::Element;
use crate::{Aws, Result};

/// For one attempt. A long poll takes 20 seconds, and so may a large fleet.
const DEADLINE: Duration = Duration::from_secs(60);
const MAX_REPLY_BYTES: usize = 64 << 20;
/// About a quarter of an hour.
const MAX_THROTTLES: u32 = 64;
const MAX_DOUBTS: u32 = 3;

pub struct Call<'a> {
    pub service: Service,
    pub action: &'static str,
    /// Segments that follow the endpoint's own path.
    pub path: &'a [&'a str],
    pub headers: &'a [(&'a str, &'a str)],
    /// With none, the method is GET.
    pub body: Option<String>,
}

/// Loopback is never reached through the proxy that the environment may name.
pub struct Http {
    direct: Client,
    proxied: Client,
}

impl Http {
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but unlike aws-lc it builds in seconds")]
    pub fn new() -> reqwest::Result<Self> {
        // Fails only when it is already installed.
        let _ = rustls::crypto::ring::default_provider().install_default();
        let builder = || {
            Client::builder()
                .user_agent(concat!("slipway/", env!("CARGO_PKG_VERSION")))
                .redirect(Policy::none())
                .connect_timeout(Duration::from_secs(10))
                .timeout(DEADLINE)
                // A call on a connection that AWS is just closing would be left in doubt.
                .pool_idle_timeout(Duration::from_secs(4))
        };
        Ok(Self { direct: builder().no_proxy().build()?, proxied: builder().build()? })
    }

    pub fn request(&self, method: Method, url: Url) -> RequestBuilder {
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        if is_loopback { &self.direct } else { &self.proxied }.request(method, url)
    }
}

impl Aws {
    /// Returns the body of a successful reply.
    pub(crate) async fn send(&self, call: Call<'_>) -> Result<String> {
        let is_read = ["Describe", "Get", "List", "Receive"].iter().any(|verb| call.action.starts_with(verb));
        let bucket = self.pace.bucket(call.service, call.action);
        let (mut throttles, mut doubts) = (0, 0);
        loop {
            bucket.take().await;
            let keyring = self.keyring.lock().clone();
            let session = keyring.session(self.region()).await.map_err(|cause| cause.of(call.action))?;
            let error = match self.attempt(&call, &session).await {
                Ok(body) => return Ok(body),
                Err(cause) => cause.of(call.action),
            };
            if error.is_throttle() && throttles < MAX_THROTTLES {
                bucket.drain();
                throttles += 1;
            } else if is_read && !error.is_refusal() && doubts < MAX_DOUBTS {
                doubts += 1;
            } else {
                if error.blames_credentials() {
                    keyring.forget().await;
                }
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            tokio::time::sleep(back_off(throttles + doubts)).await;
        }
    }

    async fn attempt(&self, call: &Call<'_>, session: &Session) -> Result<String, Cause> {
        let mut url = self.addresses.url(call.service, session.endpoints.get(&call.service))?;
        if let (Ok(mut path), [_, ..]) = (url.path_segments_mut(), call.path) {
            path.pop_if_empty().extend(call.path);
        }
        let request = self.signed(call, url, &session.keys);
        let response = request.map_err(|error| Cause::NoCredentials(format!("{error:#}")))?.send().await;
        let response = response.map_err(|error| Cause::NoReply(chain(error)))?;
        let status = response.status();
        let kind = response.headers().get("x-amzn-errortype").and_then(|kind| kind.to_str().ok()).map(str::to_owned);
        let body = read(response).await?;
        if status.is_success() {
            return Ok(body);
        }
        let (code, message) = fault(kind, &body).ok_or_else(|| Cause::BadReply(format!("HTTP status {status}")))?;
        // A complaint about a signature quotes the signed headers.
        let message = session.keys.session_token().map(|token| message.replace(token, "...")).unwrap_or(message);
        Err(Cause::Answered {
            status: status.as_u16(),
            code: format!("{code:.100}"),
            message: format!("{message:.600}"),
        })
    }

    fn signed(&self, call: &Call, url: Url, keys: &Keys) -> anyhow::Result<RequestBuilder> {
        let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_graphic());
        let are_plain = is_plain(keys.access_key_id()) && keys.session_token().is_none_or(is_plain);
        anyhow::ensure!(are_plain, "the access key ID or the session token has spaces or other stray characters");
        let identity = keys.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.addresses.signing_region(call.service))
            .name(call.service.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build()?;
        let method = if call.body.is_some() { Method::POST } else { Method::GET };
        let body = call.body.clone().unwrap_or_default();
        let headers = call.headers.iter().copied();
        let signable =
            SignableRequest::new(method.as_str(), url.as_str(), headers.clone(), SignableBody::Bytes(body.as_bytes()))?;
        let (signature, _) = sign(signable, &parameters.into())?.into_parts();
        let request = self.http.request(method, url).body(body);
        Ok(headers.chain(signature.headers()).fold(request, |request, (name, value)| request.header(name, value)))
    }
}

pub async fn read(mut response: Response) -> Result<String, Cause> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| Cause::NoReply(chain(error)))? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Cause::BadReply(format!("it is larger than {} MiB", MAX_REPLY_BYTES >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    String::from_utf8(body).map_err(|_| Cause::BadReply("it is not UTF-8".to_owned()))
}

/// The code and message of an error, in the form of any of the services.
fn fault(kind: Option<String>, body: &str) -> Option<(String, String)> {
    if let Ok(json) = serde_json::from_str::<Value>(body) {
        // Such as `com.amazonaws.sqs#QueueDoesNotExist`, or `AccessDeniedException:` and a URL.
        let kind = kind.as_deref().or(json["__type"].as_str())?;
        let code = kind.split(':').next()?.rsplit('#').next()?;
        let message = json["message"].as_str().or(json["Message"].as_str()).unwrap_or_default();
        return Some((code.to_owned(), message.to_owned()));
    }
    let root = Element::parse(body).ok()?;
    let error = root.at("Errors/Error").or(root.at("Error"))?;
    Some((error.optional("Code")?, error.text("Message")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_are_read_in_every_form() {
        let error = "<Error><Code>Code</Code><Message>why</Message></Error>";
        for (kind, body) in [
            (None, format!("<Response><Errors>{error}</Errors></Response>")),
            (None, format!("<ErrorResponse xmlns='x'>{error}</ErrorResponse>")),
            (None, r#"{"__type": "com.amazonaws.sqs#Code", "Message": "why"}"#.to_owned()),
            (Some("Code:http://somewhere/".to_owned()), r#"{"message": "why"}"#.to_owned()),
        ] {
            assert_eq!(fault(kind, &body), Some(("Code".to_owned(), "why".to_owned())), "{body}");
        }
        assert_eq!(fault(None, "<html><body>Bad gateway</body></html>"), None);
    }
}
