//! Credentials in the form of Nutanix's Secret, and the care that keeps wrong ones from locking an account.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde_json::Value;
use tokio::time::Instant;

const API_KEY: &str = "x-ntnx-api-key";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5 * 60);

/// The header that carries them.
#[derive(Clone, Debug, PartialEq)]
pub struct Credentials(pub(crate) HeaderName, pub(crate) HeaderValue);

impl Credentials {
    /// The key of the Secret.
    pub const KEY: &str = "credentials";

    /// Only the first entry counts. No error quotes the content.
    pub fn parse(content: &[u8]) -> Result<Self> {
        let all: Value = serde_json::from_slice(content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content))
            .map_err(|error| anyhow!("it is not JSON, at line {} column {}", error.line(), error.column()))?;
        let first = all.get(0).context("it must be a list with at least one entry")?;
        let field = |name: &str| {
            let value = first["data"]["prismCentral"][name].as_str().filter(|value| !value.is_empty());
            value.with_context(|| format!("[0].data.prismCentral.{name} is missing or empty"))
        };
        let (name, value) = match first["type"].as_str() {
            Some("api_key") => (HeaderName::from_static(API_KEY), field("apiKey")?.trim().to_owned()),
            Some("basic_auth") => match (field("username")?, field("password")?) {
                (user, key) if user.eq_ignore_ascii_case(API_KEY) => (HeaderName::from_static(API_KEY), key.to_owned()),
                (user, password) => {
                    ensure!(!user.contains(':'), "[0].data.prismCentral.username cannot have a colon");
                    (AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
                }
            },
            _ => bail!("[0].type must be basic_auth or api_key"),
        };
        let mut value = HeaderValue::from_str(&value).ok().context("the API key has control characters")?;
        value.set_sensitive(true);
        Ok(Self(name, value))
    }
}

/// After a refusal, the same credentials are tried by one call at a time, at growing intervals.
pub(crate) struct Login(Mutex<State>);

struct State {
    credentials: Credentials,
    /// The present pause, and its end.
    pause: Option<(Duration, Instant)>,
}

impl Login {
    pub fn new(credentials: Credentials) -> Self {
        Self(Mutex::new(State { credentials, pause: None }))
    }

    pub fn set(&self, credentials: Credentials) {
        let mut state = self.0.lock();
        if state.credentials != credentials {
            *state = State { credentials, pause: None };
        }
    }

    /// `None` during a pause.
    pub fn take(&self) -> Option<Credentials> {
        let mut state = self.0.lock();
        if let Some((length, end)) = &mut state.pause {
            if Instant::now() < *end {
                return None;
            }
            *length = LONGEST_PAUSE.min(*length * 2);
            *end = Instant::now() + *length;
        }
        Some(state.credentials.clone())
    }

    pub fn note(&self, used: &Credentials, was_accepted: bool) {
        let mut state = self.0.lock();
        if state.credentials == *used {
            let first = (SHORTEST_PAUSE, Instant::now() + SHORTEST_PAUSE);
            state.pause = (!was_accepted).then(|| state.pause.unwrap_or(first));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(kind: &str, fields: Value) -> Result<Credentials> {
        Credentials::parse(json!([{"type": kind, "data": {"prismCentral": fields}}, 7]).to_string().as_bytes())
    }

    #[test]
    fn every_form_becomes_its_header() {
        let basic = parse("basic_auth", json!({"username": "u", "password": "p"})).unwrap();
        assert_eq!((basic.0.as_str(), basic.1.as_bytes()), ("authorization", &b"Basic dTpw"[..]));
        let key = parse("api_key", json!({"apiKey": "hunter2"})).unwrap();
        assert_eq!((key.0.as_str(), key.1.as_bytes()), (API_KEY, &b"hunter2"[..]));
        assert_eq!(parse("basic_auth", json!({"username": "X-NTNX-api-key", "password": "hunter2"})).unwrap(), key);
        assert!(!format!("{key:?}").contains("hunter2"));
    }

    #[test]
    fn a_fault_is_named_and_the_secret_is_not() {
        for (outcome, cause) in [
            (parse("basic_auth", json!({"password": "hunter2"})), "prismCentral.username"),
            (parse("hunter2", json!({})), "[0].type"),
            (parse("api_key", json!({"apiKey": "hunter2\nx"})), "control characters"),
            (Credentials::parse(b"[]"), "at least one"),
            (Credentials::parse(b"[\nhunter2"), "line 2"),
        ] {
            let said = format!("{:#}", outcome.unwrap_err());
            assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn refused_credentials_are_seldom_tried_and_new_ones_at_once() {
        let (login, mut tries) = (Login::new(parse("api_key", json!({"apiKey": "old"})).unwrap()), 0);
        for _ in 0..15 * 60 * 10 {
            login.take().inspect(|used| login.note(used, false)).inspect(|_| tries += 1);
            tokio::time::advance(Duration::from_millis(100)).await;
        }
        assert_eq!(tries, 11);
        login.set(parse("api_key", json!({"apiKey": "new"})).unwrap());
        assert!(login.take().is_some() && login.take().is_some());
    }
}
