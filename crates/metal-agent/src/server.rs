//! The two calls to Slipway.

use std::time::Duration;

use serde::Serialize;
use slipway_metal_protocol::{HELLO_PATH, Hello, LONGEST_HOLD, MAX_BODY_BYTES, Order, REPORT_PATH, Refusal, Report};
use ureq::Agent;

use crate::arguments::Arguments;
use crate::http::{self, Trust};

const PATIENCE: Duration = Duration::from_secs(10);

pub enum CallError {
    /// Only a new boot helps.
    Unauthorized(String),
    TryAgain(String),
}

pub struct Server {
    client: Agent,
    url: String,
}

impl Server {
    pub fn new(arguments: &Arguments) -> anyhow::Result<Self> {
        let config = Agent::config_builder()
            .max_redirects(0)
            .timeout_connect(Some(PATIENCE))
            .timeout_global(Some(LONGEST_HOLD + PATIENCE));
        Ok(Self { client: http::client(config, Trust::Only(arguments.certificate))?, url: arguments.server.clone() })
    }

    pub fn hello(&self, hello: &Hello) -> Result<(), CallError> {
        self.post(HELLO_PATH, None, hello).map(drop)
    }

    pub fn report(&self, key: &str, report: &Report) -> Result<Order, CallError> {
        // The parser's own message may quote the order, which holds secrets.
        serde_json::from_slice(&self.post(REPORT_PATH, Some(key), report)?)
            .map_err(|error| CallError::TryAgain(format!("the order cannot be read at column {}", error.column())))
    }

    fn post(&self, path: &str, key: Option<&str>, body: &impl Serialize) -> Result<Vec<u8>, CallError> {
        let failed = |error| CallError::TryAgain(http::explain(error));
        let body = serde_json::to_vec(body).map_err(|error| CallError::TryAgain(error.to_string()))?;
        let mut request = self.client.post(format!("{}{path}", self.url)).content_type("application/json");
        if let Some(key) = key {
            request = request.header("authorization", format!("Bearer {key}"));
        }
        let mut response = request.send(&body[..]).map_err(failed)?;
        // ureq refuses a body that reaches its limit.
        let answer = response.body_mut().with_config().limit(MAX_BODY_BYTES as u64 + 1).read_to_vec();
        let status = response.status();
        if status.is_success() {
            return answer.map_err(failed);
        }
        let reason = match serde_json::from_slice(&answer.unwrap_or_default()) {
            Ok(Refusal { error }) => format!("{status}: {error:.200}"),
            Err(_) => status.to_string(),
        };
        Err(if status == 401 { CallError::Unauthorized(reason) } else { CallError::TryAgain(reason) })
    }
}
