//! A disk image that becomes a Kubernetes node: Debian with cloud-init, containerd and a kubelet.

mod disk;
mod files;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use slipway_programs::{Programs, Release};

use crate::apt::{self, Apt};
use crate::drivers::{self, STORAGE};
use crate::host::{self, command, run};

const PROGRAMS: [&str; 11] = [
    "apt-get",
    "dpkg-deb",
    "mcopy",
    "mmd",
    "mkfs.ext4",
    "mkfs.vfat",
    "mmdebstrap",
    "qemu-img",
    "sgdisk",
    "sha256sum",
    "unshare",
];
const CNI_PLUGINS: [&str; 4] = ["host-local", "loopback", "portmap", "ptp"];
/// Where the build's own files are in the image, until it is finished.
const SCRATCH: &str = "slipway-build";

#[derive(Clone, Debug)]
pub struct NodeImage {
    pub release: &'static Release,
    /// The qcow2 file. Its checksum is written beside it, with `.sha256` added to the name.
    pub into: PathBuf,
    pub extra_packages: Vec<String>,
    /// Uncompressed OCI or Docker archives, whose images the node has from the start, like Slipway's own.
    pub preload: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeBuilt {
    /// Of the file, in hexadecimal.
    pub sha256: String,
    /// Of the file.
    pub bytes: u64,
    /// Of the disk that the file holds.
    pub disk_bytes: u64,
}

impl NodeImage {
    /// Needs root, and the release's programs in the cache. `say` is told of each step as it starts.
    pub fn build(&self, programs: &Programs, say: &dyn Fn(&str)) -> Result<NodeBuilt> {
        let name = self.check()?;
        ensure!(cfg!(target_arch = "x86_64"), "a node image can be built only on x86-64");
        ensure!(rustix::process::geteuid().is_root(), "building a node image needs root; run this with sudo");
        host::require(&PROGRAMS)?;
        let suite = debian_suite(&fs::read_to_string("/etc/os-release").context("cannot read /etc/os-release")?)?;
        let beside = self.into.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        let work_dir = host::work_dir(beside)?;
        let work = work_dir.path();
        let root_uuid = fs::read_to_string("/proc/sys/kernel/random/uuid")?.trim().to_owned();

        say("Gathering programs and container images");
        files::write(&work.join("files"), &root_uuid)?;
        self.gather(programs, &work.join("files"))?;

        say("Downloading packages");
        let packages = Vec::from_iter(files::packages().chain(self.extra_packages.iter().map(String::as_str)));
        Apt::update(work.join("apt"))?.mirror(&[&["?essential"], &packages[..]].concat(), &work.join("repository"))?;

        say(&format!("Installing Debian {suite}"));
        run_isolated(work, include_str!("install.sh"), &[&suite, &packages.join(",")])?;

        say("Making the initramfs and importing the container images");
        let root = work.join("root");
        let kernel = host::entries(&root.join("usr/lib/modules"))?.pop().context("no kernel was installed")?;
        let drivers = drivers::choose(&kernel, &[STORAGE])?.join("\n") + "\n";
        host::write(&root.join("etc/initramfs-tools/storage-drivers"), 0o644, drivers)?;
        run_isolated(work, include_str!("finish.sh"), &[])?;
        fs::rename(root.join(SCRATCH), work.join("boot"))?;

        say("Writing the disk image");
        let (raw, image, sidecar) = (work.join("disk.raw"), work.join("disk.qcow2"), work.join("disk.sha256"));
        let disk_bytes = disk::write(&raw, &root, &root_uuid, &work.join("boot"))?;
        // Clusters are compressed with zlib, which Prism reads, and written in order, so that they can be streamed.
        run(command("qemu-img")?.args(["convert", "-c", "-f", "raw", "-O", "qcow2"]).arg(raw).arg(&image))?;
        let (sha256, bytes) = (host::sha256_of(&image)?, image.metadata()?.len());
        fs::write(&sidecar, format!("{sha256}  {name}\n"))?;
        host::put_in_place(&[(image, self.into.clone()), (sidecar, beside.join(format!("{name}.sha256")))])?;
        Ok(NodeBuilt { sha256, bytes, disk_bytes })
    }

