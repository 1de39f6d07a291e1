//! Network namespaces that are kept by a mount in a directory, so that they outlive Slipway.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustix::mount::{self, MountPropagationFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use crate::files;

const FILE: &str = "namespace";
const OWN_NAMESPACE: &str = "/proc/thread-self/ns/net";
const NSFS_MAGIC: rustix::fs::FsWord = 0x6e73_6673;

#[derive(Clone, Debug)]
pub struct NetNamespace(Arc<File>);

impl NetNamespace {
    /// Opens the namespace that is kept in `dir`, making it if there is none.
    pub fn ensure(dir: &Path) -> Result<Self> {
        if let Some(existing) = Self::open(dir)? {
            return Ok(existing);
        }
        let path = dir.join(FILE);
        let create = || -> io::Result<File> {
            fs::create_dir_all(dir)?;
            File::create(&path)?;
            on_thread_with_new(UnshareFlags::NEWNET, || Ok(mount::mount_bind(OWN_NAMESPACE, &path)?))?;
            File::open(&path)
        };
        Ok(Self(Arc::new(create().with_context(|| format!("cannot make a network namespace in {}", dir.display()))?)))
    }

    /// `None` when `dir` keeps none, as after a reboot.
    pub fn open(dir: &Path) -> Result<Option<Self>> {
        let Some(file) = files::unless_absent(File::open(dir.join(FILE)))? else { return Ok(None) };
        Ok((rustix::fs::fstatfs(&file)?.f_type == NSFS_MAGIC).then(|| Self(Arc::new(file))))
    }

    /// Lets go of the namespace in `dir`, if any. It ends, with its links, once nothing uses it.
    pub fn remove(dir: &Path) -> Result<()> {
        while Self::open(dir)?.is_some() {
            mount::unmount(dir.join(FILE), UnmountFlags::DETACH)
                .with_context(|| format!("cannot remove the network namespace in {}", dir.display()))?;
        }
        Ok(())
    }

    /// Moves the calling thread into a new namespace that has only a loopback link, and is kept nowhere.
    pub fn isolate_thread() -> io::Result<()> {
        unshare(UnshareFlags::NEWNET)
    }

    /// Gives the calling thread mounts of its own.
    pub fn isolate_thread_mounts() -> io::Result<()> {
        unshare(UnshareFlags::NEWNS)?;
        Ok(mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?)
    }

    /// Calls `work` with this thread inside the namespace. Sockets that it opens stay there.
    pub fn within<T>(&self, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        struct WayBack(NetNamespace);
        impl Drop for WayBack {
            fn drop(&mut self) {
                // A thread that stayed would serve everyone else from inside one tenant's network.
                if self.0.enter().is_err() {
                    std::process::abort();
                }
            }
        }
        let home = Self(Arc::new(File::open(OWN_NAMESPACE)?));
        self.enter()?;
        let _way_back = WayBack(home);
        work()
    }

    pub(crate) fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))?)
    }

    pub(crate) fn raw_fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }
}

/// Fails where even root may not make namespaces, as in an ordinary container.
pub fn probe() -> Result<()> {
    Ok(on_thread_with_new(UnshareFlags::NEWNET | UnshareFlags::NEWNS, || Ok(()))?)
}

pub(crate) fn on_thread_with_new<T: Send>(
    namespaces: UnshareFlags,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    std::thread::scope(|scope| scope.spawn(|| unshare(namespaces).and_then(|()| work())).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

#[expect(unsafe_code, reason = "there is no safe wrapper")]
pub(crate) fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the descriptor table can break other threads, and that flag is left out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}
