//! The four images that every local node starts with. Their host can never resolve, so nothing tries to pull them.

use std::process::Command;

use anyhow::Result;

use crate::{Image, Programs, Release, system};

pub const BUSYBOX_IMAGE: &str = "slipway.invalid/busybox:1";
pub const COREDNS_IMAGE: &str = "slipway.invalid/coredns:1.8.4";
/// The published one. Local nodes never run it.
pub const FLANNEL_IMAGE: &str = "flannel/flannel:v0.28.4";
pub const PAUSE_IMAGE: &str = "slipway.invalid/pause:1";

/// Ends on a signal, and meanwhile reaps the orphans of pods that share their process namespace.
const PAUSE_SCRIPT: &str = "trap exit INT TERM; while :; do sleep 2147483647 & wait; done";

pub fn kube_proxy_image(release: &Release) -> String {
    format!("slipway.invalid/kube-proxy:{}", release.version)
}

impl Programs {
    pub fn images(&self, release: &'static Release) -> Result<Vec<Image>> {
        let with = |image: Image, program: &str| image.program(program, self.path(program, release)?);
        let applets = system::output_of(Command::new(self.path("busybox", release)?).arg("--list"))?;
        let busybox = with(Image::new(BUSYBOX_IMAGE, &["sh"]), "busybox")?;
        let pause = with(Image::new(PAUSE_IMAGE, &["sh", "-c", PAUSE_SCRIPT]), "busybox")?;
        Ok(vec![
            pause.link("sh", "busybox").link("sleep", "busybox"),
            applets.lines().fold(busybox, |image, applet| image.link(applet, "busybox")),
            with(Image::new(COREDNS_IMAGE, &["coredns"]), "coredns")?,
            with(with(Image::new(&kube_proxy_image(release), &["kube-proxy"]), "kube-proxy")?, "nft")?,
        ])
    }
}
