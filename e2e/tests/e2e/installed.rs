//! What people get who install Slipway.

use std::path::PathBuf;
use std::process::Command;

use slipway_e2e::tools::run;
use slipway_e2e::{built, host_or_skip, outcome};

/// xtask has installed it there.
fn runs_the_demo_from_an_empty_directory(way: &str) {
    let mut slipway = host_or_skip!();
    let installed =
        PathBuf::from(std::env::var_os("SLIPWAY_TEST_INSTALLED").expect("run `cargo xtask test --full installed`"));
    assert!(!run(Command::new("readelf").arg("--sections").arg(installed.join(way))).contains(".symtab"));
    slipway.use_binary(&installed.join(way));
    std::fs::create_dir(slipway.path("empty")).unwrap();
    let said =
        outcome(slipway.command("up --demo --offline --detach").current_dir(slipway.path("empty")).output().unwrap());
    assert!(said.as_ref().unwrap().contains("Hello from pod"), "{said:?}");
    assert_eq!(std::fs::read_dir(slipway.path("empty")).unwrap().count(), 0);
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn by_cargo_from_git() {
    runs_the_demo_from_an_empty_directory("bin/slipway");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn from_the_archive() {
    runs_the_demo_from_an_empty_directory("archive/slipway");
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <("$0" completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _slipway slipway "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        run(Command::new("bash").args(["-c", &script]).arg(built("slipway")))
    };
    assert_eq!([complete("slipway doc"), complete("slipway site drain --no-")], ["doctor", "--no-wait"]);
}
