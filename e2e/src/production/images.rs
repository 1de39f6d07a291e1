//! Stand-ins for published images, which cannot be pulled here: the same programs, under the same names.

use std::path::PathBuf;

use slipway_host::files;
use slipway_programs::{Image, Release, system_program};

use crate::{Slipway, tools};

const KONNECTIVITY: &str = "registry.k8s.io/kas-network-proxy";
/// That of `e2e/konnectivity`.
pub const KONNECTIVITY_VERSION: &str = "v0.36.0";

fn pinned(host: &Slipway, release: &'static Release, image: &str, program: &str) -> Image {
    Image::new(image, &[program]).program(program, host.programs().path(program, release).unwrap()).unwrap()
}

fn built(program: &str) -> PathBuf {
    let path = tools::cache().cache_dir.join(program);
    assert!(path.is_file(), "{program} is missing; run `cargo xtask test --full`");
    path
}

pub fn etcd(host: &Slipway) -> Image {
    pinned(host, Release::newest(), "registry.k8s.io/etcd:3.5.24-0", "etcd")
}

pub fn control_plane(host: &Slipway, release: &'static Release) -> [Image; 3] {
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler"]
        .map(|program| pinned(host, release, &format!("registry.k8s.io/{program}:{}", release.version), program))
}

pub fn kine() -> Image {
    Image::new("docker.io/rancher/kine:v0.17.6", &["kine"])
        .with_entry_point()
        .program("kine", built("kine/kine"))
        .unwrap()
}

/// `server` or `agent`.
pub fn konnectivity(side: &str) -> Image {
    let image = Image::new(&format!("{KONNECTIVITY}/proxy-{side}:{KONNECTIVITY_VERSION}"), &[]);
    image.program_at(format!("proxy-{side}").into(), built(&format!("konnectivity/{side}"))).unwrap()
}

/// All that the add-ons run on a node, before and after an upgrade.
pub fn of_node(host: &Slipway) -> Vec<Image> {
    let dns = pinned(host, Release::newest(), "registry.k8s.io/coredns/coredns:v1.12.1", "coredns").with_entry_point();
    let proxies = ["1.33", "1.34"].map(|minor| kube_proxy(host, Release::find(minor).unwrap()));
    [dns, konnectivity("agent")].into_iter().chain(proxies).collect()
}

fn kube_proxy(host: &Slipway, release: &'static Release) -> Image {
    let image = pinned(host, release, &format!("registry.k8s.io/kube-proxy:{}", release.version), "kube-proxy");
    let image = image.program("xtables-nft-multi", system_program("xtables-nft-multi").unwrap()).unwrap();
    let names = ["iptables", "iptables-save", "iptables-restore", "ip6tables", "ip6tables-save", "ip6tables-restore"];
    let image = names.into_iter().fold(image, |image, name| image.link(name, "xtables-nft-multi"));
    let extensions = files::entries("/usr/lib/x86_64-linux-gnu/xtables".as_ref()).unwrap().into_iter();
    extensions.fold(image, |image, file| image.program_at(file.strip_prefix("/").unwrap().to_owned(), file).unwrap())
}
