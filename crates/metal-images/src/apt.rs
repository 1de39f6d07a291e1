//! The host's apt, with its sources, keys and settings, but with lists of its own and as if nothing were installed.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::host::{self, command, run};

pub const KERNEL: &str = "linux-image-amd64";

/// Refuses what apt would read as an option, a pattern, a file or a package to remove.
pub fn check_names(packages: &[String]) -> Result<()> {
    for name in packages {
        let is_plain = |one: char| one.is_ascii_lowercase() || one.is_ascii_digit();
        let is_name = name.len() >= 2
            && name.starts_with(is_plain)
            && !name.ends_with('-')
            && name.chars().all(|one| is_plain(one) || "+-.".contains(one));
        ensure!(is_name, "{name:?} is not the name of a Debian package");
    }
    Ok(())
}

pub struct Apt {
    dir: PathBuf,
}

impl Apt {
    /// Fetches the lists into `dir`, since the host's own may be stale or absent.
    pub fn update(dir: PathBuf) -> Result<Self> {
        host::write(&dir.join("apt.conf"), 0o644, include_str!("apt.conf"))?;
        host::write(&dir.join("status"), 0o644, "")?;
        fs::create_dir_all(dir.join("lists/partial"))?;
        fs::create_dir_all(dir.join("archives/partial"))?;
        let apt = Self { dir };
        run(apt.command("apt-get")?.args(["update", "--error-on=any"]))?;
        Ok(apt)
    }

    /// The package that [`KERNEL`] stands for.
    pub fn kernel_package(&self) -> Result<String> {
        let relations = run(self.command("apt-cache")?.args(["depends", KERNEL]))?;
        let kernel = relations.lines().find_map(|line| line.trim().strip_prefix("Depends: linux-image-"));
        Ok(format!("linux-image-{}", kernel.with_context(|| format!("apt offers no {KERNEL}; is this Debian?"))?))
    }

    /// Unpacks each package, without what it depends on, into the directory of its name in `into`.
    pub fn unpack(&self, packages: &[&str], into: &Path) -> Result<()> {
        let archives = self.dir.join("archives");
        run(self.command("apt-get")?.arg("download").args(packages).current_dir(&archives))?;
        fs::create_dir_all(into)?;
        for archive in debs_in(&archives)? {
            let name = run(command("dpkg-deb")?.arg("--field").arg(&archive).arg("Package"))?;
            run(command("dpkg-deb")?.arg("--extract").arg(&archive).arg(into.join(name.trim())))?;
        }
        Ok(())
    }

    /// Makes `into` a repository of these packages and all that they depend on. What is installed from it can learn
    /// nothing of the host's sources, proxies or credentials.
    pub fn mirror(&self, packages: &[&str], into: &Path) -> Result<()> {
        run(self.command("apt-get")?.args(["install", "--download-only", "--yes"]).args(packages))?;
        fs::create_dir_all(into)?;
        let mut index = String::new();
        for (number, archive) in debs_in(&self.dir.join("archives"))?.iter().enumerate() {
            let fields = run(command("dpkg-deb")?.arg("--field").arg(archive))?;
            index += &format!("{}\nFilename: ./{number}.deb\nSize: {}\n", fields.trim_end(), archive.metadata()?.len());
            index += &format!("SHA256: {}\n\n", host::sha256_of(archive)?);
            fs::rename(archive, into.join(format!("{number}.deb")))?;
        }
        host::write(&into.join("Packages"), 0o644, index)
    }

    fn command(&self, program: &str) -> Result<Command> {
        let mut command = command(program)?;
        command.arg("--quiet").arg("--config-file").arg(self.dir.join("apt.conf"));
        let places = [
            ("Dir::Cache=", ""),
            ("Dir::State::lists=", "lists"),
            ("Dir::State::status=", "status"),
            ("Dir::State::extended_states=", "extended_states"),
        ];
        for (key, name) in places {
            let mut option = OsString::from(key);
            option.push(self.dir.join(name));
            command.arg("--option").arg(option);
        }
        Ok(command)
    }
}

fn debs_in(dir: &Path) -> Result<Vec<PathBuf>> {
    Ok(host::entries(dir)?.into_iter().filter(|path| path.extension().is_some_and(|end| end == "deb")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_names_of_packages_are_passed_to_apt() {
        let check = |name: &str| check_names(&["jq".to_owned(), name.to_owned()]);
        for name in ["firmware-bnx2x", "g++", "libpython3.11", "7zip"] {
            check(name).unwrap();
        }
        for text in ["", "a", "-oDebug=1", "systemd-", "?essential", "./own.deb", "a b", "a,b", "jq=1", "$(id)", "Jq"] {
            assert_eq!(check(text).unwrap_err().to_string(), format!("{text:?} is not the name of a Debian package"));
        }
    }
}
