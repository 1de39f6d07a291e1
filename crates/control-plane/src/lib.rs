//! Turns a TenantControlPlane into a running API server: certificates, a place in a DataStore, processes or pods,
//! bootstrap objects and add-ons. It knows nothing of Clusters or providers.

mod addons;
mod approver;
mod bootstrap;
mod controller;
mod datastore;
mod description;
mod hosting;
mod kubeconfig;
mod kubelet_config;
mod management;
mod pki;
mod secrets;
mod session;
mod site;
mod tokens;

pub use controller::{ControlPlanes, RETAINED, Setup};
pub use datastore::{EmbeddedEtcd, OwnEtcd};
pub use hosting::{Hosting, Pods, Processes};
pub use management::{ManagementPlane, start_management_plane};
pub use session::Session;
