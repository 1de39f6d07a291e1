//! Drives the real `slipway` binary as a user would, for the end-to-end tests and the benchmarks.

pub mod api;
pub mod aws;
pub mod boot;
pub mod browser;
pub mod bucket;
pub mod console;
pub mod ec2;
pub mod flannel;
mod imitation;
mod installation;
pub mod internet;
mod kubectl;
pub mod lan;
pub mod metal;
pub mod prism;
pub mod production;
pub mod site;
pub mod stand_in;
pub mod tools;

use std::fmt::Debug;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Output;
use std::time::{Duration, Instant};

pub use installation::Slipway;
pub use kubectl::Kubectl;

/// How long anything may take. It only ends a test that would hang, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(150);

/// Starts a test on a "host" of its own. Where that takes root and we are not, the test is skipped, except in CI.
#[macro_export]
macro_rules! host_or_skip {
    () => {
        match $crate::Slipway::on_new_host() {
            Some(slipway) => slipway,
            None => return,
        }
    };
}

/// Tries until `attempt` succeeds. On giving up, it panics with the last failure.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    within(PATIENCE, what, attempt)
}

/// The same, for what takes longer.
#[track_caller]
pub fn within<T, E: Debug>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(failure) if began.elapsed() > patience => {
                panic!("gave up waiting until {what}; last seen: {failure:?}")
            }
            Err(_) => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}

/// Waits until `look` sees something that is `wanted`, and returns that.
#[track_caller]
pub fn until<T: Debug>(what: &str, mut look: impl FnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    eventually(what, || {
        let seen = look();
        if wanted(&seen) { Ok(seen) } else { Err(seen) }
    })
}

/// A program that was built beside the running one.
pub fn built(program: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    let found = own.ancestors().skip(1).take(2).map(|dir| dir.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{program} has not been built; run `cargo xtask test`"))
}

pub fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// A file of the data that may lie beside the workspace. Without it, it says that its test is skipped.
pub fn shared_data(path: &str) -> Option<PathBuf> {
    let found = Some(in_workspace("../shared/data").join(path)).filter(|file| file.exists());
    if found.is_none() {
        // Not `eprintln`, which the test runner would hide.
        let _ = std::io::Write::write_all(
            &mut std::io::stderr(),
            format!("SKIPPED: no ../shared/data/{path}\n").as_bytes(),
        );
    }
    found
}

/// Standard output on success, and otherwise the exit status and standard error.
pub fn outcome(output: Output) -> Result<String, (i32, String)> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err((output.status.code().unwrap_or(-1), text(&output.stderr)))
    }
}

#[track_caller]
pub fn system(line: &str) -> String {
    let mut words = line.split(' ');
    tools::run(tools::tool(words.next().unwrap()).args(words))
}

/// The body of a page.
pub fn http_get(address: SocketAddr) -> std::io::Result<String> {
    finish_get(TcpStream::connect(address)?)
}

/// The same, from a server that may first have to be woken.
pub fn patient_get(address: SocketAddr) -> std::io::Result<String> {
    page_at(address, "/")
}

pub fn page_at(address: SocketAddr, path: &str) -> std::io::Result<String> {
    get_within(TcpStream::connect(address)?, path, PATIENCE)
}

pub fn finish_get(stream: TcpStream) -> std::io::Result<String> {
    get_within(stream, "/", Duration::from_secs(10))
}

fn get_within(mut stream: TcpStream, path: &str, limit: Duration) -> std::io::Result<String> {
    let mut reply = String::new();
    stream.set_read_timeout(Some(limit))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut reply)?;
    reply.split_once("\r\n\r\n").map(|(_, body)| body.trim().to_owned()).ok_or_else(|| std::io::Error::other("no page"))
}
