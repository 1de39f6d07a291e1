//! How much this machine has to give.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::cgroup;

#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub cpus: u64,
    pub memory_bytes: u64,
    pub disk_bytes: u64,
}

impl Capacity {
    /// Counts the limits of Slipway's own cgroup, and the file system that holds `dir`.
    pub fn measure(dir: &Path) -> Result<Self> {
        let memory = size_in("/proc/meminfo", "MemTotal:").context("/proc/meminfo has no MemTotal")?;
        let disk = rustix::fs::statvfs(dir)?;
        Ok(Self {
            cpus: std::thread::available_parallelism()?.get() as u64,
            memory_bytes: memory.min(cgroup::own_memory_limit().unwrap_or(u64::MAX)),
            disk_bytes: disk.f_blocks * disk.f_frsize,
        })
    }
}

fn size_in(file: &str, field: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let kibibytes: u64 =
        text.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"))?.parse().ok()?;
    Some(kibibytes << 10)
}

/// Of this process.
pub fn resident_bytes() -> Option<u64> {
    size_in("/proc/self/status", "VmRSS:")
}

/// Of the disk that holds `dir`.
pub fn free_bytes(dir: &Path) -> Option<u64> {
    rustix::fs::statvfs(dir).ok().map(|disk| disk.f_bavail * disk.f_frsize)
}

/// Says so if the disk that holds `dir` is full, or so nearly that etcd cannot start its next file.
pub fn full_disk(dir: &Path) -> Option<String> {
    let mebibytes = free_bytes(dir)? >> 20;
    (mebibytes < 64).then(|| format!("the disk that holds {} is full ({mebibytes} MiB free)", dir.display()))
}
