//! kube-baremetal's five kinds, and what an administrator tells Provider `metal`.

mod condition;
pub mod discovery;
pub mod hardware;
pub mod instance;
mod inventory;
pub mod network;
mod settings;
pub mod work;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use self::condition::{Condition, Conditions, Verdict};
pub use self::discovery::BareMetalDiscovery;
pub use self::hardware::BareMetalHardware;
pub use self::instance::BareMetalInstance;
pub use self::inventory::{Cpu, Disk, Inventory, Nic, SkippedDisk};
pub use self::network::{BareMetalEndpoint, BareMetalNetwork};
pub use self::settings::*;

pub const GROUP: &str = "baremetal.com.rmb938";
pub const PROVIDER: &str = "metal";

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        BareMetalDiscovery::crd(),
        BareMetalEndpoint::crd(),
        BareMetalHardware::crd(),
        BareMetalInstance::crd(),
        BareMetalNetwork::crd(),
    ]
}

/// [`MetalNodeClass`], whose `spec` may be left out.
pub fn node_class_crd() -> CustomResourceDefinition {
    let mut crd = MetalNodeClass::crd();
    crate::schema::default_spec(&mut crd);
    crd
}

/// The zero UUID, which is also what a machine without one reports.
pub const NO_UUID: &str = "00000000-0000-0000-0000-000000000000";

/// Whether firmware gives this UUID to many machines.
pub fn is_placeholder(uuid: &str) -> bool {
    let common = [NO_UUID, "ffffffff-ffff-ffff-ffff-ffffffffffff", "03000200-0400-0500-0006-000700080009"];
    common.iter().any(|one| one.eq_ignore_ascii_case(uuid))
}
