//! The processes that are compared.

use std::fmt;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, ExitCode};

use slipway_e2e::eventually;
use slipway_e2e::tools::{Daemon, run, tool};
use slipway_gateway::{Backends, Forwarder, Health, Targets};
use slipway_host::Endpoint;
use tempfile::NamedTempFile;

use super::load;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Gateway,
    HaproxyCopying,
    HaproxySplicing,
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Gateway => "the gateway",
            Self::HaproxyCopying => "HAProxy",
            Self::HaproxySplicing => "HAProxy with splicing",
        })
    }
}

pub struct Proxy {
    pub address: SocketAddr,
    process: Daemon,
}

impl Proxy {
    /// Returns once a request has gone through it.
    pub fn start(kind: Kind, server: SocketAddr, connections: u64) -> Self {
        let address = TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
        let config = NamedTempFile::new().unwrap();
        let child = if kind == Kind::Gateway {
            let ends = [address, server].map(|end| end.to_string());
            Command::new(std::env::current_exe().unwrap()).args(["forwarding", "gateway"]).args(ends).spawn()
        } else {
            std::fs::write(&config, haproxy_config(kind, address, server, connections)).unwrap();
            tool("haproxy").args(["-db", "-f"]).arg(config.path()).spawn()
        };
        let process = Daemon(child.unwrap());
        eventually(&format!("{kind} forwards"), || load::open(address));
        Self { address, process }
    }

    pub fn pid(&self) -> u32 {
        self.process.0.id()
    }
}

pub fn haproxy_version() -> String {
    run(tool("haproxy").arg("-v")).split(" - ").next().unwrap().to_owned()
}

/// Without logs, and otherwise with its defaults.
fn haproxy_config(kind: Kind, address: SocketAddr, server: SocketAddr, connections: u64) -> String {
    let splicing = if kind == Kind::HaproxySplicing { "option splice-request\noption splice-response" } else { "" };
    let (most, threads) = (connections + 100, threads());
    format!(
        "global\nmaxconn {most}\nnbthread {threads}\n\
         listen bench\nmode tcp\nbind {address}\nserver only {server}\n\
         timeout connect 2s\ntimeout client 1h\ntimeout server 1h\n{splicing}\n"
    )
}

/// As many as `slipway up` has.
fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from).min(4)
}

/// The forwarder of a Service's port, on a runtime like that of `slipway up`. It runs until it is killed.
pub fn serve_gateway(address: &str, server: &str) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads()).enable_all().build().unwrap();
    runtime.block_on(async {
        let endpoints = vec![Endpoint::on_host(server.parse().unwrap())];
        let targets = Targets { endpoints, health: Some(Health::preferred()), ..Targets::default() };
        let _forwarder = Forwarder::tcp(address.parse().unwrap(), Backends::new(targets)).unwrap();
        std::future::pending().await
    })
}
