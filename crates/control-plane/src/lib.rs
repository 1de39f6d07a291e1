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
mod quota;
mod requests;
mod secrets;
mod session;
mod site;
mod tokens;

pub use controller::{ControlPlanes, RETAINED, Setup};
pub use datastore::{DirectAccess, EmbeddedEtcd, Entry, OwnEtcd, RootKeys, Store, check_root_keys};
pub use hosting::{GatewayPods, Hosting, Pods, Processes, tend_gates};
pub use kubeconfig::Kubeconfig;
pub use management::{ManagementPlane, management_keys, set_management_keys, start_management_plane};
pub use requests::Requests;
pub use session::Session;
