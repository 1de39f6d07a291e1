//! Programs that only the tests use.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use slipway_programs::{Package, Programs};

use crate::{built, outcome};

pub static HELM: Package = Package {
    archive: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    size: 14_583_884,
    files: &["bin/helm"],
};

pub static KUBEADM: Package = Package {
    archive: "kubernetes-node-1.33.4-hc050d84_0.conda",
    sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
    size: 49_436_300,
    files: &["bin/kubeadm"],
};

pub static CARGO_DENY: Package = Package {
    archive: "cargo-deny-0.19.0-hb17b654_0.conda",
    sha256: "2fde7b941f0dbffabd1bbf73bd28bc7f68b122b3aa096fb8da26feca76000ce8",
    size: 7_254_141,
    files: &["bin/cargo-deny"],
};

/// Only enough of Go to download the release that a module asks for.
pub static GO: Package = Package {
    archive: "go-1.26.3-h1a1113d_0.conda",
    sha256: "79ca91d63d14f0eb151a6e3e199b880e277e8485083f7001321b6c3178f877da",
    size: 55_702_505,
    files: &["go/bin/go", "go/go.env", "go/VERSION"],
};

/// In the target directory, where xtask also unpacks those Debian packages that would start a service if installed.
pub fn cache() -> Programs {
    let cache_dir = built("slipway").ancestors().nth(2).unwrap().join("test-tools");
    Programs { cache_dir, supplied: None, mirror: None, offline: false }
}

#[track_caller]
pub fn tool(name: &str) -> Command {
    let program: PathBuf = match name {
        "helm" => cache().package_dir(&HELM).join("bin/helm"),
        "kubeadm" => cache().package_dir(&KUBEADM).join("bin/kubeadm"),
        "prometheus" | "promtool" => cache().cache_dir.join("prometheus/usr/bin").join(name),
        "docker-registry" => cache().cache_dir.join("docker-registry/usr/bin/docker-registry"),
        "haproxy" => cache().cache_dir.join("haproxy/usr/sbin/haproxy"),
        _ => slipway_programs::system_program(name).unwrap(),
    };
    assert!(program.is_file(), "{name} is missing; run `cargo xtask test`");
    let mut command = Command::new(program);
    command.stdin(Stdio::null());
    command
}

#[track_caller]
pub fn run(command: &mut Command) -> String {
    outcome(command.output().unwrap()).unwrap()
}

/// A server that ends when this is dropped.
pub struct Daemon(pub Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
