//! The images that Slipway assembles. The host of those that local nodes start with can never resolve, so nothing
//! tries to pull them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::{Image, Programs, Release, system};

pub const BUSYBOX_IMAGE: &str = "slipway.invalid/busybox:1";
pub const COREDNS_IMAGE: &str = "slipway.invalid/coredns:1.8.4";
/// The published one. Local nodes never run it.
pub const FLANNEL_IMAGE: &str = "flannel/flannel:v0.28.4";
pub const PAUSE_IMAGE: &str = "slipway.invalid/pause:1";

/// Where Debian and Red Hat keep them.
pub const TRUSTED_AUTHORITIES: [&str; 2] = ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"];

/// Ends on a signal, and meanwhile reaps the orphans of pods that share their process namespace.
const PAUSE_SCRIPT: &str = "trap exit INT TERM; while :; do sleep 2147483647 & wait; done";

pub fn kube_proxy_image(version: &str) -> String {
    format!("slipway.invalid/kube-proxy:{version}")
}

/// Slipway's own, with this host's C library, and its certificate authorities for calls to the clouds.
pub fn own_image(program: PathBuf) -> Result<Image> {
    let name = concat!("docker.io/library/slipway:", env!("CARGO_PKG_VERSION"));
    let image = Image::new(name, &["slipway"]).with_entry_point().program("slipway", program)?;
    let trusted = TRUSTED_AUTHORITIES.map(PathBuf::from).into_iter().find(|bundle| bundle.is_file());
    Ok(image.file(&TRUSTED_AUTHORITIES[0][1..], trusted.context("install the package ca-certificates")?))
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
            self.kube_proxy(release)?,
        ])
    }

    pub fn kube_proxy(&self, release: &'static Release) -> Result<Image> {
        let image = Image::new(&kube_proxy_image(release.version), &["kube-proxy"]);
        image.program("kube-proxy", self.path("kube-proxy", release)?)?.program("nft", self.path("nft", release)?)
    }
}
