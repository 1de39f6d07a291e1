//! Where the emulators are.

use std::env;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Tools {
    /// Holds `openipmi`, into which Debian's `openipmi` and `libopenipmi0` are unpacked, and `python-sushy`, a virtual
    /// environment with this crate's `requirements.txt`.
    pub dir: PathBuf,
}

impl Tools {
    /// `test-tools` in Cargo's target directory or the workspace's, whichever has both emulators.
    pub fn find() -> Option<Self> {
        let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent()?;
        let targets = env::var_os("CARGO_TARGET_DIR").into_iter().chain(["target".into()]);
        let mut candidates = targets.map(|target| Self { dir: workspace.join(target).join("test-tools") });
        candidates.find(|tools| tools.ipmi_sim().exists() && tools.python().exists())
    }

    pub(crate) fn ipmi_sim(&self) -> PathBuf {
        self.path("openipmi/usr/bin/ipmi_sim")
    }

    pub(crate) fn ipmi_libraries(&self) -> PathBuf {
        self.path(&format!("openipmi/usr/lib/{}-linux-gnu", env::consts::ARCH))
    }

    pub(crate) fn python(&self) -> PathBuf {
        self.path("python-sushy/bin/python")
    }

    /// Absolute, since each program runs in its server's directory.
    fn path(&self, within: &str) -> PathBuf {
        std::path::absolute(self.dir.join(within)).unwrap()
    }
}
