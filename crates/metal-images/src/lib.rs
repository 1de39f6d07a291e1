//! Builds the boot image and node images, on Debian, from the packages that the host's apt offers. Nothing is installed
//! on the host. Everything here blocks.

mod apt;
mod boot;
mod drivers;
mod host;
mod node;

pub use boot::{BootBuilt, BootImage};
pub use node::{NodeBuilt, NodeImage};
