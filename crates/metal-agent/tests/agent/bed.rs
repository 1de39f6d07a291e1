//! A made-up machine: a sysfs tree, and plain files for disks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use slipway_metal_agent::{Failure, Machine};
use slipway_metal_protocol::{Disk, Fault, Task};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
/// What is on a disk before a job.
pub const OLD: u8 = 0xa5;

pub struct Bed {
    root: TempDir,
    pub machine: Machine,
}

impl Bed {
    pub fn new() -> Self {
        let root = TempDir::new().unwrap();
        let machine = Machine { pause_after_refusal: Duration::from_millis(300), ..Machine::at(root.path()) };
        for directory in ["dev", "sys/block"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        Self { root, machine }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn put(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), contents).unwrap();
    }

    /// A block device under `sys/devices/PARENT`, of 1 GiB unless the files say otherwise.
    pub fn block(&self, parent: &str, name: &str, files: &[(&str, &str)]) {
        let directory = format!("sys/devices/{parent}/{name}");
        self.put(&format!("{directory}/size"), "2097152\n");
        if !parent.starts_with("virtual/block") {
            symlink("..", self.path(&format!("{directory}/device"))).unwrap();
        }
        for (file, text) in files {
            self.put(&format!("{directory}/{file}"), format!("{text}\n"));
        }
        symlink(self.path(&directory), self.path(&format!("sys/block/{name}"))).unwrap();
    }

    /// A disk whose first 32 and last 96 MiB hold old data.
    pub fn disk(&self, name: &str, serial: &str, bytes: u64) -> Disk {
        self.block(&format!("pci/{name}"), name, &[("serial", serial), ("size", &(bytes / 512).to_string())]);
        let file = File::create(self.path(&format!("dev/{name}"))).unwrap();
        file.write_all_at(&vec![OLD; bytes.min(32 * MIB) as usize], 0).unwrap();
        file.write_all_at(&vec![OLD; bytes.min(96 * MIB) as usize], bytes.saturating_sub(96 * MIB)).unwrap();
        self.machine.inventory().disks.into_iter().find(|disk| disk.name == name).unwrap()
    }

    pub fn read(&self, path: &str, offset: u64, bytes: u64) -> Vec<u8> {
        let mut data = vec![0; bytes as usize];
        File::open(self.path(path)).unwrap().read_exact_at(&mut data, offset).unwrap();
        data
    }

    pub fn is_all(&self, byte: u8, path: &str, offset: u64, bytes: u64) -> bool {
        self.read(path, offset, bytes) == vec![byte; bytes as usize]
    }

    /// Runs a script in the root, and returns what it printed.
    pub fn sh(&self, script: &str) -> String {
        let output = shell(script).current_dir(self.root.path()).output().unwrap();
        let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        assert!(output.status.success(), "{script}\n{out}{errors}");
        out
    }

    /// Makes `image`: 8 MiB and a little, of noise, text and zeros, partitioned by the script.
    pub fn image(&self, partition: &str) {
        // Partitioning programs sleep after they write.
        static MADE: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
        let mut made = MADE.lock().unwrap();
        self.put("image", made.entry(partition.to_owned()).or_insert_with(|| self.new_image(partition)));
    }

    fn new_image(&self, partition: &str) -> Vec<u8> {
        let mut image = vec![0; 8 * MIB as usize + 8192];
        let mut random = fastrand::Rng::with_seed(1);
        random.fill(&mut image[..440]);
        random.fill(&mut image[(1 << 20) - 5000..(1 << 20) + 150_000]);
        for (index, line) in image[5 << 20..6 << 20].chunks_mut(16).enumerate() {
            line.copy_from_slice(format!("{index:15}\n").as_bytes());
        }
        self.put("image", image);
        self.sh(partition);
        fs::read(self.path("image")).unwrap()
    }

    pub fn perform(&self, task: &Task) -> Result<(), Failure> {
        self.machine.perform(task, &Arc::default())
    }
}

pub fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-ec", &format!("PATH=$PATH:/usr/sbin:/sbin; export MTOOLS_SKIP_CHECK=1\n{script}")]);
    command
}

pub fn install(disk: &Disk, url: &str, checksum: Option<&str>) -> Task {
    let config_drive = [
        ("openstack/latest/user_data", "#cloud-config\n".repeat(1000)),
        ("openstack/latest/meta_data.json", r#"{"uuid": "é"}"#.to_owned()),
    ];
    let config_drive = BTreeMap::from(config_drive.map(|(path, text)| (path.to_owned(), text)));
    Task::Install { disk: disk.clone(), url: url.to_owned(), checksum: checksum.map(str::to_owned), config_drive }
}

#[track_caller]
pub fn assert_fails(result: Result<(), Failure>, fault: Fault, words: &str) {
    let failure = result.expect_err(words);
    assert!(failure.fault == fault && failure.message.contains(words), "not {fault:?} with {words:?}: {failure:?}");
    assert!(!failure.message.contains("secret"), "{failure:?}");
}

#[track_caller]
pub fn eventually(holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(30), "it never came about");
        std::thread::sleep(Duration::from_millis(5));
    }
}
