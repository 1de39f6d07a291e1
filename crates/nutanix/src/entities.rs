//! What is kept of Prism's entities. One without an id is passed over.

use std::net::IpAddr;

use serde_json::Value;

use crate::addresses;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Vm {
    pub id: String,
    pub name: String,
    pub description: String,
    /// What the guest takes for its UUID. It stays when a failover changes the id.
    pub bios_uuid: String,
    pub power_state: String,
    pub cluster: String,
    /// Empty while it is off.
    pub host: String,
    pub categories: Vec<String>,
    pub attributes: Vec<String>,
    /// Those that Prism has assigned come first.
    pub addresses: Vec<IpAddr>,
}

impl Vm {
    pub fn read(vm: &Value) -> Option<Self> {
        Some(Self {
            id: id(vm)?,
            name: text(&vm["name"]).to_owned(),
            description: text(&vm["description"]).to_owned(),
            bios_uuid: text(&vm["biosUuid"]).to_lowercase(),
            power_state: text(&vm["powerState"]).to_owned(),
            cluster: id(&vm["cluster"]).unwrap_or_default(),
            host: id(&vm["host"]).unwrap_or_default(),
            categories: ids(&vm["categories"]),
            attributes: items(&vm["customAttributes"]).map(|one| text(one).to_owned()).collect(),
            addresses: addresses::of_nics(&vm["nics"]),
        })
    }

    pub fn is_on(&self) -> bool {
        self.power_state == "ON"
    }

    /// One that is paused, or in an unknown state, is neither on nor off.
    pub fn is_off(&self) -> bool {
        self.power_state == "OFF"
    }

    /// The value of a custom attribute `key:value`.
    pub fn attribute(&self, key: &str) -> Option<&str> {
        let pairs = self.attributes.iter().filter_map(|pair| pair.split_once(':'));
        let mut values = pairs.filter(|(own, _)| own.trim().eq_ignore_ascii_case(key)).map(|(_, value)| value.trim());
        values.find(|value| !value.is_empty())
    }

    pub fn provider_id(&self) -> String {
        format!("nutanix://{}", self.attribute("providerid").unwrap_or(&self.id))
    }
}

/// A Prism Element cluster, or Prism Central.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cluster {
    pub id: String,
    pub name: String,
    pub is_central: bool,
    pub categories: Vec<String>,
}

impl Cluster {
    pub fn read(cluster: &Value) -> Option<Self> {
        let software = items(&cluster["config"]["clusterSoftwareMap"]).map(|one| &one["softwareType"]);
        Some(Self {
            id: id(cluster)?,
            name: text(&cluster["name"]).to_owned(),
            is_central: software.chain(items(&cluster["config"]["clusterFunction"])).any(|one| one == "PRISM_CENTRAL"),
            categories: ids(&cluster["categories"]),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Host {
    pub id: String,
    pub name: String,
}

impl Host {
    pub fn read(host: &Value) -> Option<Self> {
        Some(Self { id: id(host)?, name: text(&host["hostName"]).to_owned() })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Subnet {
    pub id: String,
    pub name: String,
    /// None for an overlay, which every cluster has.
    pub clusters: Vec<String>,
}

impl Subnet {
    pub fn read(subnet: &Value) -> Option<Self> {
        let mut clusters = ids(&subnet["clusterReferenceList"]);
        clusters.extend(id(&subnet["clusterReference"]));
        Some(Self { id: id(subnet)?, name: text(&subnet["name"]).to_owned(), clusters })
    }

    pub fn reaches(&self, cluster: &Cluster) -> bool {
        self.clusters.is_empty() || self.clusters.contains(&cluster.id)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    pub id: String,
    pub name: String,
    pub size_bytes: i64,
}

impl Image {
    pub fn read(image: &Value) -> Option<Self> {
        let size_bytes = image["sizeBytes"].as_i64().unwrap_or_default();
        Some(Self { id: id(image)?, name: text(&image["name"]).to_owned(), size_bytes })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Category {
    pub id: String,
    pub key: String,
    pub value: String,
    pub description: String,
}

impl Category {
    pub fn read(category: &Value) -> Option<Self> {
        let [key, value, description] = ["key", "value", "description"].map(|name| text(&category[name]).to_owned());
        Some(Self { id: id(category)?, key, value, description })
    }
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Of an entity or a reference, which is an object in some places and a string in others.
fn id(value: &Value) -> Option<String> {
    value.as_str().or(value["extId"].as_str()).filter(|id| !id.is_empty()).map(str::to_lowercase)
}

fn ids(references: &Value) -> Vec<String> {
    items(references).filter_map(id).collect()
}
