//! What can be bought: the offerings of each node class, from a cluster's providers or from a catalogue.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::NodePool;
use slipway_api::condition::Finding;
use slipway_api::ec2::{ClassKind, NodeClass};
use slipway_api::karpenter::{NodeClassRef, NodePoolSpec, Requirement};
use slipway_api::names::label;
use slipway_autoscaler::{Class, Inventory};
use slipway_catalog::{Catalog, ClassSettings};

use super::inputs::Classes;
use super::kinds::{EC2_CLASS, EC2_GROUP};
use super::remarks::Remarks;
use super::site::Site;
use crate::BadInput;

const ASSUMED_POOL: &str = "assumed";
const ASSUMED: [(&str, &str); 3] = [(label::CAPACITY_TYPE, "on-demand"), (label::ARCH, "amd64"), (label::OS, "linux")];
const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
/// The offerings of each take a few megabytes with a large catalogue.
const MOST_CLASSES: usize = 100;

pub struct Supply<'a> {
    pub catalog: Option<Catalog>,
    pub region: &'a str,
    pub site: Option<Site>,
    pub classes: Classes,
}

impl Supply<'_> {
    /// Gives the inventory its classes and limits, and a pool if it has none.
    pub fn stock(&self, inventory: &mut Inventory, remarks: &mut Remarks) -> Result<()> {
        if inventory.pools.is_empty() {
            let note = "there is no NodePool among the inputs, so one of on-demand amd64 Linux nodes is assumed";
            remarks.note(match adopt(&mut inventory.nodes) {
                0 => note.to_owned(),
                count => format!("{note}, which manages {count} of today's nodes"),
            });
            inventory.pools.push(self.default_pool().into());
        }
        inventory.set_own_classes_apart();
        let of_pools = inventory.pools.iter().map(|pool| &pool.spec.template.spec.node_class_ref);
        let of_claims = inventory.claims.iter().map(|claim| &claim.spec.node.node_class_ref);
        let used: BTreeSet<NodeClassRef> = of_pools.chain(of_claims).cloned().collect();
        let too_many = format!("{} node classes are in use, and a plan may have {MOST_CLASSES}", used.len());
        ensure!(used.len() <= MOST_CLASSES, BadInput(too_many));

        for reference in used {
            let owner = inventory.pools.iter().find(|pool| pool.spec.template.spec.node_class_ref == reference);
            let class = self.class(&reference, owner.filter(|_| reference.for_pool.is_some()).map(Arc::as_ref));
            inventory.classes.insert(reference, class);
        }
        inventory.limits = self.site.as_ref().map(Site::limits).unwrap_or_default();
        if self.catalog.is_some() {
            self.compare_regions(inventory, remarks);
        }
        Ok(())
    }

    fn default_pool(&self) -> NodePool {
        let mut spec = NodePoolSpec::default();
        let of_site = self
            .site
            .as_ref()
            .filter(|_| self.catalog.is_none())
            .and_then(|site| self.classes.keys().find(|reference| site.provider_of(reference).is_some()));
        spec.template.spec.node_class_ref =
            of_site.cloned().unwrap_or_else(|| NodeClassRef::new(EC2_GROUP, EC2_CLASS, "default"));
        spec.template.spec.requirements = ASSUMED.map(|(key, value)| Requirement::is(key, value)).into();
        NodePool::new(ASSUMED_POOL, spec)
    }

    /// `owner` is an older pool that brings some or all of the class itself.
    fn class(&self, reference: &NodeClassRef, owner: Option<&NodePool>) -> Result<Class, Finding> {
        let NodeClassRef { kind, name, .. } = reference;
        let unusable = |cause: String| Finding::no("NodeClassUnusable", format!("{kind} {name}: {cause}"));
        let mut spec = match owner.and_then(|pool| pool.spec.origin.provider.as_ref()) {
            Some(inline) => Some(json!(NodeClass::read(ClassKind::AwsNodeTemplate, inline).map_err(unusable)?.spec)),
            None => self.classes.get(&NodeClassRef { for_pool: None, ..reference.clone() }).cloned(),
        };
        if let Some(kubelet) = owner.and_then(NodePool::own_kubelet) {
            spec.get_or_insert_default()["kubelet"] = kubelet;
        }
        let spec = spec.as_ref();
        if let Some((site, provider)) = self.site.as_ref().and_then(|site| Some((site, site.provider_of(reference)?))) {
            let spec = spec.ok_or_else(|| unusable("there is none of that name".to_owned()))?;
            return site.class(provider, spec).map_err(|error| unusable(format!("{error:#}")));
        }
        let no_catalog = || unusable("no Provider has this kind; give its types with --catalog or --aws".to_owned());
        let catalog = self.catalog.as_ref().ok_or_else(no_catalog)?;
        let settings =
            ClassSettings::from_spec(spec.unwrap_or(&Value::Null)).map_err(|bad| unusable(bad.to_string()))?;
        Ok(Class::new("catalogue", catalog.offerings(self.region, &settings)))
    }

    /// In another region's zones, no new node could take a pod that is tied to one.
    fn compare_regions(&self, inventory: &Inventory, remarks: &mut Remarks) {
        let regions: BTreeSet<_> = inventory.nodes.iter().filter_map(|node| node.labels().get(label::REGION)).collect();
        if let Some(theirs) = regions.first().filter(|_| regions.iter().all(|region| *region != self.region)) {
            remarks.note(format!(
                "the nodes are in region {theirs}, and the catalogue's in {}; see --region",
                self.region
            ));
        }
    }
}

/// Gives the assumed pool the workers that it could have bought, so that a cluster without Karpenter sees its saving.
fn adopt(nodes: &mut [Arc<Node>]) -> usize {
    let is_fit = |node: &&mut Arc<Node>| {
        let labels = node.labels();
        ASSUMED.iter().all(|(key, value)| labels.get(*key).is_none_or(|own| own == value))
            && labels.contains_key(label::INSTANCE_TYPE)
            && !labels.contains_key(label::NODE_POOL)
            && !labels.contains_key(CONTROL_PLANE)
    };
    let adopted = nodes.iter_mut().filter(is_fit);
    adopted
        .map(|node| Arc::make_mut(node).labels_mut().insert(label::NODE_POOL.to_owned(), ASSUMED_POOL.to_owned()))
        .count()
}
