//! The linter and the type checker of the console's script and style. Nothing but they needs Node.js.

use std::path::Path;
use std::process::Command;

use crate::packages;
use crate::shell::{Outcome, run, workspace};

const TOOLS: [&str; 2] = ["@biomejs/biome@2.6.12", "typescript@7.1.2"];

pub fn lint(target_dir: &Path) -> Outcome {
    packages::ensure(&[("node", "nodejs"), ("npm", "npm")])?;
    let dir = target_dir.join("test-tools/web");
    let flags = ["install", "--silent", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline", "--prefix"];
    run(Command::new("npm").args(flags).arg(&dir).args(TOOLS))?;
    let tool = |name: &str, argument: &str| {
        run(Command::new(dir.join("node_modules/.bin").join(name))
            .args(argument.split(' '))
            .current_dir(workspace().join("crates/console")))
    };
    tool("biome", "ci --error-on-warnings")?;
    tool("tsc", "--project .")
}
