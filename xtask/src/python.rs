//! Python, which only the imitations of AWS, of Prism Central and of a Redfish BMC need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::packages;
use crate::shell::{Outcome, run, workspace};

const LINTERS: &str = "aws/requirements-lint.txt";

/// Virtual environments under the target directory. moto and Nutanix's SDK cannot share one.
pub struct Python {
    aws: Environment,
}

impl Python {
    pub fn ensure(target_dir: &Path) -> Outcome<Self> {
        Environment::ensure(target_dir.join("test-tools/python-prism"))?.install("prism/requirements.txt")?;
        let aws = Environment::ensure(target_dir.join("test-tools/python"))?;
        aws.install("aws/requirements.txt")?;
        Ok(Self { aws })
    }

    pub fn lint(&self) -> Outcome {
        self.aws.install(LINTERS)?;
        for sources in ["aws", "prism", "../rack"] {
            let linter = |name: &str| {
                let mut command = self.aws.module(name);
                command.current_dir(e2e().join(sources));
                command
            };
            run(linter("ruff").args(["check", "--no-cache"]))?;
            run(linter("ruff").args(["format", "--no-cache", "--check"]))?;
            run(linter("mypy")
                .arg("--cache-dir")
                .arg(self.aws.0.join("mypy-cache").join(sources.trim_start_matches("../")))
                .arg("."))?;
        }
        Ok(())
    }
}

pub fn sushy(target_dir: &Path) -> Outcome {
    Environment::ensure(target_dir.join("test-tools/python-sushy"))?.install("../rack/requirements.txt")
}

struct Environment(PathBuf);

impl Environment {
    fn ensure(dir: PathBuf) -> Outcome<Self> {
        let environment = Self(dir);
        if !succeeds(&mut environment.module("pip")) {
            // Debian ships this part of the standard library apart.
            if !succeeds(Command::new("python3").args(["-c", "import ensurepip"])) {
                packages::install(&[("python3 -m venv", "python3-venv")])?;
            }
            run(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment.0))?;
        }
        Ok(environment)
    }

    /// A copy of the list, made once it is installed, saves asking pip again.
    fn install(&self, list: &str) -> Outcome {
        let source = e2e().join(list);
        let (wanted, installed) = (fs::read(&source)?, self.0.join(source.file_name().unwrap_or_default()));
        if fs::read(&installed).ok().as_ref() != Some(&wanted) {
            eprintln!("installing {} with pip", source.canonicalize()?.display());
            run(self.module("pip").args(["install", "--quiet", "--disable-pip-version-check", "-r"]).arg(source))?;
            fs::write(installed, wanted)?;
        }
        Ok(())
    }

    fn module(&self, name: &str) -> Command {
        let mut command = Command::new(self.0.join("bin/python"));
        command.args(["-m", name]);
        command
    }
}

fn e2e() -> PathBuf {
    workspace().join("e2e")
}

fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|ended| ended.status.success())
}
