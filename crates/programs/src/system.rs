//! Programs that come from the host's own packages.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// Looks on PATH, and in the directories that `sudo` or an ordinary user's PATH may leave out.
pub fn find_on_path(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path)
        .filter(|dir| dir.is_absolute())
        .chain(["/usr/local/sbin", "/usr/sbin", "/sbin"].map(PathBuf::from))
        .map(|dir| dir.join(program))
        .find(|file| file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0))
}

/// Finds a program by its binary, whichever package brought it.
pub fn system_program(program: &str) -> Result<PathBuf> {
    let package = match program {
        "containerd" | "containerd-shim-runc-v2" | "ctr" => "containerd",
        "nft" => "nftables",
        "busybox" => "busybox-static",
        other => other,
    };
    find_on_path(program).with_context(|| {
        format!("{program} is not on PATH; install it (with apt: `apt-get install {package}`) or supply it with --programs-dir")
    })
}

/// The first `major.minor` that `program --version` prints.
pub fn version_of(program: &Path) -> Result<(u32, u32)> {
    let text = output_of(Command::new(program).arg("--version"))?;
    parse_version(&text).with_context(|| format!("{} --version printed no version", program.display()))
}

fn parse_version(text: &str) -> Option<(u32, u32)> {
    text.split_whitespace().find_map(|word| {
        let mut parts = word.trim_start_matches('v').split('.');
        Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
    })
}

/// The loader and shared libraries of a program, by the paths under which the loader looks for them.
pub(crate) fn libraries_of(program: &Path) -> Result<Vec<PathBuf>> {
    // For a static program `ldd` fails and lists nothing, which is the right answer.
    let listing = Command::new("ldd").arg(program).env_remove("LD_LIBRARY_PATH").output().context("cannot run ldd")?;
    let listing = String::from_utf8_lossy(&listing.stdout);
    ensure!(!listing.contains("=> not found"), "{} lacks a library:\n{listing}", program.display());
    // Of a program that needs the loader and nothing else, as Go's position-independent ones do, it names neither.
    let shell = Path::new("/bin/sh");
    if listing.trim() == "statically linked" && program != shell {
        let is_loader =
            |file: &PathBuf| file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
        return Ok(libraries_of(shell)?.into_iter().filter(is_loader).collect());
    }
    let paths = listing.lines().filter_map(|line| line.split_whitespace().find(|word| word.starts_with('/')));
    Ok(paths.map(PathBuf::from).collect())
}

pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_read_from_real_banners() {
        assert_eq!(parse_version("etcd Version: 3.5.16\nGit SHA: Not provided\nGo Version: go1.24.4"), Some((3, 5)));
        assert_eq!(parse_version("containerd containerd.io v2.1.4 75cb2b7"), Some((2, 1)));
        assert_eq!(parse_version("containerd github.com/containerd/containerd 1.6.20~ds1"), Some((1, 6)));
        assert_eq!(parse_version("usage: etcd"), None);
    }
}
