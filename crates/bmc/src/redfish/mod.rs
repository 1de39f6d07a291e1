//! Redfish, read as plain JSON field by field, since hardly a BMC follows the schemas in full.

mod boot;
mod etag;
mod http;
mod reply;
mod systems;

use reqwest::{Method, Url};
use serde_json::{Value, json};

use self::http::{Http, Request};
use self::reply::Reply;
use crate::address::{Address, Protocol};
use crate::control::{Power, Repeat};
use crate::identity::{Identity, Meant};
use crate::{Error, Result, Settings};

const BUTTON: &str = "PushPowerButton";

pub struct Redfish {
    http: Http,
    meant: Meant,
    /// As it was last read.
    system: Reply,
    /// Where the boot override was last written, if not to the system itself.
    pending_settings: Option<Url>,
}

impl Redfish {
    pub async fn connect(address: &Address, settings: &Settings, meant: Meant) -> Result<(Self, Identity)> {
        let http = Http::new(address, settings)?;
        let system = match &address.protocol {
            Protocol::Redfish { system_path: Some(path), .. } => http.get(&http.resolve(path)?).await?,
            _ => systems::find(&http, meant).await?,
        };
        let identity = systems::identity(&system);
        meant.check(&identity)?;
        Ok((Self { http, meant, system, pending_settings: None }, identity))
    }

    async fn read_system(&mut self) -> Result<&Value> {
        let system = self.http.get(&self.system.url).await?;
        // Another blade may have been put into the slot.
        self.meant.check(&systems::identity(&system))?;
        self.system = system;
        Ok(&self.system.body)
    }

    pub async fn power(&mut self) -> Result<Power> {
        match self.read_system().await?["PowerState"].as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("on" | "paused") => Ok(Power::On),
            Some("off") => Ok(Power::Off),
            Some("poweringon" | "reset") => Ok(Power::Rising),
            Some("poweringoff") => Ok(Power::Falling),
            _ => Err(Error::Refused("the BMC reports no power state".into())),
        }
    }

    pub async fn switch(&self, on: bool) -> Result<Repeat> {
        let action = &self.system.body["Actions"]["#ComputerSystem.Reset"];
        let usual = format!("{}/Actions/ComputerSystem.Reset", self.system.url.path().trim_end_matches('/'));
        let url = self.http.resolve(action["target"].as_str().unwrap_or(&usual))?;
        let mut kinds =
            allowed(action, "ResetType", if on { ["On", "ForceOn"] } else { ["ForceOff", "GracefulShutdown"] });
        if kinds.is_empty() {
            kinds = allowed(action, "ResetType", [BUTTON]);
        }
        let mut first_refusal = None;
        for kind in kinds {
            let body = json!({"ResetType": kind});
            let request = Request { is_repeatable: kind != BUTTON, ..Request::change(Method::POST, &url, &body) };
            match etag::change(&self.http, request, &self.system).await?.success() {
                Ok(_) => return Ok(if kind == BUTTON { Repeat::Never } else { Repeat::Safe }),
                Err(refusal) => first_refusal.get_or_insert(refusal),
            };
        }
        let none = || format!("the BMC allows no ResetType that powers {}", if on { "on" } else { "off" });
        Err(first_refusal.unwrap_or_else(|| Error::Refused(none())))
    }
}

/// Those of `wanted` that `object` allows for a field. All of them, if it does not say.
fn allowed<const N: usize>(object: &Value, field: &str, wanted: [&'static str; N]) -> Vec<&'static str> {
    let listed = object[format!("{field}@Redfish.AllowableValues")].as_array().filter(|listed| !listed.is_empty());
    wanted.into_iter().filter(|value| listed.is_none_or(|listed| listed.iter().any(|one| one == value))).collect()
}
