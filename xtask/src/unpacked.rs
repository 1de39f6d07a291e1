//! Debian packages that the tests use but that must not be installed. They are unpacked under the target directory.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Outcome, run};

/// Installing it would start a registry on every address of this machine.
pub fn registry(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("test-tools/docker-registry"), |staging| unpack("docker-registry", staging))
}

/// Installing it would start it as a service.
pub fn prometheus(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("test-tools/prometheus"), |staging| {
        unpack("prometheus", staging)?;
        // After Debian 12, it is a package of its own.
        if staging.join("usr/bin/promtool").exists() { Ok(()) } else { unpack("promtool", staging) }
    })
}

/// Installing it would start it as a service. The libraries that it needs are installed.
pub fn haproxy(target_dir: &Path) -> Outcome {
    let dir = once(target_dir.join("test-tools/haproxy"), |staging| unpack("haproxy", staging))?;
    if Command::new(dir.join("usr/sbin/haproxy")).arg("-v").output()?.status.success() {
        return Ok(());
    }
    crate::packages::update();
    install_libraries_of(&["haproxy"])
}

/// Installing them would start them as services.
pub fn databases(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("test-tools/databases"), |staging| {
        let listing = String::from_utf8(Command::new("apt-cache").args(["depends", "postgresql"]).output()?.stdout)?;
        let version = listing.lines().find_map(|line| line.trim().strip_prefix("Depends: postgresql-"));
        let version = version.ok_or("the full tests need Debian's postgresql")?;
        let (server, client) = (format!("postgresql-{version}"), format!("postgresql-client-{version}"));
        let packages =
            [&server, &client, "mariadb-server", "mariadb-server-core", "mariadb-client", "mariadb-client-core"];
        packages.iter().try_for_each(|package| unpack(package, staging))?;
        install_libraries_of(&packages)
    })
}

fn install_libraries_of(packages: &[&str]) -> Outcome {
    let listing = Command::new("apt-cache").arg("depends").args(packages).output()?.stdout;
    let listing = String::from_utf8_lossy(&listing);
    let needed = listing.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    let libraries = needed.filter(|package| package.starts_with("lib") && !package.ends_with("-perl"));
    run(crate::packages::apt().args(["install", "--yes", "--no-install-recommends", "--no-upgrade"]).args(libraries))
}

/// Installing it would have it take over this machine's next boot.
pub fn cloud_init(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("test-tools/cloud-init"), |staging| unpack("cloud-init", staging))
}

/// Installing it would start a service that looks for this machine's own BMC.
pub fn ipmi_sim(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("test-tools/openipmi"), |staging| {
        ["openipmi", "libopenipmi0"].iter().try_for_each(|package| unpack(package, staging))?;
        run(crate::packages::apt().args(["install", "--yes", "--no-upgrade", "libpopt0"]))
    })
}

/// Installing it would put this machine behind a firewall.
pub fn firewalld(target_dir: &Path) -> Outcome<PathBuf> {
    let packages = ["firewalld", "python3-firewall"];
    once(target_dir.join("test-tools/firewalld"), |staging| {
        packages.iter().try_for_each(|package| unpack(package, staging))
    })
}

/// Returns a directory with `boot/vmlinuz-*` and `lib/modules/*`.
pub fn kernel(target_dir: &Path) -> Outcome<PathBuf> {
    once(target_dir.join("guest-kernel"), |staging| {
        let listing = Command::new("apt-cache").args(["depends", "linux-image-amd64"]).output()?.stdout;
        let listing = String::from_utf8_lossy(&listing);
        let package = listing
            .lines()
            .find_map(|line| line.trim().strip_prefix("Depends: "))
            .ok_or("the full tests need Debian's linux-image-amd64")?;
        unpack(package, staging)?;
        if !staging.join("lib").exists() {
            std::os::unix::fs::symlink("usr/lib", staging.join("lib"))?;
        }
        run(Command::new("/sbin/depmod").arg("-b").arg(staging).arg(package.trim_start_matches("linux-image-")))
    })
}

/// The directory is whole or absent.
fn once(dir: PathBuf, fill: impl FnOnce(&Path) -> Outcome) -> Outcome<PathBuf> {
    if !dir.exists() {
        let staging = dir.with_extension("new");
        if staging.exists() {
            fs::remove_dir_all(&staging)?;
        }
        fs::create_dir_all(&staging)?;
        crate::packages::update();
        fill(&staging)?;
        fs::rename(staging, &dir)?;
    }
    Ok(dir)
}

fn unpack(package: &str, into: &Path) -> Outcome {
    eprintln!("downloading {package} with apt");
    run(Command::new("apt-get").args(["-qq", "download", package]).current_dir(into))?;
    let mut files = fs::read_dir(into)?.flatten().map(|entry| entry.path());
    let archive =
        files.find(|file| file.extension().is_some_and(|kind| kind == "deb")).ok_or("apt downloaded nothing")?;
    run(Command::new("dpkg-deb").arg("-x").arg(&archive).arg(into))?;
    Ok(fs::remove_file(archive)?)
}
