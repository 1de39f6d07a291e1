//! Go, which only the comparison with Karpenter needs.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Outcome, output, run, workspace};

/// The root of a Go that is new enough for the module.
pub struct Go(PathBuf);

impl Go {
    /// The installed one if it will do. Otherwise a pinned `go` is fetched, and gets the release that go.mod names.
    pub fn find(fetch_test_tools: impl FnOnce() -> Outcome<PathBuf>) -> Outcome<Self> {
        if in_module(Path::new("go")).args(["list", "-m"]).output().is_ok_and(|listed| listed.status.success()) {
            return Ok(Self(output(in_module(Path::new("go")).args(["env", "GOROOT"]))?.into()));
        }
        eprintln!("no Go here builds bench/karpenter; fetching one");
        let starter = Self(output(Command::new(fetch_test_tools()?).arg("go"))?.into());
        Ok(Self(output(starter.tool("go").args(["env", "GOROOT"]))?.into()))
    }

    pub fn lint(&self) -> Outcome {
        run(self.tool("go").args(["vet", "./..."]))?;
        let changes = output(self.tool("gofmt").args(["-l", "."]))?;
        if changes.is_empty() { Ok(()) } else { Err(format!("run gofmt in bench/karpenter on:\n{changes}").into()) }
    }

    pub fn build(&self, program: &Path) -> Outcome {
        run(self.tool("go").args(["build", "-o"]).arg(program))
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = in_module(&self.0.join("bin").join(name));
        command.env("GOROOT", &self.0);
        command
    }
}

fn in_module(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace().join("bench/karpenter"));
    command
}
