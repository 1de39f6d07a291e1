//! Reads a tenant's NutanixNodeClass against what Prism has and the administrator allows.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use slipway_api::aws::Patterns;
use slipway_api::condition::Finding;
use slipway_api::nutanix::{NutanixNodeClassSpec, NutanixSettings};
use slipway_nutanix::{Category, Cluster, Image, Layout, Prism, Subnet, label_value};
use slipway_operator::describe;
use slipway_provider::{ReadClass, fingerprint};
use slipway_user_data::{Hosted, for_hosted_machine};

use crate::blueprint::{Blueprint, VERSION, Zone};
use crate::mark::{self, CLUSTER_KEY};

const MOST_REMEMBERED: usize = 1024;

/// What Prism had at one time.
#[derive(Default)]
pub struct Survey {
    settings: NutanixSettings,
    layout: Layout,
    subnets: Vec<Subnet>,
    images: Vec<Image>,
    /// By fingerprint. A class is asked for in every pass of its autoscaler.
    read: Mutex<HashMap<String, Result<ReadClass, Finding>>>,
}

impl Survey {
    pub(crate) async fn make(prism: &Prism, settings: &NutanixSettings) -> Result<Self> {
        // Alone, so that wrong credentials are refused once.
        let clusters = prism.clusters().await?;
        let only_key = settings.categories.0.is_empty().then_some(CLUSTER_KEY);
        let (subnets, images, categories) =
            tokio::try_join!(prism.subnets(), prism.images(), prism.categories(only_key))?;
        let layout = Layout { clusters, categories, hosts: Vec::new() };
        layout.region()?;
        Ok(Self { settings: settings.clone(), layout, subnets, images, read: Mutex::default() })
    }

    pub(crate) fn is_same(&self, other: &Self) -> bool {
        (&self.layout, &self.subnets, &self.images) == (&other.layout, &other.subnets, &other.images)
    }

    pub(crate) fn has_cluster(&self, id: &str) -> bool {
        self.layout.clusters.iter().any(|cluster| cluster.id == id)
    }

    /// Each cluster's id, with its category's.
    pub(crate) fn own_categories(&self, installation: &str) -> impl Iterator<Item = (String, String)> {
        let own = self.layout.categories.iter().filter(move |one| mark::is_own_category(installation, one));
        own.map(|one| (one.value.clone(), one.id.clone()))
    }

    pub fn read_class(&self, spec: &Value) -> Result<ReadClass, Finding> {
        let mut read = self.read.lock();
        if read.len() >= MOST_REMEMBERED {
            read.clear();
        }
        let anew = || self.read_anew(spec).map_err(|error| Finding::no("NodeClassInvalid", describe(&error)));
        read.entry(fingerprint(spec.clone())).or_insert_with(anew).clone()
    }

    fn read_anew(&self, spec: &Value) -> Result<ReadClass> {
        let class: NutanixNodeClassSpec = serde_path_to_error::deserialize(spec).context("spec")?;
        let image = self.image(&class.image).context("spec.image")?;
        let category = |(key, value): (&String, &String)| self.category(key, value).map(|one| one.id.clone());
        let blueprint = Blueprint {
            version: VERSION,
            region: self.layout.region()?,
            zones: self.zones(&class)?,
            image: image.id.clone(),
            categories: class.categories.iter().map(category).collect::<Result<_>>().context("spec.categories")?,
            class,
        };
        let least = (image.size_bytes.max(0).cast_unsigned()).div_ceil(1 << 30);
        ensure!(blueprint.disk_bytes()? >= image.size_bytes, "spec.diskSize: the image needs at least {least}Gi");
        for_hosted_machine(&Hosted::sample(), "sample", &blueprint.node(), blueprint.class.user_data.as_deref())?;

        let NutanixNodeClassSpec { categories, disk_size, uefi, max_pods, user_data, .. } = &blueprint.class;
        Ok(ReadClass {
            hash: fingerprint(json!([categories, disk_size, uefi, max_pods, user_data])),
            offerings: blueprint.offerings()?,
            counts: Vec::new(),
            spec: Some(json!(blueprint).into()),
            drift: Some(Arc::new(blueprint)),
        })
    }

