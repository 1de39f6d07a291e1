//! The host's programs and files.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use slipway_programs::find_on_path;
use tempfile::TempDir;

/// How much of a failed program's output is shown.
const LAST_LINES: usize = 25;

/// Names all that are missing at once, before any work is done.
pub fn require(programs: &[&str]) -> Result<()> {
    let missing = Vec::from_iter(programs.iter().copied().filter(|program| find_on_path(program).is_none()));
    ensure!(missing.is_empty(), remedy(&missing));
    Ok(())
}

fn remedy(missing: &[&str]) -> String {
    let mut packages = Vec::from_iter(missing.iter().map(|program| package_of(program)));
    packages.dedup();
    format!("cannot find {}; on Debian, run `apt-get install {}`", missing.join(", "), packages.join(" "))
}

fn package_of(program: &str) -> &str {
    match program {
        "apt-get" | "apt-cache" => "apt",
        "depmod" | "modinfo" | "modprobe" => "kmod",
        "dpkg-deb" => "dpkg",
        "mcopy" | "mmd" => "mtools",
        "mkfs.ext4" => "e2fsprogs",
        "mkfs.vfat" => "dosfstools",
        "qemu-img" => "qemu-utils",
        "sgdisk" => "gdisk",
        "sha256sum" => "coreutils",
        "unshare" => "util-linux",
        other => other,
    }
}

pub fn command(program: &str) -> Result<Command> {
    let mut command = Command::new(find_on_path(program).with_context(|| remedy(&[program]))?);
    command.env("LC_ALL", "C.UTF-8");
    Ok(command)
}

/// Returns what it printed.
pub fn run(command: &mut Command) -> Result<String> {
    let name = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    let (printed, complaint) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    let lines = Vec::from_iter(printed.lines().chain(complaint.lines()));
    let last = &lines[lines.len().saturating_sub(LAST_LINES)..];
    ensure!(output.status.success(), "{name} failed ({}):\n{}", output.status, last.join("\n"));
    Ok(printed.into_owned())
}

/// A private directory in `dir`, from which results can be renamed into place. Its path is absolute.
pub fn work_dir(dir: &Path) -> Result<TempDir> {
    let make = || {
        fs::create_dir_all(dir)?;
        let private = Permissions::from_mode(0o700);
        tempfile::Builder::new().prefix(".building-").permissions(private).tempdir_in(dir.canonicalize()?)
    };
    make().with_context(|| format!("cannot write in {}", dir.display()))
}

pub fn write(path: &Path, mode: u32, content: impl AsRef<[u8]>) -> Result<()> {
    create(path, mode, || fs::write(path, content)).with_context(|| format!("cannot write {}", path.display()))
}

pub fn copy(from: &Path, to: &Path, mode: u32) -> Result<()> {
    create(to, mode, || fs::copy(from, to).map(drop)).with_context(|| format!("cannot copy {}", from.display()))
}

fn create(path: &Path, mode: u32, fill: impl FnOnce() -> std::io::Result<()>) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fill()?;
    fs::set_permissions(path, Permissions::from_mode(mode))
}

/// In hexadecimal.
pub fn sha256_of(path: &Path) -> Result<String> {
    let line = run(command("sha256sum")?.stdin(File::open(path)?))?;
    Ok(line.split(' ').next().unwrap_or_default().to_owned())
}

/// Sorted.
pub fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let read = || fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>();
    let mut paths = read().with_context(|| format!("cannot read {}", dir.display()))?;
    paths.sort();
    Ok(paths)
}

/// Renames files that belong together, once all of them are safely on the disk.
pub fn put_in_place(moves: &[(PathBuf, PathBuf)]) -> Result<()> {
    for (from, _) in moves {
        fs::set_permissions(from, Permissions::from_mode(0o644))?;
        File::open(from)?.sync_all()?;
    }
    moves
        .iter()
        .try_for_each(|(from, to)| fs::rename(from, to).with_context(|| format!("cannot write {}", to.display())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_programs_are_named_with_their_packages() {
        assert_eq!(
            remedy(&["mcopy", "mmd", "sgdisk", "zstd"]),
            "cannot find mcopy, mmd, sgdisk, zstd; on Debian, run `apt-get install mtools gdisk zstd`"
        );
        let error = require(&["sh", "no-such-program"]).unwrap_err().to_string();
        assert!(error.starts_with("cannot find no-such-program;"), "{error}");
    }

    #[test]
    fn a_failure_shows_the_end_of_the_output() {
        let error =
            run(command("sh").unwrap().args(["-c", "seq 100; echo cause >&2; exit 3"])).unwrap_err().to_string();
        assert!(error.starts_with("sh failed (exit status: 3):\n77\n") && error.ends_with("100\ncause"), "{error}");
    }
}
