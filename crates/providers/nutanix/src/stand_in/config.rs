//! The configuration file of Nutanix's cloud controller.

use std::fmt::Display;
use std::str::FromStr;

use anyhow::{Result, anyhow, ensure};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use slipway_nutanix::{AddressRange, DEFAULT_PORT, Topology, Trust};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with prismCentral")]
pub struct Config {
    pub(super) prism_central: Central,
    #[serde(default, deserialize_with = "topology")]
    pub(super) topology_discovery: Topology,
    #[serde(default, deserialize_with = "or_default")]
    pub(super) enable_custom_labeling: bool,
    #[serde(default, rename = "ignoredNodeIPs", deserialize_with = "or_default")]
    pub(super) ignored_node_ips: Vec<Parsed<AddressRange>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with address and credentialRef")]
pub(super) struct Central {
    #[serde(deserialize_with = "address")]
    pub address: String,
    pub port: Option<std::num::NonZeroU16>,
    #[serde(default, deserialize_with = "or_default")]
    pub insecure: bool,
    #[serde(deserialize_with = "secret")]
    pub credential_ref: Reference,
    #[serde(default, deserialize_with = "bundle")]
    pub additional_trust_bundle: Option<Bundle>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with kind and name")]
pub(super) struct Reference {
    kind: String,
    data: String,
    pub name: String,
    /// Empty: the controller's own.
    pub namespace: String,
}

pub(super) enum Bundle {
    Given(Trust),
    In(Reference),
}

pub(super) struct Parsed<T>(pub T);

impl Config {
    pub const MAX_BYTES: u64 = 1 << 20;

    /// Also returns the fields that mean nothing. An error names the field and the line.
    pub fn parse(text: &str) -> Result<(Self, Vec<String>)> {
        let (mut reader, mut unknown) = (serde_json::Deserializer::from_str(text), Vec::new());
        let mut note = |path: serde_ignored::Path| unknown.push(path.to_string().replace(".?", ""));
        ensure!(text.trim_start().starts_with('{'), "it must be a JSON object with prismCentral, at line 1");
        let config = serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&mut reader, &mut note));
        let config = config.map_err(|error| anyhow!("{error}"))?;
        reader.end()?;
        Ok((config, unknown))
    }
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        checked_text(reader, |text| text.parse().map(Self).map_err(|error: T::Err| error.to_string()))
    }
}

/// Fails while the reader is still at the text, so that the error has its line.
fn checked_text<'de, D: Deserializer<'de>, T>(reader: D, check: fn(&str) -> Result<T, String>) -> Result<T, D::Error> {
    struct Visitor<T>(fn(&str) -> Result<T, String>);

    impl<T> serde::de::Visitor<'_> for Visitor<T> {
        type Value = T;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a string")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
            self.0(text).map_err(E::custom)
        }
    }
    reader.deserialize_str(Visitor(check))
}

/// Go reads a null as nothing at all.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(reader: D) -> Result<T, D::Error> {
    Option::deserialize(reader).map(Option::unwrap_or_default)
}

fn address<'de, D: Deserializer<'de>>(reader: D) -> Result<String, D::Error> {
    checked_text(reader, |text| {
        slipway_nutanix::base_url(text, DEFAULT_PORT).map(|_| text.to_owned()).map_err(|error| error.to_string())
    })
}

fn secret<'de, D: Deserializer<'de>>(reader: D) -> Result<Reference, D::Error> {
    Reference::deserialize(reader)?.named()
}

fn bundle<'de, D: Deserializer<'de>>(reader: D) -> Result<Option<Bundle>, D::Error> {
    let Some(reference) = Option::<Reference>::deserialize(reader)? else { return Ok(None) };
    match reference.kind.to_lowercase().as_str() {
        "" | "string" if reference.data.trim().is_empty() && reference.name.is_empty() => Ok(None),
        "string" => match Trust::bundle(reference.data.as_bytes()) {
            Ok(trust) => Ok(Some(Bundle::Given(trust))),
            Err(error) => Err(D::Error::custom(format!("data: {error}"))),
        },
        "configmap" => Ok(Some(Bundle::In(reference.named()?))),
        _ => Err(D::Error::custom("kind must be String or ConfigMap")),
    }
}

