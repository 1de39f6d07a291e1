#![expect(clippy::unwrap_used, reason = "helpers of tests")]

/// Ends the test unless the programs that make and check images are installed.
macro_rules! needs_programs {
    () => {
        let programs = "qemu-img gzip xz zstd bzip2 tar sgdisk sfdisk fdisk blkid mtype mkfs.vfat fsck.vfat mke2fs";
        let check = format!("for program in {programs}; do command -v $program; done");
        if !crate::bed::shell(&check).output().unwrap().status.success() {
            assert!(std::env::var_os("CI").is_none(), "one of these is missing: {programs}");
            let line = format!("SKIPPED: one of these is missing: {programs}\n");
            return std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes()).unwrap();
        }
    };
}

mod bed;
mod faults;
mod install;
mod inventory;
mod session;
mod web;
mod wipe;

#[test]
fn the_command_line_is_strict() {
    let run =
        |words: &[&str]| std::process::Command::new(env!("CARGO_BIN_EXE_slipway-metal-agent")).args(words).output();
    assert!(run(&["--version"]).unwrap().stdout.starts_with(b"slipway-metal-agent 0."));
    for words in [&["write"][..], &["inventory", "now"], &["wipe"]] {
        let output = run(words).unwrap();
        assert_eq!((output.status.code(), &output.stderr[..6]), (Some(2), &b"Usage:"[..]));
    }
}
