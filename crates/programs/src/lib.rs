//! The programs that Slipway runs: which builds are pinned, how they are fetched and found, and the container
//! images that are made from them. Everything here blocks.

mod fetch;
mod image;
mod images;
mod pins;
mod system;
mod unpack;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use rustls::crypto::CryptoProvider;

pub use fetch::{Progress, Silent};
pub use image::{Image, sha256};
pub use images::{
    BUSYBOX_IMAGE, COREDNS_IMAGE, FLANNEL_IMAGE, PAUSE_IMAGE, TRUSTED_AUTHORITIES, kube_proxy_image, own_image,
};
pub use pins::{Package, Release, UnknownVersion};
pub use system::{find_on_path, system_program, version_of};

/// Where a node must see the pinned libraries, under `lib`. It is written into runc when that is unpacked.
pub const NODE_PREFIX: &str = "/opt/slipway";

/// Finds programs: the user's own first, then the pinned ones in the cache.
#[derive(Clone, Debug)]
pub struct Programs {
    pub cache_dir: PathBuf,
    /// The user's own programs, by name, directly in this directory or in a subdirectory such as `v1.34.3`.
    pub supplied: Option<PathBuf>,
    /// A mirror of the conda-forge channel.
    pub mirror: Option<String>,
    pub offline: bool,
}

impl Programs {
    /// The path of a program that is already here.
    pub fn path(&self, program: &str, release: &'static Release) -> Result<PathBuf> {
        if let Some(own) = self.supplied(program, release) {
            return Ok(own);
        }
        let Some((package, file)) = release.provider_of(program) else {
            return system_program(program);
        };
        let path = self.package_dir(package).join(file);
        if !path.is_file() {
            bail!(
                "{program} is not in {}; run `{}` while online, or supply it with --programs-dir",
                self.cache_dir.display(),
                release.fetch_command()
            );
        }
        Ok(path)
    }

    pub fn supplied(&self, program: &str, release: &Release) -> Option<PathBuf> {
        let dir = self.supplied.as_ref()?;
        [dir.join(release.version).join(program), dir.join(program)].into_iter().find(|path| path.is_file())
    }

    /// The packages of `release` that have a program which is neither cached nor supplied.
    pub fn missing(&self, release: &Release) -> Vec<&'static Package> {
        // The pinned libseccomp is there only for the pinned runc.
        let is_supplied =
            |program| self.supplied(if program == pins::SECCOMP { "runc" } else { program }, release).is_some();
        release.packages().filter(|package| !self.has(package) && !package.programs().all(is_supplied)).collect()
    }

    /// Fetches what is missing. Offline it does nothing, and [`Self::path`] says what is lacking when it is needed.
    pub fn fetch(&self, release: &Release, progress: &dyn Progress) -> Result<()> {
        let wanted = if self.offline { Vec::new() } else { self.missing(release) };
        wanted.into_iter().try_for_each(|package| fetch::install(self, package, progress))
    }

    /// Fetches any package, unless it is here.
    pub fn install(&self, package: &Package) -> Result<()> {
        fetch::install(self, package, &Silent)
    }

    /// The library that the pinned runc needs under [`NODE_PREFIX`], unless runc is the user's own.
    pub fn runc_library(&self, release: &'static Release) -> Result<Option<(PathBuf, &'static str)>> {
        if self.supplied("runc", release).is_some() {
            return Ok(None);
        }
        Ok(Some((self.path(pins::SECCOMP, release)?, "lib/libseccomp.so.2")))
    }

    pub fn package_dir(&self, package: &Package) -> PathBuf {
        self.packages_dir().join(package.stem())
    }

    fn packages_dir(&self) -> PathBuf {
        self.cache_dir.join("packages-v1")
    }

    fn has(&self, package: &Package) -> bool {
        let dir = self.package_dir(package);
        package.files.iter().all(|file| dir.join(file).is_file())
    }
}

/// The process's TLS implementation, installed at first use.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but unlike aws-lc it builds in seconds")]
pub fn tls_provider() -> Arc<CryptoProvider> {
    // Fails only when it is already installed.
    let _ = rustls::crypto::ring::default_provider().install_default();
    Arc::new(rustls::crypto::ring::default_provider())
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn supplied_programs_win_and_missing_ones_name_the_remedy() {
        let dir = tempfile::tempdir().unwrap();
        let own = dir.path().join("own");
        std::fs::create_dir_all(own.join("v1.33.4")).unwrap();
        std::fs::write(own.join("kubelet"), "").unwrap();
        std::fs::write(own.join("v1.33.4/kubelet"), "").unwrap();
        let programs =
            Programs { cache_dir: dir.path().join("cache"), supplied: Some(own.clone()), mirror: None, offline: true };
        let older = Release::find("1.33").unwrap();

        assert_eq!(programs.path("kubelet", Release::newest()).unwrap(), own.join("kubelet"));
        assert_eq!(programs.path("kubelet", older).unwrap(), own.join("v1.33.4/kubelet"));
        let error = programs.path("kube-apiserver", older).unwrap_err().to_string();
        assert!(error.contains("kube-apiserver") && error.contains("`slipway fetch --kubernetes 1.33`"), "{error}");
    }
}
