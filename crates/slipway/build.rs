//! Generics leave many functions with the same machine code, and most of an idle Slipway's memory is its code. So a
//! release build has the linker merge them, if it is one that can.

use std::env;
use std::path::PathBuf;
use std::process::Command;

const MERGE: &str = "-Wl,--icf=all";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var("PROFILE").is_ok_and(|profile| profile == "release") && links_with(MERGE) == Some(true) {
        println!("cargo::rustc-link-arg-bins={MERGE}");
    }
}

/// Whether an empty program links with that argument, and with the user's own linker and flags.
fn links_with(argument: &str) -> Option<bool> {
    let dir = PathBuf::from(env::var_os("OUT_DIR")?);
    std::fs::write(dir.join("probe.rs"), "fn main() {}").ok()?;
    let mut rustc = Command::new(env::var_os("RUSTC")?);
    rustc.arg(dir.join("probe.rs")).arg("--out-dir").arg(&dir).args(["--target", &env::var("TARGET").ok()?]);
    rustc.args(env::var("CARGO_ENCODED_RUSTFLAGS").ok()?.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    Some(rustc.arg(format!("-Clink-arg={argument}")).output().ok()?.status.success())
}
