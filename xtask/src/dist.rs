//! The archive for people without Rust, and both ways of installing, for their tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Outcome, cargo, output, run, workspace};

const CONTENTS: [&str; 5] = ["LICENSE", "README.md", "charts", "docs", "examples"];
const COMPLETIONS: [(&str, &str); 3] = [("bash", "slipway"), ("fish", "slipway.fish"), ("zsh", "_slipway")];

/// Returns the archive, beside which is its checksum.
pub fn archive(slipway: &Path, target_dir: &Path) -> Outcome<PathBuf> {
    let name = format!("slipway-{}-{}-linux", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH);
    let (dist, archive) = (emptied(target_dir.join("dist"))?, format!("{name}.tar.gz"));
    let staging = dist.join(&name);
    fs::create_dir_all(staging.join("completions"))?;
    run(Command::new("cp").arg("-r").arg(slipway).args(CONTENTS).arg(&staging).current_dir(workspace()))?;
    for (shell, file) in COMPLETIONS {
        fs::write(
            staging.join("completions").join(file),
            output(Command::new(slipway).args(["completions", shell]))? + "\n",
        )?;
    }
    let flags = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=go=rX", "--remove-files", "-czf"];
    run(Command::new("tar").args(flags).args([&archive, &name]).current_dir(&dist))?;
    fs::write(
        dist.join(format!("{archive}.sha256")),
        output(Command::new("sha256sum").arg(&archive).current_dir(&dist))? + "\n",
    )?;
    Ok(dist.join(archive))
}

/// Returns a directory with `archive/slipway`, and with `bin/slipway` from the last commit.
pub fn install_both(archive: &Path, target_dir: &Path) -> Outcome<PathBuf> {
    let root = emptied(target_dir.join("installed"))?;
    fs::create_dir(root.join("archive"))?;
    run(Command::new("tar").args(["--strip-components=1", "-xzf"]).arg(archive).current_dir(root.join("archive")))?;
    let url = format!("file://{}", workspace().canonicalize()?.display());
    let commit = output(Command::new("git").args(["rev-parse", "HEAD"]).current_dir(workspace()))?;
    let build = with_dependencies_of(target_dir, root.join("build"))?;
    let mut install = cargo("install");
    install.args(["--locked", "--git", &url, "--rev", &commit, "slipway", "--root"]).arg(&root);
    run(install.arg("--target-dir").arg(&build))?;
    fs::remove_dir_all(build)?;
    Ok(root)
}

/// A target directory that spares `cargo install` building the dependencies again. It must lack our own crates, which
/// cargo would take for those of the commit, whatever they were built from.
fn with_dependencies_of(target_dir: &Path, copy: PathBuf) -> Outcome<PathBuf> {
    fs::create_dir(&copy)?;
    run(Command::new("cp").args(["-a", "release", "CACHEDIR.TAG"]).arg(&copy).current_dir(target_dir))?;
    run(cargo("clean").args(["--release", "--workspace", "--target-dir"]).arg(&copy)).map(|()| copy)
}

fn emptied(dir: PathBuf) -> Outcome<PathBuf> {
    if dir.exists() {
        fs::remove_dir_all(&dir)?;
    }
    fs::create_dir_all(&dir)?;
    Ok(dir)
}
