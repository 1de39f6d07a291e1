//! Stands in for flannel's published image, which cannot be pulled here. xtask builds the daemon from `e2e/flannel`.

use std::path::Path;

use slipway_programs::{FLANNEL_IMAGE, Image, system_program};
use slipway_registry::Name;

use crate::tools;

/// Writes it as an OCI archive, with those of the published image's programs that the add-on runs.
pub fn write_image(archive: &Path) {
    let daemon = tools::cache().cache_dir.join("flannel/flanneld");
    assert!(daemon.is_file(), "flanneld is missing; run `cargo xtask test`");
    // containerd looks it up by its full name.
    let name = FLANNEL_IMAGE.parse::<Name>().unwrap().to_string();
    let image = Image::new(&name, &[]).program_at("opt/bin/flanneld".into(), daemon).unwrap();
    let with = |image: Image, name| image.program(name, system_program(name).unwrap()).unwrap();
    // Debian's busybox would run its own `ip`, which the published image's shell does not.
    let image = ["dash", "ip", "bridge", "nft", "xtables-nft-multi"].into_iter().fold(image, with);
    let image = image.link("iptables", "xtables-nft-multi").link("ip6tables", "xtables-nft-multi");
    image.link("sh", "dash").write(archive).unwrap();
}
