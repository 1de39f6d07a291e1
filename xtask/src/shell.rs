//! Running other programs.

use std::error::Error;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Stdio};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// What `sudo` would otherwise drop.
const KEPT: &str = "--preserve-env=CI,SLIPWAY_STATE_DIR,SLIPWAY_CACHE_DIR,SLIPWAY_PROGRAMS_DIR,SLIPWAY_MIRROR,SLIPWAY_LOG,\
                    SLIPWAY_SOAK_SEED,SLIPWAY_TEST_INSTALLED,SLIPWAY_TEST_KERNEL,\
                    SSL_CERT_FILE,http_proxy,https_proxy,no_proxy,HTTP_PROXY,HTTPS_PROXY,NO_PROXY";

pub fn workspace() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

pub fn run(command: &mut Command) -> Outcome {
    output(command.stdin(Stdio::inherit()).stdout(Stdio::inherit())).map(drop)
}

/// Runs a command, and returns what it printed on standard output.
pub fn output(command: &mut Command) -> Outcome<String> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    let ended = command.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run `{line}`: {error}"))?;
    if !ended.status.success() {
        return Err(format!("`{line}` failed ({})", ended.status).into());
    }
    Ok(String::from_utf8_lossy(&ended.stdout).trim().to_owned())
}

pub fn cargo(subcommand: &str) -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.arg(subcommand).current_dir(workspace());
    // `cargo run` sets these for us, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// The words that make a command root's, unless we are root or have no `sudo`.
pub fn sudo() -> Option<[&'static str; 2]> {
    let is_root = Path::new("/proc/self").metadata().is_ok_and(|own| own.uid() == 0);
    (!is_root && is_installed("sudo")).then_some(["sudo", KEPT])
}

/// Local nodes need root.
pub fn as_root(program: &Path) -> Command {
    let Some([sudo, kept]) = sudo() else { return Command::new(program) };
    eprintln!("running {} with sudo", program.display());
    let mut command = Command::new(sudo);
    command.arg(kept).arg(program);
    command
}

pub fn is_installed(program: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&path).chain(["/usr/sbin".into(), "/sbin".into()]).any(|dir| dir.join(program).is_file())
}
