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
    unpacked::ipmi_sim(&target_dir()?)?;
    let dir = target_dir()?.join("test-tools/metal");
    fs::create_dir_all(&dir)?;
    std::thread::scope(|scope| {
        // It keeps only one core busy.
        let node = scope.spawn(|| node_image(slipway, &dir).map_err(|error| error.to_string()));
        python::sushy(&target_dir()?)?;
        boot_image(slipway, &dir)?;
        Ok(node.join().map_err(|_| "the build of the node image has panicked")??)
    })
}

fn boot_image(slipway: &Path, dir: &Path) -> Outcome {
    let agent = agent()?;
    if newest(&dir.join("boot")) > newest(&agent).max(newest_recipe()) {
        return Ok(());
    }
    // For a benchmark, which runs it beside a script.
    fs::copy(&agent, dir.join(AGENT))?;
    run(as_root(slipway).args(["metal", "boot-image", "--metal-dir"]).arg(dir).arg("--agent").arg(agent))
}

fn node_image(slipway: &Path, dir: &Path) -> Outcome {
    if newest(&dir.join("images")) > newest_recipe() {
        return Ok(());
    }
    let (helper, flannel) = (slipway.with_file_name("fetch-test-tools"), dir.join("flannel.tar"));
    go::Go::find(go::FLANNEL, || Ok(helper.clone()))?.build_tool(&dir.with_file_name("flannel/flanneld"))?;
    run(Command::new(helper).arg("flannel").arg(&flannel))?;
    run(as_root(slipway).args(["metal", "node-image", "--metal-dir"]).arg(dir).arg("--preload").arg(flannel))
}

fn newest_recipe() -> Option<SystemTime> {
    newest(&workspace().join("crates/metal-images/src"))
}

/// When a file, or the latest of those under a directory, was changed. Work in progress is hidden, and does not count.
fn newest(path: &Path) -> Option<SystemTime> {
    let Ok(entries) = fs::read_dir(path) else { return path.metadata().and_then(|file| file.modified()).ok() };
    let shown = entries.flatten().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    shown.filter_map(|entry| newest(&entry.path())).max()
}
