//! The gateway's PROXY headers, as the program that defined them reads them.

use std::net::TcpStream;

use slipway_e2e::tools::{Daemon, tool};
use slipway_e2e::{eventually, finish_get, host_or_skip};
use slipway_gateway::{Backends, Forwarder, ProxyHeader, Targets};
use slipway_host::Endpoint;

const SERVER: &str = "127.0.0.9:8080";

#[test]
fn haproxy_learns_both_ends_of_a_connection_from_either_version() {
    let host = host_or_skip!();
    let config = format!(
        "global\nmaxconn 10\nfrontend echo\nmode http\ntimeout client 1m\nbind {SERVER} accept-proxy\n\
         http-request return status 200 content-type text/plain lf-string \"%[src] %[src_port] %[dst] %[dst_port]\"\n"
    );
    std::fs::write(host.path("haproxy.cfg"), config).unwrap();
    let _haproxy = Daemon(tool("haproxy").args(["-db", "-f"]).arg(host.path("haproxy.cfg")).spawn().unwrap());
    eventually("HAProxy listens", || TcpStream::connect(SERVER));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _inside = runtime.enter();
    for header in [ProxyHeader::Text, ProxyHeader::Binary] {
        for front in ["127.0.0.2:0", "[::1]:0"] {
            let endpoints = vec![Endpoint::on_host(SERVER.parse().unwrap())];
            let backends = Backends::new(Targets { endpoints, proxy_header: Some(header), ..Targets::default() });
            let forwarder = Forwarder::tcp(front.parse().unwrap(), backends).unwrap();
            let stream = TcpStream::connect(forwarder.address()).unwrap();
            let ends =
                [stream.local_addr().unwrap(), forwarder.address()].map(|end| format!("{} {}", end.ip(), end.port()));
            assert_eq!(finish_get(stream).unwrap(), ends.join(" "), "{header:?}");
        }
    }
}
