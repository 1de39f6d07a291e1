//! Python, which only the imitation of AWS in e2e/aws needs.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::packages;
use crate::shell::{Outcome, run, workspace};

/// A virtual environment under the target directory.
pub struct Python(PathBuf);

impl Python {
    /// With moto in it.
    pub fn ensure(target_dir: &Path) -> Outcome<Self> {
        let python = Self(target_dir.join("test-tools/python"));
        if !succeeds(&mut python.module("pip")) {
            // Debian ships this part of the standard library apart.
            if !succeeds(Command::new("python3").args(["-c", "import ensurepip"])) {
                packages::install(&[("python3 -m venv", "python3-venv")])?;
            }
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&python.0))?;
        }
        python.install("requirements.txt")?;
        Ok(python)
    }

    pub fn lint(&self) -> Outcome {
        self.install("requirements-lint.txt")?;
        run(self.module("ruff").args(["check", "--no-cache"]))?;
        run(self.module("ruff").args(["format", "--no-cache", "--check"]))?;
        run(self.module("mypy").arg("--cache-dir").arg(self.0.join("mypy-cache")).arg("."))
    }

    /// A copy of the list, made once it is installed, saves asking pip again.
    fn install(&self, list: &str) -> Outcome {
        let (wanted, installed) = (fs::read(sources().join(list))?, self.0.join(list));
        if fs::read(&installed).ok().as_ref() != Some(&wanted) {
            eprintln!("installing e2e/aws/{list} with pip");
            run(self.module("pip").args(["install", "--quiet", "--disable-pip-version-check", "-r", list]))?;
            fs::write(installed, wanted)?;
        }
        Ok(())
    }

    fn module(&self, name: &str) -> Command {
        let mut command = Command::new(self.0.join("bin/python"));
        command.args(["-m", name]).current_dir(sources());
        command
    }
}

fn sources() -> PathBuf {
    workspace().join("e2e/aws")
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|ended| ended.status.success())
}
