//! Prism Central's v4 API, as far as Slipway uses it, and what a Node is told of a VM. No Kubernetes type is here.
//!
//! Any field of a reply may be missing, so entities are read from JSON field by field.

mod addresses;
mod calls;
mod create;
mod credentials;
mod entities;
mod error;
mod inventory;
mod pace;
mod send;
mod topology;
mod versions;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::redirect::Policy;
use reqwest::{Client, Url};

pub use addresses::AddressRange;
pub use calls::RequestId;
pub use create::NewVm;
pub use credentials::Credentials;
pub use entities::{Category, Cluster, Host, Image, Subnet, Vm};
pub use error::{Cause, Error};
pub use inventory::{Inventory, Sighting};
pub use slipway_trust::Trust;
pub use topology::{Layout, Topology, label_value};

use crate::credentials::Login;
use crate::pace::Pace;
use crate::versions::Versions;

pub type Result<T, E = Error> = std::result::Result<T, E>;

pub const DEFAULT_PORT: u16 = 9440;
/// For one attempt.
const DEADLINE: Duration = Duration::from_secs(30);

/// One Prism Central. All who use it share one value, and so its rate limits.
pub struct Prism {
    base: Url,
    http: Client,
    login: Login,
    pace: Pace,
    versions: Versions,
}

impl Prism {
    /// Makes no call.
    pub fn new(address: &str, port: u16, trust: &Trust, credentials: Credentials) -> anyhow::Result<Self> {
        let mut http = Client::builder()
            .user_agent(concat!("slipway/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(trust.config()?)
            .redirect(Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(DEADLINE);
        if address == "localhost" || address.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
            http = http.no_proxy();
        }
        Ok(Self {
            base: base_url(address, port)?,
            http: http.build()?,
            login: Login::new(credentials),
            pace: Pace::default(),
            versions: Versions::default(),
        })
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        self.login.set(credentials);
    }
}

/// Also the check of an address.
pub fn base_url(address: &str, port: u16) -> anyhow::Result<Url> {
    let host = match address.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V6(address)) => format!("[{address}]"),
        _ => {
            let is_host =
                !address.is_empty() && address.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
            ensure!(is_host, "it must be a host name or an IP address, without a scheme, port or path");
            address.to_owned()
        }
    };
    format!("https://{host}:{port}/api").parse().context("it is not a host name or an IP address")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_no_more() {
        assert_eq!(base_url("pc.example", 9440).unwrap().as_str(), "https://pc.example:9440/api");
        assert_eq!(base_url("fd00::1", 1).unwrap().as_str(), "https://[fd00::1]:1/api");
        for bad in ["", "https://pc", "pc:9440", "me@pc", "pc/x", "1.2.3.4.5"] {
            assert!(base_url(bad, 9440).is_err(), "{bad}");
        }
    }
}
