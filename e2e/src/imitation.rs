//! A Python server that imitates a cloud, and takes orders on its standard input: a line of JSON each way.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::tools::{Daemon, cache};

/// Runs a script under `e2e` in one of xtask's virtual environments, with none of the caller's variables.
pub fn python(environment: &str, script: &str) -> Command {
    let python = cache().cache_dir.join(environment).join("bin/python");
    assert!(python.is_file(), "{} is missing; run `cargo xtask test`", python.display());
    let mut command = Command::new(python);
    command.arg("-B").arg(Path::new(env!("CARGO_MANIFEST_DIR")).join(script)).env_clear();
    command
}

/// Dropping it fails the test if it got a request that the real thing would refuse.
pub struct Imitation {
    of: &'static str,
    server: Mutex<Daemon>,
}

impl Imitation {
    /// Also returns the first line that it prints, which says where it listens.
    pub fn start(of: &'static str, mut command: Command) -> (Self, String) {
        let mut server = Daemon(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let place = read_line(&mut server);
        (Self { of, server: server.into() }, place)
    }

    #[track_caller]
    pub fn order(&self, order: Value) -> Value {
        match self.try_order(order.clone()) {
            Ok(answer) => answer,
            Err(error) => panic!("{order} failed: {error}"),
        }
    }

    fn try_order(&self, order: Value) -> Result<Value, String> {
        let mut server = self.server.lock().unwrap();
        server.0.stdin.as_mut().unwrap().write_all(format!("{order}\n").as_bytes()).unwrap();
        let mut answer: Value = serde_json::from_str(&read_line(&mut server)).unwrap();
        answer["error"].as_str().map(str::to_owned).map_or_else(|| Ok(answer["ok"].take()), Err)
    }

    pub fn take_violations(&self) -> Vec<String> {
        serde_json::from_value(self.order(json!(["take_violations"]))).unwrap()
    }
}

impl Drop for Imitation {
    fn drop(&mut self) {
        let of = self.of;
        if self.server.is_poisoned() || self.server.get_mut().unwrap().0.try_wait().unwrap().is_some() {
            return assert!(std::thread::panicking(), "the imitation of {of} has ended");
        }
        let violations = self.take_violations().join("\n");
        if std::thread::panicking() {
            eprintln!("--- requests that {of} would refuse\n{violations}");
        } else {
            assert!(violations.is_empty(), "{of} would refuse these requests:\n{violations}");
        }
    }
}

/// It prints one line for each order, so nothing is left in the buffer.
fn read_line(server: &mut Daemon) -> String {
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next();
    line.expect("the imitation has ended").unwrap()
}
