//! Gives an instance a machine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::condition::Finding;
use slipway_api::metal::hardware::{HardwareStatus, InstanceRef};
use slipway_api::metal::instance::{InstanceSpec, InstanceStatus, Phase, SCHEDULED};
use slipway_api::metal::{BareMetalHardware, BareMetalInstance};
use slipway_operator::Next;

use super::{Controller, holds};

/// Only keeps the counts in its condition true. A machine that becomes free wakes it at once.
const RECOUNT: Duration = Duration::from_secs(60);

type Test<'a> = dyn Fn(&BareMetalHardware) -> bool + 'a;

impl Controller {
    /// The machine's record is written first, and is found again after a crash.
    pub(super) async fn schedule(&self, instance: &BareMetalInstance, status: &mut InstanceStatus) -> Result<Next> {
        let (world, _turn) = (&self.world, self.scheduling.lock().await);
        world.hardware.fresh().await?;
        let hardware = match self.hardware_of(instance) {
            Some(held) => held,
            None => {
                let all = world.hardware.select(|one| one.metadata.namespace == instance.metadata.namespace);
                let chosen = match choose(&instance.spec, &all) {
                    Ok(chosen) => chosen.clone(),
                    Err(counts) => {
                        status.conditions.set(SCHEDULED, Finding::no("FailedScheduling", counts), Timestamp::now());
                        return Ok(Next::After(RECOUNT));
                    }
                };
                let instance_ref = Some(InstanceRef {
                    name: instance.name_any(),
                    namespace: instance.namespace().unwrap_or_default(),
                    uid: instance.uid().unwrap_or_default(),
                });
                let held = HardwareStatus { instance_ref, ..chosen.status.clone().unwrap_or_default() };
                world.hardware.set_status(&chosen, held).await?;
                chosen
            }
        };
        (status.phase, status.hardware_name) = (Some(Phase::Provisioning), hardware.name_any());
        let scheduled = holds("InstanceScheduled", &format!("it has BareMetalHardware {}", status.hardware_name));
        status.conditions.set(SCHEDULED, scheduled, Timestamp::now());
        Ok(Next::OnChange)
    }
}

/// The one that has been left alone longest, so that a machine which has just failed is tried last.
fn choose<'a>(spec: &InstanceSpec, all: &'a [Arc<BareMetalHardware>]) -> Result<&'a Arc<BareMetalHardware>, String> {
    let tests: [(&str, &Test); 6] = [
        ("did not match the selector", &|one| spec.selects(one)),
        ("in use", &|one| one.instance_ref().is_none()),
        ("unschedulable", &|one| one.is_schedulable()),
        ("not ready", &|one| one.is_ready()),
        ("not wiped", &|one| !one.is_dirty()),
        ("with a taint that is not tolerated", &|one| spec.tolerates(one)),
    ];
    let (mut left, mut misses) = (Vec::from_iter(all), Vec::new());
    for (cause, passes) in tests {
        let count = left.extract_if(.., |one| !passes(one)).count();
        misses.extend((count > 0).then(|| format!("{count} {cause}")));
    }
    let counts = if all.is_empty() { "its namespace has none".to_owned() } else { misses.join(", ") };
    let chosen = left.into_iter().min_by_key(|one| one.work().map(|work| work.since.0));
    chosen.ok_or_else(|| format!("0/{} hardwares are available: {counts}", all.len()))
}
