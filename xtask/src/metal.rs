//! The agent, and what the virtual servers boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use crate::packages::{self, FOR_METAL};
use crate::shell::{Outcome, as_root, cargo, run, workspace};
use crate::{go, python, target_dir, unpacked};

const AGENT: &str = "slipway-metal-agent";

/// It is linked statically, which only a build of its own can ask for.
pub fn agent() -> Outcome<PathBuf> {
    let selection = ["--locked", "--package", AGENT, "--bin", AGENT, "--profile", "agent"];
    run(cargo("rustc").args(selection).args(["--", "-C", "target-feature=+crt-static"]))?;
    Ok(target_dir()?.join("agent").join(AGENT))
}

/// The BMC emulators, and the two images unless they are up to date. Slipway's programs must have been fetched.
pub fn prepare(slipway: &Path) -> Outcome {
    packages::ensure(FOR_METAL)?;
    let (tools, sources) = (target_dir()?.join("test-tools"), workspace().join("crates/metal-images/src"));
    unpacked::ipmi_sim(&target_dir()?)?;
    python::sushy(&target_dir()?)?;
    let (dir, agent) = (tools.join("metal"), agent()?);
    let build = |what: &str| {
        let mut command = as_root(slipway);
        command.args(["metal", what, "--metal-dir"]).arg(&dir);
        command
    };
    fs::create_dir_all(&dir)?;
    if newest(&dir.join("boot")) < newest(&agent).max(newest(&sources)) {
        // For a benchmark, which runs it beside a script.
        fs::copy(&agent, dir.join(AGENT))?;
        run(build("boot-image").arg("--agent").arg(&agent))?;
    }
    if newest(&dir.join("images")) < newest(&sources) {
        let helper = slipway.with_file_name("fetch-test-tools");
        go::Go::find(go::FLANNEL, || Ok(helper.clone()))?.build_tool(&tools.join("flannel/flanneld"))?;
        let flannel = dir.join("flannel.tar");
        run(Command::new(helper).arg("flannel").arg(&flannel))?;
        run(build("node-image").arg("--preload").arg(flannel))?;
    }
    Ok(())
}

/// When a file, or the latest of those under a directory, was changed. Work in progress is hidden, and does not count.
fn newest(path: &Path) -> Option<SystemTime> {
    let Ok(entries) = fs::read_dir(path) else { return path.metadata().and_then(|file| file.modified()).ok() };
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.filter_map(|entry| newest(&entry.path())).max()
}
