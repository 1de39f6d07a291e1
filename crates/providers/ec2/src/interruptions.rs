//! Spot warnings and health events, which EventBridge puts into a queue. They become an annotation on the Machine.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use slipway_api::Machine;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::names::annotation::INTERRUPTED;
use slipway_operator::describe;
use slipway_provider::{Management, Scope, SoldOut};
use tokio::time::sleep;

use crate::account::Link;
use crate::{Ec2, class, machines_by_instance};

const PAUSE: Duration = Duration::from_secs(2);
const MOST_PUT_OFF: usize = 1000;

#[derive(Debug, PartialEq)]
struct Notice {
    instances: Vec<String>,
    cause: &'static str,
    /// More of the same offering would probably be taken back too.
    is_shortage: bool,
}

/// Runs until it is dropped.
pub async fn of_hosted(ec2: &Ec2, management: &Management) {
    follow(ec2, management, |link| link.settings.interruption_queue.clone()).await;
}

/// A message is given to one reader, so none is taken while Karpenter might need it. Runs until it is dropped.
pub async fn of_attached(ec2: &Ec2, scope: Arc<Scope>) {
    if scope.cluster().is_ok_and(|cluster| cluster.spec.is_attached()) {
        let queue = |link: &Link| {
            scope.may_scale().ok()?;
            class::eks_of(&link.settings, &scope.key.to_string()).ok()?.interruption_queue.clone()
        };
        follow(ec2, &scope.management, queue).await;
    }
}

async fn follow(ec2: &Ec2, management: &Management, queue: impl Fn(&Link) -> Option<String>) {
    let mut last_fault = None;
    loop {
        let link = ec2.account.connected().await;
        if let Some(name) = queue(&link) {
            let is_wanted = || ec2.account.link().is_ok_and(|now| Arc::ptr_eq(&now, &link)) && queue(&link).is_some();
            let fault = read(&link, management, &name, is_wanted).await.err().map(|error| describe(&error));
            if let Some(fault) = fault.as_ref().filter(|_| fault != last_fault) {
                tracing::warn!("cannot read the interruption queue {name}: {fault}");
            }
            last_fault = fault;
        }
        sleep(PAUSE).await;
    }
}

async fn read(link: &Link, management: &Management, queue: &str, is_wanted: impl Fn() -> bool) -> Result<()> {
    let (url, mut put_off) = (link.aws.queue_url(queue).await?, HashSet::new());
    while is_wanted() {
        for message in link.aws.receive(&url).await?.into_iter().take_while(|_| is_wanted()) {
            if let Some(notice) = Notice::read(&message.body) {
                management.machines.fresh().await?;
                let machines = machines_by_instance(management);
                // An instance may be about to get its Machine, so a message about none is left to come once more.
                let is_known = notice.instances.iter().any(|id| machines.contains_key(id));
                if !put_off.remove(&message.body) && !is_known && put_off.len() < MOST_PUT_OFF {
                    put_off.insert(message.body);
                    continue;
                }
                for machine in notice.instances.iter().filter_map(|id| machines.get(id)) {
                    if notice.is_shortage {
                        management.record_sold_out(machine, SoldOut::ForAll);
                    }
                    mark(management, machine, notice.cause).await?;
                }
            }
            link.aws.delete_message(&url, &message.receipt).await?;
        }
    }
    Ok(())
}

pub async fn mark(management: &Management, machine: &Machine, cause: &str) -> Result<()> {
    if !machine.annotations().contains_key(INTERRUPTED) {
        tracing::info!(machine = machine.name_any(), "{cause}");
        // Whatever else has changed meanwhile.
        let patch = Patch::Merge(json!({"metadata": {"annotations": {INTERRUPTED: cause}}}));
        let machines = Api::<Machine>::namespaced(management.client.clone(), SYSTEM_NAMESPACE);
        machines.patch(&machine.name_any(), &PatchParams::default(), &patch).await?;
    }
    Ok(())
}

impl Notice {
    /// `None` for a message that calls for nothing, such as a recommendation to rebalance.
    fn read(body: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(body).ok()?;
        let (detail, kind) = (&event["detail"], (event["source"].as_str()?, event["detail-type"].as_str()?));
        let is_ending =
            ["stopping", "stopped", "shutting-down", "terminated"].iter().any(|state| detail["state"] == *state);
        let is_scheduled = detail["service"] == "EC2" && detail["eventTypeCategory"] == "scheduledChange";
        let (cause, is_shortage) = match kind {
            ("aws.ec2", "EC2 Spot Instance Interruption Warning") => {
                ("EC2 takes its spot instance back in two minutes", true)
            }
            ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning") => {
                ("its capacity reservation is ending", false)
            }
            ("aws.ec2", "EC2 Instance State-change Notification") if is_ending => {
                ("its instance is being stopped or terminated", false)
            }
            ("aws.health", "AWS Health Event") if is_scheduled => {
                ("AWS has scheduled maintenance of its instance", false)
            }
            _ => return None,
        };
        let affected = detail["affectedEntities"].as_array().into_iter().flatten().map(|entity| &entity["entityValue"]);
        let instances = affected.chain([&detail["instance-id"]]).filter_map(Value::as_str).map(str::to_owned).collect();
        Some(Self { instances, cause, is_shortage })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn instances(source: &str, kind: &str, detail: Value) -> Option<String> {
        let body = json!({"source": source, "detail-type": kind, "detail": detail}).to_string();
        Notice::read(&body).map(|notice| notice.instances.join(" "))
    }

    #[test]
    fn only_what_ends_an_instance_drains_it() {
        let of_ec2 =
            |kind: &str, state: &str| instances("aws.ec2", kind, json!({"instance-id": "i-1", "state": state}));
        assert_eq!(of_ec2("EC2 Spot Instance Interruption Warning", "").unwrap(), "i-1");
        assert_eq!(of_ec2("EC2 Instance State-change Notification", "stopping").unwrap(), "i-1");
        assert_eq!(of_ec2("EC2 Instance State-change Notification", "running"), None);
        assert_eq!(of_ec2("EC2 Instance Rebalance Recommendation", ""), None);

        let affected = json!([{"entityValue": "i-1"}, {"entityValue": "i-2"}]);
        let of_health = |category: &str| {
            let detail = json!({"service": "EC2", "eventTypeCategory": category, "affectedEntities": affected});
            instances("aws.health", "AWS Health Event", detail)
        };
        assert_eq!((of_health("scheduledChange").unwrap(), of_health("accountNotification")), ("i-1 i-2".into(), None));
        assert_eq!(["", "[]", "{\"source\": 1}"].map(Notice::read), [None, None, None]);
    }
}
