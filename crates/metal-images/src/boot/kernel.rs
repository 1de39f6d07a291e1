//! An unpacked kernel package, and the drivers and firmware that are taken from it.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::in_package;
use crate::drivers::{self, ENTROPY, NETWORK, STORAGE};
use crate::host::{self, command, run};

pub struct Kernel {
    pub version: String,
    dir: PathBuf,
}

impl Kernel {
    pub fn unpacked_in(dir: PathBuf) -> Result<Self> {
        if !dir.join("lib").exists() {
            symlink("usr/lib", dir.join("lib"))?;
        }
        let versions = host::entries(&dir.join("lib/modules"))?;
        let version = versions.first().and_then(|path| path.file_name()).context("the kernel has no modules")?;
        Ok(Self { version: version.display().to_string(), dir })
    }

    pub fn image(&self) -> PathBuf {
        self.dir.join(format!("boot/vmlinuz-{}", self.version))
    }

    /// With all that they depend on. Returns the names of the firmware that they may ask for.
    pub fn copy_drivers(&self, root: &Path) -> Result<BTreeSet<String>> {
        let modules = Path::new("lib/modules").join(&self.version);
        let names = drivers::choose(&self.dir.join(&modules), &[NETWORK, STORAGE, ENTROPY])?;
        self.index(&self.dir)?;
        let mut modprobe = command("modprobe")?;
        modprobe.args(["--all", "--show-depends", "--config=/dev/null", "--set-version", &self.version]);
        let plan = run(modprobe.arg("--dirname").arg(&self.dir).args(names))?;
        let files: BTreeSet<&str> = plan.lines().filter_map(|line| module_in(line, &self.version)).collect();
        ensure!(!files.is_empty(), "the kernel {} has none of the drivers", self.version);

        for file in files.iter().chain(&["modules.builtin", "modules.builtin.modinfo", "modules.order"]) {
            host::copy(&self.dir.join(&modules).join(file), &root.join(&modules).join(file), 0o644)?;
        }
        self.index(root)?;
        let mut modinfo = command("modinfo")?;
        let firmware = run(modinfo.arg("--field=firmware").args(files).current_dir(root.join(modules)))?;
        Ok(firmware.lines().map(str::to_owned).collect())
    }

    fn index(&self, root: &Path) -> Result<()> {
        run(command("depmod")?.arg("--config=/dev/null").arg("--basedir").arg(root).arg(&self.version)).map(drop)
    }
}

/// The file in a line of `modprobe --show-depends`, from the directory of the kernel's version on.
fn module_in<'a>(line: &'a str, version: &str) -> Option<&'a str> {
    let (_, file) = line.strip_prefix("insmod ")?.rsplit_once(&format!("/lib/modules/{version}/"))?;
    // The host's kernel command line may add options.
    file.split(' ').next()
}

/// Copies those of `wanted` that an unpacked package has.
pub fn copy_firmware(wanted: &BTreeSet<String>, package: &Path, root: &Path) -> Result<()> {
    let dir = in_package(package, "lib/firmware");
    let is_there = |name: &&String| fs::canonicalize(dir.join(name)).is_ok_and(|file| file.starts_with(package));
    let found = Vec::from_iter(wanted.iter().filter(is_there));
    ensure!(!found.is_empty(), "it has no firmware for a wired network card or a disk controller");
    found.into_iter().try_for_each(|name| host::copy(&dir.join(name), &root.join("lib/firmware").join(name), 0o644))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_are_read_from_the_plan_of_modprobe() {
        let file = |line| module_in(line, "6.1.0-9");
        assert_eq!(file("insmod /my images/lib/modules/6.1.0-9/kernel/lib/crc8.ko "), Some("kernel/lib/crc8.ko"));
        assert_eq!(file("insmod /a/lib/modules/6.1.0-9/kernel/nvme.ko.xz poll_queues=2"), Some("kernel/nvme.ko.xz"));
        assert_eq!(file("builtin crc32"), None);
    }

    #[test]
    fn only_firmware_that_a_driver_asks_for_is_taken() {
        let dir = tempfile::tempdir().unwrap();
        let (package, root) = (dir.path().canonicalize().unwrap().join("package"), dir.path().join("root"));
        let firmware = package.join("usr/lib/firmware");
        host::write(&firmware.join("ice/ice-1.3.pkg"), 0o644, "blob").unwrap();
        host::write(&firmware.join("radio.bin"), 0o644, "").unwrap();
        symlink("ice-1.3.pkg", firmware.join("ice/ice.pkg")).unwrap();
        let names = |names: &[&str]| names.iter().map(|name| (*name).to_owned()).collect();

        copy_firmware(&names(&["ice/ice.pkg", "bnx2.fw"]), &package, &root).unwrap();
        assert_eq!(fs::read_to_string(root.join("lib/firmware/ice/ice.pkg")).unwrap(), "blob");
        assert_eq!(host::entries(&root.join("lib/firmware")).unwrap(), [root.join("lib/firmware/ice")]);
        let error = copy_firmware(&names(&["bnx2.fw"]), &package, &root).unwrap_err().to_string();
        assert!(error.contains("no firmware"), "{error}");
    }
}
