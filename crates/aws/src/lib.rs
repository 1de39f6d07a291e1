//! The few AWS calls that Slipway makes: signed, paced under the account's throttles, and paged.
//!
//! Throttled calls are repeated, and so are reads whose reply is lost. A change whose reply is lost is not: its error
//! is no [refusal](Error::is_refusal), and the caller decides.

mod balancers;
mod catalog;
mod credentials;
mod eks;
mod error;
mod iam;
mod instances;
mod launch;
mod network;
mod pace;
mod prices;
mod protocol;
mod s3;
mod send;
mod service;
mod sqs;
mod ssm;
mod xml;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use balancers::{
    HealthCheck, Listener, LoadBalancer, LoadBalancerRequest, Target, TargetGroup, TargetGroupRequest,
};
pub use credentials::{Credentials, ambient_region};
pub use eks::EksCluster;
pub use error::Error;
pub use iam::InstanceProfile;
pub use instances::{Image, Instance, InstanceState};
pub use launch::{BlockDevice, Fleet, FleetError, FleetRequest, LaunchTemplate, LaunchTemplateData, Metadata};
pub use network::{Route, RouteTable, SecurityGroup, Subnet};
pub use s3::{Bucket, Upload};
pub use sqs::Message;

use crate::credentials::Keyring;
use crate::pace::Pace;
use crate::send::Http;
use crate::service::Addresses;

pub type Result<T, E = Error> = std::result::Result<T, E>;
pub type Tags = BTreeMap<String, String>;
/// URLs in place of AWS's own, by `ec2`, `ssm`, `iam`, `sqs`, `sts`, `eks`, `pricing`, `elasticloadbalancing` or
/// `default`.
pub type Endpoints = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub region: String,
    pub endpoints: Endpoints,
    pub credentials: Credentials,
}

/// Matches what has any of the values, in which `*` and `?` are wildcards. EC2 takes 200 values in one call.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Filter {
    pub name: String,
    pub values: Vec<String>,
}

impl Filter {
    pub fn new(name: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { name: name.into(), values: values.into_iter().map(Into::into).collect() }
    }
}

/// One account in one region. Share it, since it counts calls against that account's throttles.
pub struct Aws {
    addresses: Addresses,
    keyring: Mutex<Arc<Keyring>>,
    pace: Pace,
    http: Http,
}

impl Aws {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        Ok(Self {
            addresses: Addresses::new(settings.region, &settings.endpoints)?,
            keyring: Mutex::new(Keyring::new(settings.credentials).into()),
            pace: Pace::default(),
            http: Http::new()?,
        })
    }

    pub fn region(&self) -> &str {
        &self.addresses.region
    }

    pub fn set_credentials(&self, credentials: Credentials) {
        let mut keyring = self.keyring.lock();
        if keyring.source != credentials {
            *keyring = Keyring::new(credentials).into();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn keys_that_cannot_go_in_a_header_are_refused_before_a_call_is_sent() {
        let (access_key_id, secret_access_key) = ("id".to_owned(), "hush".to_owned());
        let credentials =
            Credentials::Static { access_key_id, secret_access_key, session_token: Some("hu\nsh".into()) };
        let endpoints = [("default".to_owned(), "http://127.0.0.1:1".to_owned())].into();
        let aws = Aws::new(Settings { region: "r".to_owned(), endpoints, credentials }).unwrap();
        let error = tokio::spawn(async move { aws.catalog(None).await }).await.unwrap().unwrap_err();
        assert!(error.downcast_ref().is_some_and(|error: &Error| error.is_denied() && error.is_refusal()));
        assert!(error.to_string().ends_with("has spaces or other stray characters"), "{error}");
    }
}
