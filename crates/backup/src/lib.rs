//! The file format of backups, and what a restore or a clone keeps of each object. All of it streams.

mod file;
mod manifest;
mod objects;
mod protobuf;
mod seal;

pub use file::{Object, Reader, Writer, verify};
pub use manifest::{ClusterRecord, Manifest, Subject};
pub use objects::Purpose;
pub use seal::{Passphrase, Sealer, open};
