//! The project's chores. Each does its own set-up, so that a fresh Linux machine needs only Rust.

mod dist;
mod go;
mod metal;
mod packages;
mod python;
mod recap;
mod shell;
mod unpacked;
mod web;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use crate::go::Go;
use crate::packages::{BROWSER, FOR_FULL_TESTS, FOR_NODES, FOR_TESTS, IP};
use crate::python::Python;
use crate::shell::{Outcome, as_root, cargo, output, run};

const USAGE: &str = "\
cargo xtask demo [ARGS]           build, fetch, and run `slipway up --demo ARGS`
cargo xtask rack [--kvm]          build, and start two virtual servers for Slipway to install
cargo xtask agent                 build the static agent, for `slipway metal boot-image`
cargo xtask test [--full] [NAME]  run the tests, or those that match NAME; --full adds the slow ones
cargo xtask bench [PART]          measure docs/figures.md: all, or one of clusters, console, ec2, forwarding, metal,
                                  neighbours, nutanix, placement, planner, production, rehearsal, sleep
cargo xtask dist                  build the archive with the binary, completions, docs and examples
cargo xtask image                 build Slipway's container image, as an OCI archive
cargo xtask lint                  check formatting and run the linters";

const BENCHMARKS: [&str; 12] = [
    "clusters",
    "console",
    "ec2",
    "forwarding",
    "metal",
    "neighbours",
    "nutanix",
    "placement",
    "planner",
    "production",
    "rehearsal",
    "sleep",
];
/// The slow tests that need the machine to themselves, or a release build.
const ALONE: [&str; 5] = [
    "cgroup_v2::the_demo_passes_on_cgroup_v2_and_comes_back_after_a_reboot_into_systemd",
    "installed::by_cargo_from_git",
    "installed::from_the_archive",
    "simulated::a_thousand_nodes_carry_thirty_thousand_pods",
    "soak::two_hundred_faults_lose_no_write_and_leak_or_double_nothing",
];

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = match arguments.split_first().map(|(task, rest)| (task.as_str(), rest)) {
        Some(("demo", rest)) => demo(rest),
        Some(("rack", rest)) => rack(rest),
        Some(("agent", [])) => metal::agent().map(|agent| println!("{}", agent.display())),
        Some(("test", rest)) => test(rest),
        Some(("bench", [])) => BENCHMARKS.into_iter().try_for_each(bench),
        Some(("bench", [part])) if BENCHMARKS.contains(&part.as_str()) => bench(part),
        Some(("dist", [])) => archive().map(|archive| println!("{}", archive.display())),
        Some(("image", [])) => image(),
        Some(("lint", [])) => lint(),
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn demo(arguments: &[String]) -> Outcome {
    packages::ensure(FOR_NODES)?;
    let slipway = build(&[])?.join("slipway");
    // `--offline` is for `up` alone, so the programs are fetched first, to wherever `up` will look for them.
    run(as_root(&slipway).arg("fetch").args(place_flags(arguments)))?;
    Err(as_root(&slipway).args(["up", "--demo"]).args(arguments).exec().into())
}

fn rack(arguments: &[String]) -> Outcome {
    packages::ensure(FOR_NODES)?;
    let slipway = build(&[])?.join("slipway");
    run(as_root(&slipway).arg("fetch"))?;
    metal::prepare(&slipway)?;
    Err(as_root(&slipway.with_file_name("virtual-rack")).args(arguments).exec().into())
}

fn place_flags(arguments: &[String]) -> Vec<&String> {
    let is_place = |flag: &str| ["--cache-dir", "--programs-dir", "--mirror"].contains(&flag);
    let belongs = |(index, argument): &(usize, &String)| {
        is_place(argument.split('=').next().unwrap_or_default()) || (*index > 0 && is_place(&arguments[index - 1]))
    };
    arguments.iter().enumerate().filter(belongs).map(|(_, argument)| argument).collect()
}

fn test(arguments: &[String]) -> Outcome {
    let (flags, names): (Vec<_>, Vec<_>) = arguments.iter().map(String::as_str).partition(|word| *word == "--full");
    let full = !flags.is_empty();
    packages::ensure(&[FOR_NODES, FOR_TESTS, BROWSER, if full { FOR_FULL_TESTS } else { &[] }].concat())?;
    // With the tests, so that dependencies have the features that `cargo test` gives them, and are built only once.
    let slipway = build(&["--all-targets"])?.join("slipway");
    let (go, flanneld) = (
        Go::find(go::FLANNEL, || Ok(slipway.with_file_name("fetch-test-tools")))?,
        target_dir()?.join("test-tools/flannel/flanneld"),
    );
    // While the rest is downloaded.
    let flannel = std::thread::spawn(move || go.build_tool(&flanneld).map_err(|error| error.to_string()));
    run(as_root(&slipway).arg("fetch").args(if full { &["--kubernetes", "1.33"][..] } else { &[] }))?;
    run(&mut Command::new(slipway.with_file_name("fetch-test-tools")))?;
    unpacked::registry(&target_dir()?)?;
    unpacked::prometheus(&target_dir()?)?;
    unpacked::haproxy(&target_dir()?)?;
    Python::ensure(&target_dir()?)?;
    unpacked::cloud_init(&target_dir()?)?;
    flannel.join().map_err(|_| "the build of flannel has panicked")??;
    metal::prepare(&slipway)?;

    let cargo_test = |options: &[&str], names: &[&str]| {
        let mut test = cargo("test");
        test.args(["--workspace", "--no-fail-fast"]);
        if let Some(sudo) = shell::sudo() {
            test.args(["--config", &format!("target.'cfg(unix)'.runner = {sudo:?}")]);
        }
        test.arg("--").args(options).args(names);
        test
    };
    // Each end-to-end test runs several API servers.
    let mut options = vec!["--test-threads=2"];
    if !full {
        return recap::run(&mut cargo_test(&options, &names));
    }
    for_production(&slipway)?;
    unpacked::firewalld(&target_dir()?)?;
    let kernel = unpacked::kernel(&target_dir()?)?;
    options.extend(ALONE.iter().flat_map(|name| ["--skip", name]).chain(["--include-ignored"]));
    let in_pairs = recap::run(&mut cargo_test(&options, &names));
    let is_asked_for = |test: &&str| names.is_empty() || names.iter().any(|name| test.contains(name));
    let alone = Vec::from_iter(ALONE.into_iter().filter(is_asked_for));
    if alone.is_empty() {
        return in_pairs;
    }
    let mut one_by_one = cargo_test(&["--test-threads=1", "--ignored"], &alone);
    if alone.iter().any(|test| test.starts_with("installed::")) {
        one_by_one.env("SLIPWAY_TEST_INSTALLED", dist::install_both(&archive()?, &target_dir()?)?);
    }
    in_pairs.and(recap::run(one_by_one.env("SLIPWAY_TEST_KERNEL", kernel)))
}

fn archive() -> Outcome<PathBuf> {
    dist::archive(&build(&["--release"])?.join("slipway"), &target_dir()?)
}

/// What control planes as pods need besides.
fn for_production(slipway: &Path) -> Outcome {
    let go_for = |module| Go::find(module, || Ok(slipway.with_file_name("fetch-test-tools")));
    let tools = target_dir()?.join("test-tools");
    for (module, into) in [(go::KINE, "kine/"), (go::KONNECTIVITY, "konnectivity/")] {
        go_for(module)?.build_tool(&tools.join(into))?;
    }
    let kinds = go_for(go::KINE)?.download(go::GATEWAY_API)?.join("config/crd/standard");
    let routes = std::fs::read(kinds.join("gateway.networking.k8s.io_tlsroutes.yaml"))?;
    std::fs::write(tools.join("tlsroutes.yaml"), routes)?;
    unpacked::databases(&target_dir()?).map(drop)
}

fn image() -> Outcome {
    let (programs, archive) = (build(&["--release"])?, target_dir()?.join("slipway.tar"));
    run(Command::new(programs.join("write-image")).arg(programs.join("slipway")).arg(&archive))?;
    println!("{}", archive.display());
    Ok(())
}

fn bench(part: &str) -> Outcome {
    let programs = build(&["--release"])?;
    if part == "planner" {
        Go::find(go::KARPENTER, || Ok(programs.join("fetch-test-tools")))?.build(&programs.join("karpenter-solve"))?;
        return run(Command::new(programs.join("slipway-bench")).arg(part));
    }
    if part == "forwarding" {
        packages::ensure(&[IP])?;
        unpacked::haproxy(&target_dir()?)?;
        return run(as_root(&programs.join("slipway-bench")).arg(part));
    }
    packages::ensure(&[FOR_NODES, &[IP], if part == "console" { BROWSER } else { &[] }].concat())?;
    Python::ensure(&target_dir()?)?;
    run(as_root(&programs.join("slipway")).arg("fetch"))?;
    if part == "metal" {
        metal::prepare(&programs.join("slipway"))?;
    }
    if part == "production" {
        run(as_root(&programs.join("slipway")).args(["fetch", "--kubernetes", "1.33"]))?;
        run(&mut Command::new(programs.join("fetch-test-tools")))?;
        for_production(&programs.join("slipway"))?;
    }
    run(as_root(&programs.join("slipway-bench")).arg(part))
}

fn lint() -> Outcome {
    packages::ensure(&[("shellcheck", "shellcheck")])?;
    run(cargo("fmt").args(["--all", "--check"]))?;
    run(cargo("clippy").args(["--locked", "--workspace", "--all-targets", "--", "-D", "warnings"]))?;
    run(Command::new("shellcheck")
        .args([".ci/run", "e2e/guest/init", "e2e/guest/first-boot.sh", "e2e/guest/second-boot.sh"])
        .args(["e2e/boot/boot.sh", "e2e/boot/kubeadm.sh", "crates/user-data/src/hosted/join.sh"])
        .current_dir(shell::workspace()))?;
    let of_images = "shellcheck --shell=dash $(find crates/metal-images/src -name '*.sh')";
    run(Command::new("sh").args(["-c", of_images]).current_dir(shell::workspace()))?;
    Python::ensure(&target_dir()?)?.lint()?;
    web::lint(&target_dir()?)?;
    let fetch = build(&["--all-targets"])?.join("fetch-test-tools");
    let mut deny = Command::new(output(Command::new(&fetch).arg("cargo-deny"))?);
    run(deny.args(["--locked", "check", "licenses", "bans", "sources"]).current_dir(shell::workspace()))?;
    Go::find(go::KARPENTER, || Ok(fetch))?.lint()
}

/// Builds every program, and returns their directory.
fn build(flags: &[&str]) -> Outcome<PathBuf> {
    run(cargo("build").args(["--locked", "--workspace"]).args(flags))?;
    Ok(target_dir()?.join(if flags.contains(&"--release") { "release" } else { "debug" }))
}

fn target_dir() -> Outcome<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).ok_or("cannot find the target directory")?.to_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flags_for_places_reach_fetch() {
        let arguments = ["--offline", "--cache-dir", "a", "--api-port", "1", "--mirror=b", "--demo"].map(str::to_owned);
        assert_eq!(super::place_flags(&arguments), ["--cache-dir", "a", "--mirror=b"]);
    }
}