    /// Returns the name of the file.
    fn check(&self) -> Result<&str> {
        apt::check_names(&self.extra_packages)?;
        for archive in &self.preload {
            let meta = File::open(archive).and_then(|file| file.metadata());
            let is_file = meta.with_context(|| format!("cannot read {}", archive.display()))?.is_file();
            ensure!(is_file, "{} is not an archive of images", archive.display());
        }
        let is_replaceable = self.into.metadata().map_or(true, |meta| meta.is_file());
        ensure!(is_replaceable, "cannot write the image to {}, which is not a regular file", self.into.display());
        // sha256sum's format would need escapes for the others.
        let is_plain = |name: &&str| !name.contains(|one: char| one.is_control() || one == '\\');
        let name = self.into.file_name().and_then(|name| name.to_str()).filter(is_plain);
        name.with_context(|| format!("{:?} is not a name for an image", self.into))
    }

    fn gather(&self, programs: &Programs, files: &Path) -> Result<()> {
        let copy = |name, dir| host::copy(&programs.path(name, self.release)?, &files.join(dir).join(name), 0o755);
        copy("kubelet", "usr/local/bin")?;
        CNI_PLUGINS.into_iter().try_for_each(|plugin| copy(plugin, "opt/cni/bin"))?;

        let archives = files.join(SCRATCH).join("images");
        fs::create_dir_all(&archives)?;
        for (number, image) in programs.images(self.release)?.iter().enumerate() {
            image.write(&archives.join(format!("built-in-{number}.tar")))?;
        }
        for (number, archive) in self.preload.iter().enumerate() {
            let name = archive.file_name().unwrap_or_default().display();
            host::copy(archive, &archives.join(format!("preload-{number:03}-{name}")), 0o644)?;
        }
        Ok(())
    }
}

/// Runs a script in `work`, with no network and none of our environment. Its mounts and processes end with it.
fn run_isolated(work: &Path, script: &str, arguments: &[&str]) -> Result<()> {
    let mut unshare = command("unshare")?;
    unshare.args(["--mount", "--net", "--uts", "--ipc", "--pid", "--mount-proc", "--kill-child"]);
    unshare.env_clear().env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
    unshare.env("LC_ALL", "C.UTF-8").current_dir(work);
    run(unshare.args(["sh", "-c", script, "sh"]).args(arguments)).map(drop).context("cannot set up the image's system")
}

/// The code name in an `os-release` file.
fn debian_suite(os_release: &str) -> Result<String> {
    let value = |key| os_release.lines().find_map(|line| Some(line.strip_prefix(key)?.trim_matches(['"', '\''])));
    ensure!(value("ID=") == Some("debian"), "a node image can be built only on Debian, whose release it takes");
    Ok(value("VERSION_CODENAME=").context("/etc/os-release has no VERSION_CODENAME")?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_suite_is_that_of_a_debian_host() {
        assert_eq!(debian_suite("VERSION_ID=\"12\"\nVERSION_CODENAME=\"bookworm\"\nID=debian\n").unwrap(), "bookworm");
        let error = debian_suite("ID_LIKE=debian\nID=ubuntu\nVERSION_CODENAME=noble\n").unwrap_err().to_string();
        assert!(error.contains("only on Debian"), "{error}");
    }

    #[test]
    fn bad_input_is_refused_before_any_work() {
        let dir = tempfile::tempdir().unwrap();
        let programs = Programs { cache_dir: dir.path().join("cache"), supplied: None, mirror: None, offline: true };
        let into = dir.path().join("node.qcow2");
        let good = NodeImage { release: Release::newest(), into, extra_packages: vec![], preload: vec![] };
        let cases = [
            (NodeImage { extra_packages: vec!["--purge".to_owned()], ..good.clone() }, "not the name of a Debian"),
            (NodeImage { preload: vec![dir.path().join("absent.tar")], ..good.clone() }, "absent.tar"),
            (NodeImage { preload: vec![dir.path().to_owned()], ..good.clone() }, "not an archive"),
            (NodeImage { into: dir.path().to_owned(), ..good.clone() }, "not a regular file"),
            (NodeImage { into: dir.path().join("two\nlines"), ..good }, "not a name"),
        ];
        for (image, cause) in cases {
            let error = image.build(&programs, &|step| panic!("{step}")).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
        assert!(host::entries(dir.path()).unwrap().is_empty());
    }
}
