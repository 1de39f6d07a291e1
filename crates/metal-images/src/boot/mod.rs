//! What a machine loads from the network: iPXE, a kernel, and an initramfs that runs the agent.

mod elf;
mod kernel;

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use walkdir::WalkDir;

use self::kernel::Kernel;
use crate::apt::{self, Apt};
use crate::host::{self, command, run};

const PROGRAMS: [&str; 8] = ["apt-get", "apt-cache", "dpkg-deb", "depmod", "modinfo", "modprobe", "cpio", "zstd"];
const LOADERS: [&str; 2] = ["undionly.kpxe", "snponly.efi"];
const SCRIPTS: [(&str, &str); 3] = [
    ("init", include_str!("init.sh")),
    ("sbin/set-up", include_str!("set-up.sh")),
    ("sbin/apply-lease", include_str!("apply-lease.sh")),
];

#[derive(Clone, Debug)]
pub struct BootImage {
    /// A static x86-64 program.
    pub agent: PathBuf,
    /// The directory for `vmlinuz`, `initrd`, `undionly.kpxe` and `snponly.efi`. Its other files are left alone.
    pub into: PathBuf,
    /// Packages of firmware. Only the files that the image's drivers ask for are taken.
    pub extra_packages: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BootBuilt {
    pub kernel_version: String,
    pub kernel_bytes: u64,
    pub initrd_bytes: u64,
    /// The memory that the initramfs takes on a machine.
    pub unpacked_bytes: u64,
}

impl BootImage {
    /// `say` is told of each step as it starts.
    pub fn build(&self, say: &dyn Fn(&str)) -> Result<BootBuilt> {
        apt::check_names(&self.extra_packages)?;
        elf::check_agent(&self.agent)?;
        host::require(&PROGRAMS)?;
        let work_dir = host::work_dir(&self.into)?;
        let work = work_dir.path();
        let (packages, root) = (work.join("packages"), work.join("root"));

        say("Downloading packages");
        let apt = Apt::update(work.join("apt"))?;
        let kernel_package = apt.kernel_package()?;
        let mut wanted = vec![kernel_package.as_str(), "busybox-static", "ca-certificates", "ipxe"];
        wanted.extend(self.extra_packages.iter().map(String::as_str));
        apt.unpack(&wanted, &packages)?;

        say("Making the initramfs");
        let kernel = Kernel::unpacked_in(packages.join(&kernel_package))?;
        let firmware = kernel.copy_drivers(&root)?;
        for package in &self.extra_packages {
            kernel::copy_firmware(&firmware, &packages.join(package), &root)
                .with_context(|| format!("cannot use the package {package}"))?;
        }
        self.copy_programs(&packages, &root)?;
        let initrd = work.join("initrd");
        let unpacked_bytes = pack(&root, &initrd)?;

        let (kernel_bytes, initrd_bytes) = (kernel.image().metadata()?.len(), initrd.metadata()?.len());
        let mut moves = vec![(kernel.image(), self.into.join("vmlinuz")), (initrd, self.into.join("initrd"))];
        for name in LOADERS {
            host::copy(&packages.join("ipxe/usr/lib/ipxe").join(name), &work.join(name), 0o644)?;
            moves.push((work.join(name), self.into.join(name)));
        }
        host::put_in_place(&moves)?;
        Ok(BootBuilt { kernel_version: kernel.version, kernel_bytes, initrd_bytes, unpacked_bytes })
    }

    fn copy_programs(&self, packages: &Path, root: &Path) -> Result<()> {
        host::copy(&self.agent, &root.join("slipway-metal-agent"), 0o755)?;
        host::copy(&in_package(&packages.join("busybox-static"), "bin/busybox"), &root.join("bin/busybox"), 0o755)?;
        SCRIPTS.iter().try_for_each(|(path, script)| host::write(&root.join(path), 0o755, script))?;
        symlink("busybox", root.join("bin/sh"))?;
        // The kernel runs this one itself.
        symlink("../bin/busybox", root.join("sbin/modprobe"))?;

        // Debian's authorities, and none that the host has added.
        let mut bundle = String::new();
        for authority in host::entries(&packages.join("ca-certificates/usr/share/ca-certificates/mozilla"))? {
            bundle = bundle + fs::read_to_string(authority)?.trim_end() + "\n";
        }
        host::write(&root.join("etc/ssl/certs/ca-certificates.crt"), 0o644, bundle)
    }
}

/// Debian 13 moved `/bin` and `/lib` into `/usr`.
fn in_package(package: &Path, path: &str) -> PathBuf {
    Some(package.join("usr").join(path)).filter(|moved| moved.exists()).unwrap_or_else(|| package.join(path))
}

/// Returns the size before compression.
fn pack(root: &Path, initrd: &Path) -> Result<u64> {
    let (list, archive) = (initrd.with_extension("list"), initrd.with_extension("cpio"));
    let mut names = Vec::new();
    for entry in WalkDir::new(root).min_depth(1).sort_by_file_name() {
        names.extend(entry?.path().strip_prefix(root)?.as_os_str().as_bytes());
        names.push(0);
    }
    fs::write(&list, names)?;
    let options = ["--create", "--format=newc", "--null", "--owner=0:0", "--reproducible"];
    run(command("cpio")?.args(options).current_dir(root).stdin(File::open(list)?).stdout(File::create(&archive)?))?;
    run(command("zstd")?.args(["-9", "-T0", "--quiet", "-o"]).arg(initrd).arg(&archive))?;

    // The kernel finds an archive that is appended to this one only at a multiple of four bytes.
    let file = File::options().write(true).open(initrd)?;
    file.set_len(file.metadata()?.len().next_multiple_of(4))?;
    Ok(archive.metadata()?.len())
}
