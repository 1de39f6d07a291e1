//! A real guest, whose whole system is a boot sector, switched by `ipmitool`.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process::{Command, Output};
use std::time::{Duration, Instant};
use std::{env, thread};

use slipway_rack::{Bmc, Device, Disk, Firmware, PASSWORD, Server, Spec, Tools, USERNAME};

const IS_ISOLATED: &str = "SLIPWAY_RACK_TEST_IS_ISOLATED";

fn run(line: &str) -> Output {
    let words: Vec<_> = line.split(' ').collect();
    Command::new(words[0]).args(&words[1..]).output().unwrap()
}

fn printed_by(line: &str) -> String {
    let output = run(line);
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs this test again in a network namespace of its own, and gives the tools only there.
fn isolated() -> Option<Tools> {
    let tools = Tools::find();
    if env::var_os(IS_ISOLATED).is_some() {
        return tools;
    }
    if tools.is_none() || !run("unshare --net ipmitool -V").status.success() {
        let why = "a virtual server needs root, ipmitool and the BMC emulators; run `cargo xtask test`";
        assert!(env::var_os("CI").is_none(), "{why}");
        let _ = writeln!(std::io::stderr(), "SKIPPED: {why}");
        return None;
    }
    let mut again = Command::new("unshare");
    again.arg("--net").arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    let output = again.env(IS_ISOLATED, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
    None
}

/// The system prints `word`, and then switches the machine off or idles.
fn install(server: &Server, disk: usize, word: &str, switches_off: bool) {
    let mut code = vec![0xba, 0xf8, 0x03]; // mov dx, COM1
    code.extend(word.bytes().flat_map(|letter| [0xb0, letter, 0xee])); // mov al, letter; out dx, al
    if switches_off {
        code.extend([0xba, 0x04, 0x06, 0xb8, 0x00, 0x20, 0xef]); // mov dx, PM1a_CNT; mov ax, SLP_EN; out dx, ax
    }
    code.extend([0xf4, 0xeb, 0xfd]); // hlt, for ever
    code.resize(510, 0);
    code.extend([0x55, 0xaa]);
    File::options().write(true).open(server.disk(disk)).unwrap().write_all_at(&code, 0).unwrap();
}

#[track_caller]
fn eventually(server: &Server, is_so: impl Fn() -> bool) {
    let begun = Instant::now();
    while !is_so() {
        assert!(begun.elapsed() < Duration::from_secs(60), "it did not happen:\n{}", server.console());
        thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn a_server_boots_from_its_first_bootable_disk_and_leaves_nothing_behind() {
    let Some(tools) = isolated() else { return };
    printed_by("ip link set lo up");
    printed_by("ip link add br0 up type bridge");
    let dir = tempfile::Builder::new().prefix("rack, test ").tempdir().unwrap();
    let disk = |serial: &str, is_read_only| Disk { serial: serial.into(), bytes: 1 << 30, is_read_only };
    let spec = Spec {
        name: "one, of two".into(),
        uuid: "01020304-0506-0708-090a-0b0c0d0e0f10".into(),
        macs: vec!["52:54:00:00:00:01".into(), "52:54:00:00:00:02".into()],
        memory_mib: 64,
        cpus: 1,
        disks: vec![disk("blank", false), disk("a,b", false), disk("c", true)],
        firmware: Firmware::Bios,
        bmc: Bmc::Ipmi("127.0.0.1:623".parse().unwrap()),
        bridge: "br0".into(),
        use_kvm: false,
    };
    let server = Server::start(&tools, dir.path(), spec);
    let ipmi =
        |words| printed_by(&format!("ipmitool -I lanplus -C 3 -H 127.0.0.1 -U {USERNAME} -P {PASSWORD} {words}"));
    assert_eq!(printed_by("ip -o link show master br0").lines().count(), 2);
    assert_eq!(server.disk(0).metadata().unwrap().blocks(), 0);
    install(&server, 1, "<middle>", true);
    install(&server, 2, "<last>", false);

    ipmi("power on");
    eventually(&server, || server.console().contains("<middle>") && !server.is_on());
    assert!(ipmi("power status").contains("is off"));

    server.swap_disks();
    thread::scope(|scope| scope.spawn(|| server.press_power_on(Device::Disk)).join().unwrap());
    eventually(&server, || server.console().contains("<last>"));
    assert!(ipmi("power status").contains("is on"));

    ipmi("chassis bootdev pxe");
    ipmi("power reset");
    eventually(&server, || server.console().contains("net0: 52:54:00:00:00:01"));
    assert_eq!(server.console().matches("<last>").count(), 1);
    assert_eq!(server.power_ons().len(), 3);

    server.kill_bmc();
    assert!(server.is_on() && printed_by("ss -Hlun").is_empty());
    assert_eq!(programs_in(dir.path()), 1);
    drop(server);
    assert_eq!(programs_in(dir.path()), 0);
    assert_eq!(printed_by("ip -o link show master br0"), "");
}

fn programs_in(dir: &std::path::Path) -> usize {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    processes.filter(|process| process.path().join("cwd").read_link().is_ok_and(|cwd| cwd.starts_with(dir))).count()
}
