//! Agrees on a version of each of the API's namespaces.

use std::collections::HashMap;
use std::fmt;

use parking_lot::Mutex;
use reqwest::Method;
use serde_json::Value;

use crate::entities::{items, text};
use crate::send::Call;
use crate::{Cause, Prism, Result};

const NEWEST: Version = Version(2);
const OPERATION: &str = "learn the API's version";

/// A released v4, by its minor number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u8);

impl Version {
    /// Previews such as v4.0.b1 are none.
    fn read(value: &Value) -> Option<Self> {
        text(value).strip_prefix("v4.")?.parse().ok().map(Self)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "v4.{}", self.0)
    }
}

#[derive(Default)]
pub struct Versions(Mutex<HashMap<&'static str, Version>>);

impl Versions {
    pub fn forget(&self, namespace: &str) {
        self.0.lock().remove(namespace);
    }
}

impl Prism {
    pub(crate) async fn version(&self, namespace: &'static str) -> Result<Version> {
        if let Some(known) = self.versions.0.lock().get(namespace) {
            return Ok(*known);
        }
        let probe = Call { method: Method::OPTIONS, ..Call::new(OPERATION, &[namespace, "unversioned", "info"]) };
        let stated = match self.send(&probe).await {
            Ok(reply) => Version::read(&reply.body["data"]),
            Err(error) if matches!(error.status(), Some(400 | 403..=405 | 501)) => None,
            Err(error) => return Err(error),
        };
        if let Some(version) = stated {
            self.versions.0.lock().insert(namespace, version.min(NEWEST));
            return Ok(version.min(NEWEST));
        }
        let routes = self.send(&Call::new(OPERATION, &["actuator", "versionroutes"])).await?.body;
        let mut known = self.versions.0.lock();
        // One answer covers them all.
        known.extend(crate::calls::NAMESPACES.into_iter().filter_map(|name| Some((name, newest_in(&routes, name)?))));
        let lacking = || Cause::BadReply(format!("{namespace} v4.0 is not served; pc.2024.3 or later is needed"));
        known.get(namespace).copied().ok_or_else(|| lacking().of(OPERATION))
    }
}

fn newest_in(routes: &Value, namespace: &str) -> Option<Version> {
    let own = items(routes).filter(|one| one["namespace"] == namespace).flat_map(|one| items(&one["versionRoutes"]));
    own.filter_map(|route| Version::read(&route["version"])).max().map(|version| version.min(NEWEST))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_newest_release_that_both_know_is_chosen() {
        let chosen = |served: &[&str]| {
            let versions = Vec::from_iter(served.iter().map(|version| json!({"version": version})));
            newest_in(&json!([{"namespace": "vmm", "versionRoutes": versions}]), "vmm").map(|one| one.to_string())
        };
        assert_eq!(chosen(&["v4.0.a1", "v4.0", "v4.1.b1"]).unwrap(), "v4.0");
        assert_eq!(chosen(&["v4.1", "v4.10"]).unwrap(), "v4.2");
        assert_eq!(chosen(&["v4.0.b1", "v3"]), None);
    }
}
