//! The exact conda-forge builds, for linux-64.

use std::fmt;

pub(crate) const SECCOMP: &str = "libseccomp.so.2.6.0";

/// Newest first.
static RELEASES: [Release; 2] = [
    Release {
        version: "v1.34.3",
        kubernetes: &[
            Package {
                archive: "kubernetes-server-1.34.3-h6950dcc_0.conda",
                sha256: "631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907",
                size: 62_080_794,
                files: &["bin/kube-apiserver", "bin/kube-controller-manager", "bin/kube-scheduler"],
            },
            Package {
                archive: "kubernetes-node-1.34.3-h6950dcc_0.conda",
                sha256: "d1f62e267993e810823d9feecd9937b0295115d285a703e345630a9df4131c16",
                size: 41_702_021,
                files: &["bin/kubelet", "bin/kube-proxy"],
            },
            Package {
                archive: "kubernetes-client-1.34.3-h6950dcc_0.conda",
                sha256: "1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e",
                size: 26_335_888,
                files: &["bin/kubectl"],
            },
        ],
    },
    Release {
        version: "v1.33.4",
        kubernetes: &[
            Package {
                archive: "kubernetes-server-1.33.4-hc050d84_0.conda",
                sha256: "a961963d4f91b4763933e3ca79fe67572a9a3a3826b1dfea4e159d0aca2f4cb9",
                size: 73_267_196,
                files: &["bin/kube-apiserver", "bin/kube-controller-manager", "bin/kube-scheduler"],
            },
            Package {
                archive: "kubernetes-node-1.33.4-hc050d84_0.conda",
                sha256: "9b18045f00f969cfd1691a7744bdd536e531c80b01178b73fadfc3fc181cb8aa",
                size: 49_436_300,
                files: &["bin/kubelet", "bin/kube-proxy"],
            },
            Package {
                archive: "kubernetes-client-1.33.4-hc050d84_0.conda",
                sha256: "70e226ee1a834aa3d9d7010cdeebc5f51f52b0c370fb34e62a8ff1c8b4af32a1",
                size: 26_160_218,
                files: &["bin/kubectl"],
            },
        ],
    },
];

static COMMON: &[Package] = &[
    Package {
        archive: "etcd-3.4.16-ha8f183a_0.tar.bz2",
        sha256: "0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4",
        size: 23_939_076,
        files: &["bin/etcd", "bin/etcdctl"],
    },
    Package {
        archive: "runc-1.4.1-hc050d84_0.conda",
        sha256: "6966bf948a415cb97c4858720245dfe7083d9ecbd3a5260671bb65f92c891250",
        size: 6_891_496,
        files: &["bin/runc"],
    },
    Package {
        archive: "libseccomp-2.6.0-hb03c661_0.conda",
        sha256: "5702c323cc6e1b9327f4f2aad32269301a4189944cdc847ee3ac9d6f96694d24",
        size: 95_153,
        files: &["lib/libseccomp.so.2.6.0"],
    },
    Package {
        archive: "cni-plugins-1.3.0-ha8f183a_0.conda",
        sha256: "0bc7985c802700112d0e6de90bebf300518a7bf68d2767b5654ce7f90bc98245",
        size: 30_645_988,
        files: &["lib/cni/ptp", "lib/cni/host-local", "lib/cni/loopback", "lib/cni/portmap"],
    },
    Package {
        archive: "coredns-1.8.4-ha8f183a_0.tar.bz2",
        sha256: "c08a38880c25d4e5ac2be81f308530d3be55a25b7ee6cbeea67552a449273c7e",
        size: 13_820_267,
        files: &["bin/coredns"],
    },
];

#[derive(Debug)]
pub struct Package {
    pub archive: &'static str,
    pub sha256: &'static str,
    pub size: u64,
    /// The only files that are unpacked.
    pub files: &'static [&'static str],
}

impl Package {
    pub fn stem(&self) -> &'static str {
        self.archive.trim_end_matches(".conda").trim_end_matches(".tar.bz2")
    }

    /// Name and version, without the build.
    pub fn title(&self) -> &'static str {
        self.stem().rsplit_once('-').map_or(self.archive, |(title, _build)| title)
    }

    pub fn programs(&self) -> impl Iterator<Item = &'static str> {
        self.files.iter().map(|file| crate::file_name(file))
    }
}

/// A Kubernetes version, with everything that a cluster of that version needs.
#[derive(Debug)]
pub struct Release {
    pub version: &'static str,
    kubernetes: &'static [Package],
}

impl Release {
    pub fn newest() -> &'static Self {
        &RELEASES[0]
    }

    /// Accepts `v1.34.3`, `1.34.3`, `v1.34` and `1.34`.
    pub fn find(version: &str) -> Result<&'static Self, UnknownVersion> {
        let number = version.strip_prefix('v').unwrap_or(version);
        let named = |release: &&Self| number == &release.version[1..] || number == release.minor();
        RELEASES.iter().find(named).ok_or_else(|| UnknownVersion(version.to_owned()))
    }

    /// Such as `1.34`.
    pub fn minor(&self) -> &'static str {
        self.version[1..].rsplit_once('.').map_or(self.version, |(minor, _patch)| minor)
    }

    pub fn packages(&self) -> impl Iterator<Item = &'static Package> {
        self.kubernetes.iter().chain(COMMON)
    }

    pub fn is_pinned(&self, program: &str) -> bool {
        self.provider_of(program).is_some()
    }

    pub(crate) fn provider_of(&self, program: &str) -> Option<(&'static Package, &'static str)> {
        self.packages()
            .find_map(|package| Some((package, *package.files.iter().find(|file| crate::file_name(file) == program)?)))
    }

    pub(crate) fn fetch_command(&self) -> String {
        if self.version == Self::newest().version {
            "slipway fetch".to_owned()
        } else {
            format!("slipway fetch --kubernetes {}", self.minor())
        }
    }
}

#[derive(Debug)]
pub struct UnknownVersion(String);

impl fmt::Display for UnknownVersion {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known: Vec<&str> = RELEASES.iter().map(|release| release.version).collect();
        write!(out, "Kubernetes version {:?} is not one that Slipway has; use {}", self.0, known.join(" or "))
    }
}

impl std::error::Error for UnknownVersion {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_found_by_minor_or_exactly() {
        for spelling in ["v1.33.4", "1.33.4", "v1.33", "1.33"] {
            assert_eq!(Release::find(spelling).unwrap().version, "v1.33.4");
        }
        for spelling in ["", "v", "1.3", "1.33.1", "v1.99.0", "vv1.33"] {
            assert!(Release::find(spelling).unwrap_err().to_string().ends_with("use v1.34.3 or v1.33.4"));
        }
    }
}
