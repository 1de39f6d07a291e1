//! The boot override, written in whichever form and to whichever resource the BMC takes it.

use reqwest::Method;
use serde_json::{Value, json};

use super::http::Request;
use super::reply::Reply;
use super::{Redfish, allowed, etag};
use crate::control::Override;
use crate::{Boot, Device, Error, Mode, Result};

const TARGET: &str = "BootSourceOverrideTarget";
const ENABLED: &str = "BootSourceOverrideEnabled";
const MODE: &str = "BootSourceOverrideMode";

impl Redfish {
    pub async fn set_boot(&mut self, boot: Boot) -> Result<()> {
        let settings = self.settings_object().await?;
        let mut resources: Vec<&Reply> = [&self.system].into_iter().chain(&settings).collect();
        // Many a settings object is only for the lasting boot order.
        if settings.as_ref().is_some_and(|settings| settings.body["Boot"].get(TARGET).is_some()) {
            resources.reverse();
        }
        let mut first_refusal = None;
        for resource in resources {
            for body in bodies(&self.system.body["Boot"], boot) {
                let request = Request::change(Method::PATCH, &resource.url, &body);
                match etag::change(&self.http, request, resource).await?.success() {
                    Ok(_) => {
                        self.pending_settings = Some(resource.url.clone()).filter(|url| *url != self.system.url);
                        return Ok(());
                    }
                    Err(refusal) => first_refusal.get_or_insert(refusal),
                };
            }
        }
        Err(first_refusal.unwrap_or_else(|| Error::Refused("the BMC allows no boot override".into())))
    }

    pub async fn read_back(&mut self, device: Device) -> Result<Override> {
        if let Some(url) = &self.pending_settings {
            let pending = &self.http.get(url).await?.body["Boot"];
            // Settings that have been applied may be cleared here.
            if pending[TARGET] != "None" {
                return Ok(judge(pending, device));
            }
        }
        Ok(judge(&self.read_system().await?["Boot"], device))
    }

    async fn settings_object(&self) -> Result<Option<Reply>> {
        let Some(link) = self.system.body["@Redfish.Settings"]["SettingsObject"]["@odata.id"].as_str() else {
            return Ok(None);
        };
        match self.http.get(&self.http.resolve(link)?).await {
            Err(Error::Refused(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }
}

/// What to try, the most faithful first.
fn bodies(present: &Value, boot: Boot) -> Vec<Value> {
    let durations = if boot.is_persistent { ["Continuous", "Once"] } else { ["Once", "Continuous"] };
    let mode = boot.mode.filter(|_| present.get(MODE).is_some()).map(|mode| match mode {
        Mode::Bios => "Legacy",
        Mode::Uefi => "UEFI",
    });
    let target = target(boot.device);
    let mut bodies = Vec::new();
    for duration in allowed(present, ENABLED, durations) {
        bodies.extend(mode.map(|mode| json!({"Boot": {TARGET: target, ENABLED: duration, MODE: mode}})));
        bodies.push(json!({"Boot": {TARGET: target, ENABLED: duration}}));
    }
    bodies
}

/// The mode and the duration are left out, since many BMCs misreport them.
fn judge(boot: &Value, device: Device) -> Override {
    match boot[TARGET].as_str() {
        Some(shown) if !shown.eq_ignore_ascii_case(target(device)) => Override::Dropped,
        _ if boot[ENABLED] == "Disabled" => Override::Doubtful,
        _ => Override::Kept,
    }
}

fn target(device: Device) -> &'static str {
    match device {
        Device::Network => "Pxe",
        Device::Disk => "Hdd",
    }
}
