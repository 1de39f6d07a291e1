//! A BMC's reply, read within bounds.

use std::time::Duration;

use reqwest::header::{ETAG, HeaderName, LOCATION, RETRY_AFTER};
use reqwest::{Method, Response, StatusCode, Url};
use serde_json::Value;

use crate::{Error, Result};

const MAX_BYTES: usize = 1 << 20;
const MAX_QUOTED_CHARACTERS: usize = 200;

pub struct Reply {
    method: Method,
    pub url: Url,
    pub status: StatusCode,
    /// Null if it is not JSON.
    pub body: Value,
    pub etag: Option<String>,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
}

impl Reply {
    /// The outer error is the connection's, which may pass.
    pub async fn read(method: Method, mut response: Response) -> reqwest::Result<Result<Self>> {
        let mut content = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if content.len() + chunk.len() > MAX_BYTES {
                return Ok(Err(Error::Refused(format!("the BMC's reply is larger than {} MiB", MAX_BYTES >> 20))));
            }
            content.extend_from_slice(&chunk);
        }
        let body: Value = serde_json::from_str(&String::from_utf8_lossy(&content)).unwrap_or_default();
        let header = |name: HeaderName| response.headers().get(name)?.to_str().ok();
        let is_usable = |etag: &&str| !etag.is_empty() && etag.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        Ok(Ok(Self {
            method,
            url: response.url().clone(),
            status: response.status(),
            etag: header(ETAG).or(body["@odata.etag"].as_str()).filter(is_usable).map(str::to_owned),
            location: header(LOCATION).map(str::to_owned),
            retry_after: header(RETRY_AFTER).and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs),
            body,
        }))
    }

    pub fn is_busy(&self) -> bool {
        // To a change, 500 is how some BMCs refuse a field.
        matches!(self.status.as_u16(), 408 | 429 | 502..=504) || (self.status == 500 && self.method == Method::GET)
    }

    pub fn is_about_etag(&self) -> bool {
        let explanation = self.explanation().to_ascii_lowercase();
        let says_so = ["etag", "if-match", "precondition"].iter().any(|word| explanation.contains(word));
        matches!(self.status.as_u16(), 412 | 428) || (self.status == 400 && says_so)
    }

    pub fn success(self) -> Result<Self> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal()) }
    }

    pub fn refusal(&self) -> Error {
        let mut message = format!("the BMC answers {} {} with {}", self.method, quote(self.url.path()), self.status);
        if !self.explanation().is_empty() {
            message = format!("{message}: {}", quote(self.explanation()));
        }
        match self.status.as_u16() {
            401 | 403 => Error::Unauthorized(message),
            _ if self.is_busy() => Error::Unreachable(message),
            _ => Error::Refused(message),
        }
    }

    fn explanation(&self) -> &str {
        let error = &self.body["error"];
        let detail = &error["@Message.ExtendedInfo"][0];
        [&detail["Message"], &error["message"], &detail["MessageId"]].into_iter().find_map(Value::as_str).unwrap_or("")
    }
}

/// Makes a BMC's words fit for a log or a condition.
fn quote(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_QUOTED_CHARACTERS).collect()
}
