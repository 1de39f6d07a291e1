//! A SimulatedNodeClass, checked.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use serde::Deserialize;
use serde_json::Value;
use slipway_api::Machine;
use slipway_api::duration::Span;
use slipway_api::simulated::{BootDelay, SimulatedNodeClassSpec};
use slipway_catalog::{ClassSettings, DEFAULT_REGION};

/// Every Machine holds a copy.
const LARGEST_SPEC: usize = 64 << 10;

pub struct Class {
    pub spec: SimulatedNodeClassSpec,
    pub settings: ClassSettings,
    /// `None`: its machines never register.
    boot_delays: Option<RangeInclusive<Duration>>,
}

impl Class {
    pub fn of(machine: &Machine) -> Result<Self> {
        Self::read(machine.spec.node_class.as_ref())
    }

    pub fn read(spec: Option<&Value>) -> Result<Self> {
        let given = spec.unwrap_or(&Value::Null);
        let size = given.to_string().len();
        ensure!(size <= LARGEST_SPEC, "the SimulatedNodeClass has {size} bytes, and may have 64 KiB");
        let spec = Option::<SimulatedNodeClassSpec>::deserialize(given);
        let spec = spec.context("the SimulatedNodeClass cannot be read")?.unwrap_or_default();
        Ok(Self {
            settings: ClassSettings::from_spec(given)?,
            boot_delays: boot_delays(spec.boot_delay.as_ref())?,
            spec,
        })
    }

    pub fn region(&self) -> &str {
        self.spec.region.as_deref().unwrap_or(DEFAULT_REGION)
    }

    pub fn boot_delay(&self, machine: &str) -> Option<Duration> {
        let (range, hash) = (self.boot_delays.as_ref()?, digest(&SHA256, machine.as_bytes()));
        let share = u16::from_be_bytes([hash.as_ref()[0], hash.as_ref()[1]]);
        Some(*range.start() + (*range.end() - *range.start()) * share.into() / u16::MAX.into())
    }
}

fn boot_delays(range: Option<&BootDelay>) -> Result<Option<RangeInclusive<Duration>>> {
    let min = range.and_then(|range| range.min.as_ref()).map_or(Some(Duration::ZERO), Span::length);
    match (min, range.and_then(|range| range.max.as_ref()).map_or(min, Span::length)) {
        (Some(min), Some(max)) if min <= max => Ok(Some(min..=max)),
        (None, None) => Ok(None),
        _ => bail!("spec.bootDelay: max must not be less than min, and can be Never only if min is"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn boot_delays_follow_from_the_name_and_fill_their_range() {
        let class = Class::read(Some(&json!({"bootDelay": {"min": "10s", "max": "20s"}}))).unwrap();
        let seconds = || (0..200).map(|number| class.boot_delay(&format!("m{number}")).unwrap().as_secs());
        assert_eq!((seconds().min(), seconds().max()), (Some(10), Some(19)));
        assert!(seconds().eq(seconds()));
        assert_eq!(Class::read(None).unwrap().boot_delay("m"), Some(Duration::ZERO));
        assert_eq!(Class::read(Some(&json!({"bootDelay": {"min": "Never"}}))).unwrap().boot_delay("m"), None);
    }

    #[test]
    fn a_bad_class_is_refused_with_its_field() {
        for (spec, cause) in [
            (json!({"bootDelay": {"min": "2s", "max": "1s"}}), "spec.bootDelay"),
            (json!({"bootDelay": {"max": "Never"}}), "spec.bootDelay"),
            (json!({"kubelet": {"maxPods": "many"}}), "spec.kubelet.maxPods"),
            (json!({"kubelet": {"padding": "x".repeat(LARGEST_SPEC)}}), "64 KiB"),
        ] {
            let error = Class::read(Some(&spec)).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
