//! Starts programs from one thread that lasts, whichever thread asks.
//!
//! So they all get that thread's network namespace, and the kernel ends them with it, even if this process is killed.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Sender, channel};
use std::{io, thread};

pub struct Launcher {
    dir: PathBuf,
    orders: Sender<(Command, Sender<io::Result<Child>>)>,
}

impl Launcher {
    /// Programs run in `dir`, so that their configuration holds no path that would need quoting.
    pub fn new(dir: &Path) -> Self {
        let (orders, received) = channel();
        let launcher = Self { dir: dir.to_owned(), orders };
        thread::spawn(move || {
            for (mut command, answer) in received {
                let _ = answer.send(command.spawn());
            }
        });
        launcher
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig", "KILL", "--"]).arg(program).current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    /// What it prints is added to the file `log`.
    pub fn start(&self, mut command: Command, log: &str) -> Process {
        let log = File::options().create(true).append(true).open(self.dir.join(log)).unwrap();
        command.stdout(log.try_clone().unwrap()).stderr(log);
        Process(self.spawn(command))
    }

    /// To its end. The error is what it complained of.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<(), String> {
        let mut command = self.command(program);
        command.args(arguments).stdout(Stdio::null()).stderr(Stdio::piped());
        let output = self.spawn(command).wait_with_output().unwrap();
        let complaint = || format!("{program} {}: {}", arguments.join(" "), String::from_utf8_lossy(&output.stderr));
        output.status.success().then_some(()).ok_or_else(complaint)
    }

    fn spawn(&self, command: Command) -> Child {
        let (answer, answered) = channel();
        self.orders.send((command, answer)).unwrap();
        answered.recv().unwrap().expect("cannot run setpriv, which is in util-linux")
    }
}

/// Killed when it is dropped.
pub struct Process(Child);

impl Process {
    pub fn is_running(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
