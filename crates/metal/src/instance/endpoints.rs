//! An instance's endpoints: one for each network of each of its machine's NICs.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use slipway_api::metal::hardware::NicSpec;
use slipway_api::metal::network::{ENDPOINT_FINALIZER, EndpointBond, EndpointSpec, INSTANCE_LABEL, NIC_LABEL, phase};
use slipway_api::metal::{BareMetalEndpoint, BareMetalHardware, BareMetalInstance, Inventory};
use slipway_operator::Key;
use slipway_programs::sha256;

use crate::world::World;

/// An annotation. The first address of the primary NIC is the machine's own, and the first of a family has its route.
const PLACE: &str = "slipway.dev/place";

/// Makes those that are missing. Once all have their addresses, it returns them in order.
pub async fn ensure(
    world: &World,
    instance: &BareMetalInstance,
    hardware: &BareMetalHardware,
) -> Result<Option<Vec<Arc<BareMetalEndpoint>>>> {
    let Some(inventory) = hardware.inventory() else { return Ok(None) };
    let wanted = wanted(instance, &hardware.spec.nics, inventory);
    for stale in world.endpoints_of(instance) {
        if wanted.iter().all(|one| one.metadata.name != stale.metadata.name) {
            world.endpoints.delete(&stale).await?;
        }
    }
    for endpoint in wanted.iter().filter(|one| world.endpoints.get(&Key::of(*one)).is_none()) {
        // By apply, because a plain create of a new kind is held up for 2 s.
        world.endpoints.apply(endpoint).await?;
    }
    let mut all = in_order(world, instance);
    all.retain(|endpoint| endpoint.metadata.deletion_timestamp.is_none());
    Ok((all.len() == wanted.len() && all.iter().all(|one| one.phase() == phase::ADDRESSED)).then_some(all))
}

/// Those whose addresses are in its status, unless one is missing.
pub fn as_recorded(world: &World, instance: &BareMetalInstance) -> Option<Vec<Arc<BareMetalEndpoint>>> {
    let (recorded, mut all) = (&instance.status.as_ref()?.addresses, in_order(world, instance));
    all.retain(|endpoint| endpoint.address().is_some_and(|address| recorded.contains(&address.ip)));
    (all.len() == recorded.len()).then_some(all)
}

fn in_order(world: &World, instance: &BareMetalInstance) -> Vec<Arc<BareMetalEndpoint>> {
    let mut all = world.endpoints_of(instance);
    all.sort_by_key(|endpoint| endpoint.annotations().get(PLACE).and_then(|place| place.parse::<usize>().ok()));
    all
}

pub fn owned_by(owner: &impl Resource<DynamicType = ()>) -> Vec<OwnerReference> {
    let reference =
        owner.controller_owner_ref(&()).map(|one| OwnerReference { block_owner_deletion: Some(false), ..one });
    reference.into_iter().collect()
}

fn wanted(instance: &BareMetalInstance, nics: &[NicSpec], inventory: &Inventory) -> Vec<BareMetalEndpoint> {
    let name = instance.name_any();
    let short_name = name[..name.len().min(63)].trim_end_matches(['-', '.']);
    let (mut nics, mut all) = (Vec::from_iter(nics), Vec::new());
    nics.sort_by_key(|nic| !nic.primary);
    for nic in nics {
        let ports = inventory.nics.iter().filter(|port| nic.ports().contains(&port.name));
        let macs = Vec::from_iter(ports.map(|port| port.mac.clone()));
        for attachment in nic.attachments() {
            let spec = EndpointSpec {
                primary: nic.primary,
                mac: macs.first().cloned().unwrap_or_default(),
                network_ref: attachment.network_ref,
                bond: nic.bond.as_ref().map(|bond| EndpointBond { macs: macs.clone(), mode: bond.mode }),
                vlan: attachment.vlan,
                mtu: nic.mtu,
            };
            // The same wish always has the same name, so it is never made twice.
            let identity = serde_json::json!([instance.uid(), nic.name, all.len(), spec]).to_string();
            let suffix = &sha256(identity.as_bytes())[..10];
            let mut endpoint = BareMetalEndpoint::new(&format!("{short_name}{suffix}"), spec);
            let labels = [(INSTANCE_LABEL, short_name), (NIC_LABEL, &nic.name)];
            endpoint.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
            endpoint.annotations_mut().insert(PLACE.to_owned(), all.len().to_string());
            endpoint.finalizers_mut().push(ENDPOINT_FINALIZER.to_owned());
            (endpoint.metadata.namespace, endpoint.metadata.owner_references) =
                (instance.namespace(), Some(owned_by(instance)));
            all.push(endpoint);
        }
    }
    all
}