    fn image(&self, name: &str) -> Result<&Image> {
        allow(&self.settings.images, "images", name)?;
        only("image", name, self.images.iter().filter(|image| image.name == name))
    }

    fn category(&self, key: &str, value: &str) -> Result<&Category> {
        ensure!(!key.eq_ignore_ascii_case(CLUSTER_KEY), "{CLUSTER_KEY} is Slipway's own");
        allow(&self.settings.categories, "categories", key)?;
        let found = self.layout.categories.iter().filter(|one| one.key == key && one.value == value);
        only("category", &format!("{key}:{value}"), found)
    }

    fn zones(&self, class: &NutanixNodeClassSpec) -> Result<BTreeMap<String, Zone>> {
        for name in &class.subnets {
            allow(&self.settings.subnets, "subnets", name).context("spec.subnets")?;
            let exists = self.subnets.iter().any(|subnet| subnet.name == *name);
            ensure!(exists, "spec.subnets: Prism Central has no subnet {name:?}");
        }
        let mut zones = BTreeMap::new();
        for cluster in self.clusters(class).context("spec.clusters")? {
            let subnet = |name: &String| only("subnet", name, self.subnets_in(cluster, name)).map(|one| one.id.clone());
            let subnets = class.subnets.iter().map(subnet).collect::<Result<_>>();
            let subnets = subnets.with_context(|| format!("spec.subnets: in cluster {:?}", cluster.name))?;
            let label =
                Some(label_value(&cluster.name)).filter(|label| !label.is_empty()).unwrap_or(cluster.id.clone());
            let is_new = zones.insert(label.clone(), Zone { cluster: cluster.id.clone(), subnets }).is_none();
            ensure!(is_new, "spec.clusters: two would both be zone {label}; list only one of them");
        }
        ensure!(!zones.is_empty(), "spec.subnets: no cluster that is allowed has all of them");
        Ok(zones)
    }

    fn clusters(&self, class: &NutanixNodeClassSpec) -> Result<Vec<&Cluster>> {
        let allowed = |name: &str| self.settings.clusters.iter().try_for_each(|list| allow(list, "clusters", name));
        let elements = || self.layout.clusters.iter().filter(|cluster| !cluster.is_central);
        if class.clusters.is_empty() {
            let has_subnets =
                |one: &Cluster| class.subnets.iter().all(|name| self.subnets_in(one, name).next().is_some());
            return Ok(elements().filter(|cluster| allowed(&cluster.name).is_ok() && has_subnets(cluster)).collect());
        }
        let named =
            |name: &String| allowed(name).and(only("cluster", name, elements().filter(|one| one.name == *name)));
        class.clusters.iter().map(named).collect()
    }

    fn subnets_in(&self, cluster: &Cluster, name: &str) -> impl Iterator<Item = &Subnet> {
        self.subnets.iter().filter(move |subnet| subnet.name == name && subnet.reaches(cluster))
    }
}

/// Comes before the search, so that a tenant learns nothing of what it may not use.
fn allow(patterns: &Patterns, list: &str, name: &str) -> Result<()> {
    ensure!(patterns.cover(name), "{name:?} is not allowed by spec.nutanix.{list} of Provider nutanix");
    Ok(())
}

