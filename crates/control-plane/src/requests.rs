//! What API servers count of their clients, for when those do not come through the gateway.

use anyhow::Result;
use futures::{AsyncBufReadExt, TryStreamExt};

use crate::Session;

const DISPATCHED: &str = "apiserver_flowcontrol_dispatched_requests_total{";
const LONG_RUNNING: &str = "apiserver_longrunning_requests{";
/// Nodes, Kubernetes' own controllers, and Slipway each have a flow schema of their own.
const OF_PEOPLE: &str = r#"flow_schema="global-default""#;
const OF_SERVICE_ACCOUNTS: &str = r#"flow_schema="service-accounts""#;
const STREAMS: [&str; 4] =
    [r#"subresource="attach""#, r#"subresource="exec""#, r#"subresource="log""#, r#"subresource="portforward""#];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Requests {
    /// Since each replica started.
    pub of_people: f64,
    pub of_service_accounts: f64,
    /// Shells, logs and forwarded ports that are open now.
    pub streams: f64,
}

impl Requests {
    fn add(mut self, line: &str) -> Self {
        let count = match line {
            _ if line.starts_with(DISPATCHED) && line.contains(OF_PEOPLE) => &mut self.of_people,
            _ if line.starts_with(DISPATCHED) && line.contains(OF_SERVICE_ACCOUNTS) => &mut self.of_service_accounts,
            _ if line.starts_with(LONG_RUNNING) && STREAMS.iter().any(|kind| line.contains(kind)) => &mut self.streams,
            _ => return self,
        };
        *count += line.rsplit(' ').next().and_then(|value| value.parse().ok()).unwrap_or(0.0);
        self
    }
}

impl Session {
    /// `None` where the gateway sees every client.
    pub async fn unwatched_requests(&self) -> Result<Option<Requests>> {
        let Some(replicas) = &self.place.unwatched else { return Ok(None) };
        let mut requests = Requests::default();
        for dial in replicas() {
            let client = slipway_operator::client(self.credentials.clone(), dial)?;
            let metrics = client.request_stream(http::Request::get("/metrics").body(Vec::new())?).await?;
            requests = metrics.lines().try_fold(requests, async |sum, line| Ok(sum.add(&line))).await?;
        }
        Ok(Some(requests))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_requests_of_outsiders_are_counted() {
        let lines = [
            format!(r#"{DISPATCHED}flow_schema="global-default",priority_level="global-default"}} 1.5e+06"#),
            format!(r#"{DISPATCHED}flow_schema="kube-system-service-accounts",priority_level="workload-high"}} 70"#),
            format!(r#"{DISPATCHED}flow_schema="service-accounts",priority_level="workload-low"}} 3"#),
            format!(r#"{DISPATCHED}flow_schema="system-nodes",priority_level="system"}} 900"#),
            format!(r#"{LONG_RUNNING}resource="pods",subresource="exec",verb="CONNECT"}} 2"#),
            format!(r#"{LONG_RUNNING}resource="pods",subresource="",verb="WATCH"}} 12"#),
        ];
        let counted = lines.iter().fold(Requests::default(), |sum, line| sum.add(line));
        assert_eq!(counted, Requests { of_people: 1.5e6, of_service_accounts: 3.0, streams: 2.0 });
    }
}
