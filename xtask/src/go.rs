//! Go, which builds flannel, kine and konnectivity for the tests, and Karpenter's scheduler for a comparison.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::shell::{Outcome, output, run, workspace};

pub const FLANNEL: &str = "e2e/flannel";
pub const KINE: &str = "e2e/kine";
pub const KONNECTIVITY: &str = "e2e/konnectivity";
pub const KARPENTER: &str = "bench/karpenter";
pub const GATEWAY_API: &str = "sigs.k8s.io/gateway-api@v1.6.3";
/// Optimisation and debugging information would only take time.
const QUICKLY: &str = "-gcflags=all=-N -l -dwarf=false";

/// A module, and the root of a Go that is new enough for it.
pub struct Go {
    module: &'static str,
    root: PathBuf,
}

impl Go {
    /// The installed one if it will do. Otherwise a pinned `go` is fetched, and gets the release that go.mod names.
    pub fn find(module: &'static str, fetch_test_tools: impl FnOnce() -> Outcome<PathBuf>) -> Outcome<Self> {
        let installed = || in_module(module, Path::new("go"));
        if installed().args(["list", "-m"]).output().is_ok_and(|listed| listed.status.success()) {
            return Ok(Self { module, root: output(installed().args(["env", "GOROOT"]))?.into() });
        }
        eprintln!("no Go here builds {module}; fetching one");
        let starter = Self { module, root: output(Command::new(fetch_test_tools()?).arg("go"))?.into() };
        Ok(Self { module, root: output(starter.tool("go").args(["env", "GOROOT"]))?.into() })
    }

    pub fn lint(&self) -> Outcome {
        run(self.tool("go").args(["vet", QUICKLY, "./..."]))?;
        let changes = output(self.tool("gofmt").args(["-l", "."]))?;
        if changes.is_empty() { Ok(()) } else { Err(format!("run gofmt in {} on:\n{changes}", self.module).into()) }
    }

    pub fn build(&self, program: &Path) -> Outcome {
        run(self.tool("go").args(["build", "-o"]).arg(program))
    }

    /// The directory of another's module.
    pub fn download(&self, module: &str) -> Outcome<PathBuf> {
        run(self.tool("go").args(["mod", "download", module]).current_dir(std::env::temp_dir()))?;
        Ok(Path::new(&output(self.tool("go").args(["env", "GOMODCACHE"]))?).join(module))
    }

    /// Builds the module's tools into a file, or into a directory that ends in a slash.
    pub fn build_tool(&self, program: &Path) -> Outcome {
        let quickly = [QUICKLY, "-ldflags=-s -w", "-buildvcs=false"];
        // Part of flannel is C.
        run(self
            .tool("go")
            .env("CGO_ENABLED", if self.module == FLANNEL { "1" } else { "0" })
            .arg("build")
            .args(quickly)
            .arg("-o")
            .arg(program)
            .arg("tool"))
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = in_module(self.module, &self.root.join("bin").join(name));
        command.env("GOROOT", &self.root);
        command
    }
}

fn in_module(module: &str, program: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(workspace().join(module));
    command
}
