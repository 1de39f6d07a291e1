//! Bootstrap tokens, with which kubelets ask for their own certificates. The controller manager deletes expired ones.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::api::PostParams;
use kube::{Api, Client};
use ring::rand::{SystemRandom, generate};
use serde_json::json;
use tokio::sync::Mutex;

use crate::bootstrap::JOINING_NODES;

const LIFE: SignedDuration = SignedDuration::from_mins(45);
/// Machines that share a token can be launched in one batch.
const SHARED_FOR: SignedDuration = SignedDuration::from_mins(15);

#[derive(Default)]
pub struct Tokens(Mutex<Option<(Timestamp, String)>>);

impl Tokens {
    pub async fn current(&self, client: &Client) -> Result<String> {
        let (mut latest, now) = (self.0.lock().await, Timestamp::now());
        if let Some((_, token)) = latest.as_ref().filter(|(made, _)| now.duration_since(*made).abs() < SHARED_FOR) {
            return Ok(token.clone());
        }
        let random: [u8; 11] = generate(&SystemRandom::new()).ok().context("there are no random numbers")?.expose();
        let (id, secret) = (hex::encode(&random[..3]), hex::encode(&random[3..]));
        let object: Secret = serde_json::from_value(json!({
            "metadata": {"name": format!("bootstrap-token-{id}")},
            "type": "bootstrap.kubernetes.io/token",
            "stringData": {
                "description": "For machines that Slipway launches.",
                "token-id": id,
                "token-secret": secret,
                "expiration": format!("{:.0}", now + LIFE),
                "usage-bootstrap-authentication": "true",
                "auth-extra-groups": JOINING_NODES,
            },
        }))?;
        let made = Api::namespaced(client.clone(), "kube-system").create(&PostParams::default(), &object).await;
        made.context("cannot make a bootstrap token")?;
        Ok(latest.insert((now, format!("{id}.{secret}"))).1.clone())
    }
}
