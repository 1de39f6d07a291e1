//! Where a VM is, as the labels that Nutanix's own cloud controller gives.

use std::collections::BTreeMap;

use anyhow::{Context, bail};

use crate::{Category, Cluster, Host, Prism, Result, Vm};

const LONGEST_LABEL: usize = 63;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Topology {
    /// The region is Prism Central's name, and the zone that of the VM's cluster.
    #[default]
    Prism,
    /// They are the values that the VM, or else its cluster, has for these keys. An empty key gives no label.
    Categories { region: String, zone: String },
}

/// What VMs refer to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub clusters: Vec<Cluster>,
    pub hosts: Vec<Host>,
    pub categories: Vec<Category>,
}

impl Layout {
    /// Reads no more than the labels need.
    pub async fn read(prism: &Prism, topology: &Topology, with_hosts: bool) -> Result<Self> {
        let mut layout = Self { clusters: prism.clusters().await?, ..Self::default() };
        if with_hosts {
            layout.hosts = prism.hosts().await?;
        }
        if let Topology::Categories { region, zone } = topology {
            for key in [region, zone].into_iter().filter(|key| !key.is_empty()) {
                layout.categories.extend(prism.categories(Some(key)).await?);
            }
        }
        Ok(layout)
    }

    pub fn region(&self) -> anyhow::Result<String> {
        match Vec::from_iter(self.clusters.iter().filter(|cluster| cluster.is_central))[..] {
            [central] => Ok(label_value(&central.name)),
            ref all => bail!("{} of the clusters are Prism Central, so there is no name for the region", all.len()),
        }
    }

    /// Region and zone. Either may be empty.
    pub fn place(&self, vm: &Vm, topology: &Topology) -> anyhow::Result<[String; 2]> {
        let cluster = || self.cluster_of(vm).context("Prism Central does not list the VM's cluster");
        let Topology::Categories { region, zone } = topology else {
            return Ok([self.region()?, label_value(&cluster()?.name)]);
        };
        let value = |key: &str| match self.value_of(key, &vm.categories, "the VM")? {
            None if !key.is_empty() => self.value_of(key, &cluster()?.categories, "the VM's cluster"),
            own => Ok(own),
        };
        Ok([value(region)?, value(zone)?].map(|value| label_value(value.unwrap_or_default())))
    }

    /// Those that follow the VM when it moves.
    pub fn moving_labels(&self, vm: &Vm, is_custom: bool) -> BTreeMap<String, String> {
        let metro = vm.attribute("nutanix.com/metro-node-group-name").filter(|group| is_label_value(group));
        let mut labels = vec![("metro-site-group", metro)];
        if is_custom {
            labels.extend([
                ("prism-element-uuid", Some(vm.cluster.as_str())),
                ("prism-element-name", self.cluster_of(vm).map(|cluster| cluster.name.as_str())),
                ("prism-host-uuid", Some(vm.host.as_str())),
                ("prism-host-name", self.hosts.iter().find(|host| host.id == vm.host).map(|host| host.name.as_str())),
            ]);
        }
        let given = labels.into_iter().filter_map(|(name, value)| Some((name, label_value(value?))));
        given
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| (format!("nutanix.com/{name}"), value))
            .collect()
    }

    fn cluster_of(&self, vm: &Vm) -> Option<&Cluster> {
        self.clusters.iter().find(|cluster| cluster.id == vm.cluster)
    }

    fn value_of(&self, key: &str, ids: &[String], owner: &str) -> anyhow::Result<Option<&str>> {
        let mut own = self.categories.iter().filter(|one| !key.is_empty() && one.key == key && ids.contains(&one.id));
        let Some(first) = own.next() else { return Ok(None) };
        match own.find(|other| other.value != first.value) {
            Some(other) => bail!("{owner} has both {:?} and {:?} for category {key}", first.value, other.value),
            None => Ok(Some(&first.value)),
        }
    }
}

/// A valid value stays as it is. Otherwise each run of other characters becomes `_`, and the ends are trimmed.
pub fn label_value(name: &str) -> String {
    if is_label_value(name) {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)).filter(|word| !word.is_empty());
    let (joined, ends) = (Vec::from_iter(words).join("_"), ['-', '_', '.']);
    format!("{:.LONGEST_LABEL$}", joined.trim_matches(ends)).trim_end_matches(ends).to_owned()
}

fn is_label_value(text: &str) -> bool {
    let is_inner = |c: char| "-_.".contains(c);
    text.len() <= LONGEST_LABEL
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c))
        && !text.starts_with(is_inner)
        && !text.ends_with(is_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_the_labels_that_upstream_gives_where_those_are_valid() {
        let cases =
            [("My PC (prod)", "My_PC_prod"), ("***", ""), ("a__b", "a__b"), ("a_ b", "a_b"), ("Zürich", "Z_rich")];
        cases.into_iter().for_each(|(name, label)| assert_eq!(label_value(name), label));
        assert_eq!(label_value(&format!("{} b", "a".repeat(62))), "a".repeat(62));
    }

    #[test]
    fn a_vm_s_categories_go_before_its_cluster_s() {
        let category = |key: &str, value: &str| Category {
            id: value.into(),
            key: key.into(),
            value: value.into(),
            ..Category::default()
        };
        let layout = Layout {
            clusters: vec![Cluster {
                id: "pe".into(),
                categories: vec!["eu".into(), "a".into()],
                ..Cluster::default()
            }],
            categories: vec![category("region", "eu"), category("zone", "a"), category("zone", "b")],
            ..Layout::default()
        };
        let place = |region: &str, own: &[&str]| {
            let vm =
                Vm { cluster: "pe".into(), categories: own.iter().map(|&id| id.into()).collect(), ..Vm::default() };
            layout.place(&vm, &Topology::Categories { region: region.into(), zone: "zone".into() })
        };
        assert_eq!(place("region", &[]).unwrap(), ["eu", "a"]);
        assert_eq!(place("region", &["b"]).unwrap(), ["eu", "b"]);
        assert_eq!([place("", &[]).unwrap(), place("unused", &[]).unwrap()], [["", "a"], ["", "a"]]);
        assert!(place("region", &["a", "b"]).unwrap_err().to_string().contains("both \"a\" and \"b\""));
    }
}
