//! The way to a cluster that Slipway does not host.

mod access;
mod link;

pub use access::Access;
pub use link::{Contact, Link};
