//! Which replica holds the balancers' addresses.

use std::future::pending;
use std::time::Duration;

use kube::Client;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_operator::{Election, Key};
use tokio::sync::watch;

const RETRY: Duration = Duration::from_millis(400);

/// Its lease is much shorter than the leader's, since two holders at once would both forward correctly.
pub fn election(client: &Client, identity: &str) -> Election {
    Election {
        client: client.clone(),
        lease: Key::new(SYSTEM_NAMESPACE, "slipway-addresses"),
        identity: identity.to_owned(),
        lease_duration: Duration::from_secs(3),
        renew_deadline: Duration::from_millis(2500),
        retry_period: RETRY,
    }
}

/// A holder gives way only to another, or an outage of the management API would end every balancer.
pub async fn contend(election: &Election, is_holder: &watch::Sender<bool>) {
    loop {
        let hold = async {
            is_holder.send_replace(true);
            pending().await
        };
        let _ = election.lead(hold).await;
        let holder = loop {
            match tokio::time::timeout(election.lease_duration, election.holder()).await {
                Ok(Ok(holder)) => break holder,
                _ => tokio::time::sleep(RETRY).await,
            }
        };
        is_holder.send_replace(holder.is_none_or(|holder| holder == election.identity));
    }
}
