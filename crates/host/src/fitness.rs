//! Whether this machine can have sandboxes. Nothing here leaves a trace.

use std::path::Path;

pub use crate::cgroup::lacking_controllers as lacking_cgroup_controllers;
pub use crate::namespace::probe as try_namespaces;

/// By their magic numbers.
const UNFIT: [(u32, &str); 7] = [
    (0x794c_7630, "overlayfs"),
    (0x6969, "NFS"),
    (0x6573_5546, "FUSE"),
    (0x0102_1997, "9p"),
    (0xff53_4d42, "CIFS"),
    (0xf15f, "eCryptfs"),
    (0x4d44, "FAT"),
];

/// The kind of the file system that holds `dir`, if overlayfs is known not to write to it.
pub fn unfit_file_system(dir: &Path) -> Option<&'static str> {
    let magic = rustix::fs::statfs(dir).ok()?.f_type as u32;
    UNFIT.into_iter().find(|(known, _)| *known == magic).map(|(_, name)| name)
}
