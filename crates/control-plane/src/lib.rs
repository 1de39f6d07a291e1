//! Turns a TenantControlPlane into a running API server: certificates, a datastore prefix, processes, bootstrap
//! objects and add-ons. It knows nothing of Clusters or providers.

mod addons;
mod approver;
mod bootstrap;
mod controller;
mod datastore;
mod description;
mod front;
mod hosting;
mod kubeconfig;
mod management;
mod pki;
mod secrets;
mod session;
mod site;
mod tokens;

pub use controller::{ADDONS_READY, ControlPlanes, RETAINED};
pub use datastore::Datastore;
pub use hosting::{Hosting, Processes};
pub use management::{ManagementPlane, start_management_plane};
pub use session::Session;