fn only<T>(kind: &str, name: &str, mut found: impl Iterator<Item = T>) -> Result<T> {
    match (found.next(), found.next()) {
        (Some(one), None) => Ok(one),
        (None, _) => bail!("Prism Central has no {kind} {name:?}"),
        _ => bail!("Prism Central has more than one {kind} {name:?}"),
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::Machine;
    use slipway_api::machine::MachineSpec;
    use slipway_api::names::label;

    use super::*;

    fn survey() -> Survey {
        let cluster =
            |name: &str| Cluster { id: name.into(), name: name.into(), is_central: name == "pc", categories: vec![] };
        let subnet =
            |name: &str, on: &str| Subnet { id: format!("{name}@{on}"), name: name.into(), clusters: vec![on.into()] };
        let image = |name: &str| Image { id: name.into(), name: name.into(), size_bytes: 3 << 30 };
        let settings = json!({
            "address": "pc", "credentialsSecret": "s", "subnets": ["lan*"], "images": ["os*"], "categories": ["*"], "clusters": ["rack*"],
        });
        Survey {
            settings: serde_json::from_value(settings).unwrap(),
            layout: Layout { clusters: ["pc", "rack 1", "rack 2", "vault"].map(cluster).into(), ..Layout::default() },
            subnets: vec![
                subnet("lan", "rack 1"),
                subnet("lan", "rack 2"),
                subnet("lan", "vault"),
                subnet("lan2", "rack 2"),
            ],
            images: ["os", "os-new", "os-twice", "os-twice", "payroll"].map(image).into(),
            ..Survey::default()
        }
    }

    fn shape(name: &str, memory: &str) -> Value {
        json!({"name": name, "cpu": 2, "memory": memory, "pricePerHour": 0.1})
    }

    fn read(changes: Value) -> Result<ReadClass, Finding> {
        let mut spec = json!({"image": "os", "subnets": ["lan"], "shapes": [shape("small", "4Gi")]});
        spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        survey().read_class(&spec)
    }

    #[test]
    fn the_zones_are_the_allowed_clusters_that_have_the_subnets() {
        let zones = |changes| {
            Vec::from_iter(read(changes).unwrap().offerings.iter().map(|one| one.label(label::ZONE).to_owned()))
        };
        assert_eq!(zones(json!({})), ["rack_1", "rack_2"]);
        assert_eq!(zones(json!({"subnets": ["lan", "lan2"]})), ["rack_2"]);
        assert_eq!(zones(json!({"clusters": ["rack 1"]})), ["rack_1"]);
    }

    #[test]
    fn a_bad_class_is_refused_with_its_field() {
        for (changes, cause) in [
            (json!({"image": "payroll"}), "spec.image: \"payroll\" is not allowed by spec.nutanix.images"),
            (json!({"image": "os-twice"}), "spec.image: Prism Central has more than one"),
            (json!({"clusters": ["vault"]}), "spec.clusters: \"vault\" is not allowed"),
            (json!({"clusters": ["rack 1"], "subnets": ["lan2"]}), "spec.subnets: in cluster \"rack 1\""),
            (json!({"categories": {"SlipwayCluster": "other"}}), "Slipway's own"),
            (json!({"categories": {"tier": "web"}}), "no category \"tier:web\""),
            (json!({"diskSize": "2Gi"}), "at least 3Gi"),
            (json!({"shapes": [shape("a", "512Mi")]}), "spec.shapes[0].memory"),
            (json!({"shapes": [shape("a", "1Gi"), shape("a", "2Gi")]}), "spec.shapes[1].name"),
            (json!({"userData": "#cloud-config\n[: "}), "userData"),
        ] {
            let said = read(changes).err().unwrap().message;
            assert!(said.contains(cause), "{said}");
        }
    }

    #[test]
    fn a_machine_drifts_only_with_what_it_was_made_of() {
        let first = read(json!({})).unwrap();
        let (instance_type, zone, node_class) = ("small".into(), "rack_2".into(), first.spec.as_deref().cloned());
        let machine = Machine::new("m", MachineSpec { instance_type, zone, node_class, ..MachineSpec::default() });
        let drift = |changes| {
            let now = read(changes).unwrap();
            now.drift
                .unwrap()
                .of(&machine)
                .map(|finding| finding.reason)
                .or((now.hash != first.hash).then(|| "hash".into()))
        };
        assert_eq!(
            drift(json!({"clusters": ["rack 2"], "shapes": [shape("big", "9Gi"), shape("small", "4096Mi")]})),
            None
        );
        assert_eq!(drift(json!({"image": "os-new"})).unwrap(), "ImageDrift");
        assert_eq!(drift(json!({"subnets": ["lan2"]})).unwrap(), "SubnetDrift");
        assert_eq!(drift(json!({"shapes": [shape("small", "8Gi")]})).unwrap(), "ShapeDrift");
        assert_eq!(drift(json!({"diskSize": "50Gi"})).unwrap(), "hash");
    }
}
