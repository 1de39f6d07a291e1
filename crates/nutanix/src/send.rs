//! Sends a call, and repeats it. Every change has a request id, so repeating is always safe.

use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, IF_MATCH};
use reqwest::{Method, RequestBuilder, Response};
use serde_json::Value;

use crate::{Cause, Credentials, Prism, RequestId, Result};

const MAX_REPLY_BYTES: usize = 32 << 20;
const MOST_REPEATS: u32 = 3;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Call<'a> {
    /// Completes "cannot ...", and names its rate limit.
    pub operation: &'static str,
    pub method: Method,
    pub path: Vec<String>,
    pub query: Vec<(&'static str, String)>,
    pub body: Option<&'a Value>,
    pub etag: Option<&'a str>,
    pub request_id: Option<RequestId>,
}

impl Call<'_> {
    pub fn new(operation: &'static str, path: &[&str]) -> Self {
        Self { operation, path: path.iter().map(|segment| (*segment).to_owned()).collect(), ..Self::default() }
    }
}

pub struct Reply {
    pub body: Value,
    pub etag: Option<String>,
}

impl Prism {
    /// For a path that starts with its namespace's place, and lacks the version.
    pub(crate) async fn call(&self, namespace: &'static str, mut call: Call<'_>) -> Result<Reply> {
        call.path.splice(..0, [namespace.to_owned(), self.version(namespace).await?.to_string()]);
        let outcome = self.send(&call).await;
        if outcome.as_ref().is_err_and(|error| matches!(error.cause, Cause::Status(404))) {
            // Prism may have been upgraded, and have dropped the version.
            self.versions.forget(namespace);
        }
        outcome
    }

    pub(crate) async fn send(&self, call: &Call<'_>) -> Result<Reply> {
        let mut repeats = 0;
        loop {
            let error = match self.attempt(call).await {
                Ok(reply) => return Ok(reply),
                Err(cause) => cause.of(call.operation),
            };
            let may_pass =
                matches!(error.cause, Cause::NoReply(_)) || matches!(error.status(), Some(408 | 429 | 502..));
            if !may_pass || repeats == MOST_REPEATS {
                return Err(error);
            }
            tracing::debug!(%error, "trying again");
            tokio::time::sleep((FIRST_BACK_OFF * (1 << repeats)).mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            repeats += 1;
        }
    }

    async fn attempt(&self, call: &Call<'_>) -> Result<Reply, Cause> {
        self.pace.wait(call.operation).await;
        let credentials = self.login.take().ok_or(Cause::Unauthorized)?;
        let response = self.request(call, credentials.clone()).send().await.map_err(Cause::no_reply)?;
        let (status, headers) = (response.status(), response.headers());
        self.pace.learn(call.operation, headers);
        if status.as_u16() < 500 {
            self.login.note(&credentials, status != 401);
        }
        let etag = headers.get("etag").or(headers.get("x-ntnx-etag")).and_then(|tag| tag.to_str().ok());
        let (etag, content) = (etag.map(str::to_owned), read(response).await?);
        match serde_json::from_slice(&content) {
            body if !status.is_success() => Err(Cause::from_reply(status.as_u16(), &body.unwrap_or_default())),
            Ok(body) => Ok(Reply { body, etag }),
            Err(_) if status == 204 => Ok(Reply { body: Value::Null, etag }),
            Err(_) => Err(Cause::BadReply("the reply is not JSON; is this Prism Central?".to_owned())),
        }
    }

    fn request(&self, call: &Call, Credentials(name, value): Credentials) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(&call.path);
        }
        if !call.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&call.query);
        }
        let mut request = self.http.request(call.method.clone(), url).header(name, value);
        if let Some(etag) = call.etag {
            request = request.header(IF_MATCH, etag);
        }
        if let Some(id) = call.request_id {
            request = request.header("ntnx-request-id", id.to_string());
        }
        match call.body {
            Some(body) => request.header(CONTENT_TYPE, "application/json").body(body.to_string()),
            None if call.method == Method::POST => request.header(CONTENT_LENGTH, 0),
            None => request,
        }
        .header(ACCEPT, "application/json")
    }
}

async fn read(mut response: Response) -> Result<Vec<u8>, Cause> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(Cause::no_reply)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(Cause::BadReply(format!("the reply is larger than {} MiB", MAX_REPLY_BYTES >> 20)));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