impl Reference {
    fn named<E: serde::de::Error>(self) -> Result<Self, E> {
        let is_plain = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c));
        let is_usable = !self.name.is_empty() && is_plain(&self.name) && is_plain(&self.namespace);
        if is_usable {
            Ok(self)
        } else {
            Err(E::custom("name, and any namespace, must be those of a Kubernetes object"))
        }
    }
}

fn topology<'de, D: Deserializer<'de>>(reader: D) -> Result<Topology, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase", expecting = "an object with type")]
    struct Discovery {
        r#type: Option<Parsed<ByCategories>>,
        topology_categories: Option<Keys>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase", expecting = "an object with regionCategory and zoneCategory")]
    struct Keys {
        region_category: String,
        zone_category: String,
    }

    let discovery: Discovery = or_default(reader)?;
    match (discovery.r#type, discovery.topology_categories) {
        (Some(Parsed(ByCategories(true))), None) => Err(D::Error::custom("type Categories needs topologyCategories")),
        (Some(Parsed(ByCategories(true))), Some(keys)) => {
            Ok(Topology::Categories { region: keys.region_category, zone: keys.zone_category })
        }
        _ => Ok(Topology::Prism),
    }
}

struct ByCategories(bool);

impl FromStr for ByCategories {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "" | "Prism" | "Categories" => Ok(Self(text == "Categories")),
            _ => Err(format!("{text:?} is neither Prism nor Categories")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = r#"{
  "prismCentral": {
    "address": "pc.example",
    "port": 9440,
    "credentialRef": {"kind": "secret", "name": "creds"},
    "additionalTrustBundle": {"kind": "ConfigMap", "name": "bundle"}
  },
  "topologyDiscovery": {
    "type": "Categories",
    "topologyCategories": {"zoneCategory": "rack", "hostCategory": "x"}
  },
  "enableCustomLabeling": null,
  "ignoredNodeIPs": [
    "10.0.0.0/8",
    "192.0.2.1"
  ]
}"#;

    #[test]
    fn what_is_left_out_has_a_default_and_what_is_unknown_is_named() {
        let (config, unknown) = Config::parse(WHOLE).unwrap();
        assert_eq!(config.topology_discovery, Topology::Categories { region: String::new(), zone: "rack".into() });
        assert_eq!(unknown, ["topologyDiscovery.topologyCategories.hostCategory"]);
        let least = r#"{"prismCentral": {"address": "pc", "credentialRef": {"name": "c"}}, "ignoredNodeIPs": null}"#;
        assert_eq!(Config::parse(least).unwrap().0.topology_discovery, Topology::Prism);
    }

    #[test]
    fn a_fault_has_its_field_and_line() {
        for (good, bad, field, line) in [
            ("pc.example", "https://pc", "prismCentral.address", 3),
            ("9440", "\"9440\"", "prismCentral.port", 4),
            ("9440", "0", "prismCentral.port", 4),
            ("\"creds\"", "\"\"", "prismCentral.credentialRef", 5),
            ("ConfigMap", "File", "prismCentral.additionalTrustBundle", 7),
            ("\"Categories", "\"Racks", "topologyDiscovery.type", 9),
            ("10.0.0.0/8", "10.0.0.0/80", "ignoredNodeIPs[0]", 14),
            ("\"192.0.2.1\"", "\"192.0.2.1\",", "ignoredNodeIPs", 16),
        ] {
            let said = Config::parse(&WHOLE.replace(good, bad)).err().unwrap().to_string();
            assert!(said.starts_with(field) && said.contains(&format!("at line {line} ")), "{said}");
        }
    }

    #[test]
    fn a_file_that_is_cut_short_anywhere_is_refused() {
        (0..WHOLE.len()).for_each(|length| assert!(Config::parse(&WHOLE[..length]).is_err(), "{length}"));
    }
}
