//! The proxy through which an API server calls into its cluster. Kubelets elsewhere are called from the host, and all
//! else from the cluster's own network, as the API server would.
//!
//! So the host needs no route or rule for this, and an offline cluster gets no other way out.

use std::net::SocketAddrV4;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use slipway_api::kamaji::NetworkProfile;
use slipway_host::site::is_off_limits;
use slipway_host::{Endpoint, Network};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub const FILE: &str = "egress.yaml";
pub const CONFIGURATION: &str = "\
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: '@egress'}}}
";
/// An abstract socket belongs to its network namespace, in which only this control plane runs.
const SOCKET: &str = "egress";
const KUBELET_PORT: u16 = 10250;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 4096;
const MOST_REQUEST_BYTES: u64 = 1024;

struct Proxy {
    network: Network,
    /// Of local nodes, pods and Services.
    inside: [Ipv4Net; 3],
}

pub fn start(network: &Network, profile: &NetworkProfile) -> Result<AbortOnDropHandle<()>> {
    let listen = || {
        let listener = net::UnixListener::bind_addr(&net::SocketAddr::from_abstract_name(SOCKET)?)?;
        listener.set_nonblocking(true)?;
        UnixListener::from_std(listener)
    };
    let listener = network.namespace.within(listen).context("cannot listen for the API server's calls")?;
    let inside = [network.subnet, profile.pod_range(), profile.service_range()];
    Ok(AbortOnDropHandle::new(tokio::spawn(Arc::new(Proxy { network: network.clone(), inside }).serve(listener))))
}

impl Proxy {
    async fn serve(self: Arc<Self>, listener: UnixListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => match accepted {
                    Ok((caller, _)) => drop(connections.spawn(self.clone().relay(caller))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                },
                Some(_) = connections.join_next() => {}
            }
        }
    }

    async fn relay(self: Arc<Self>, mut caller: UnixStream) -> std::io::Result<()> {
        // The caller sends nothing more until it has the answer, so nothing is left in the buffer.
        let connect = async { self.connect(read_request(BufReader::new(&mut caller)).await?).await };
        match timeout(CONNECT_LIMIT, connect).await.context("no answer").and_then(|connected| connected) {
            Ok(mut callee) => {
                caller.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                copy_bidirectional(&mut caller, &mut callee).await.map(drop)
            }
            // The API server repeats the status line to its user.
            Err(error) => caller.write_all(format!("HTTP/1.1 502 {error}\r\n\r\n").as_bytes()).await,
        }
    }

    async fn connect(&self, target: SocketAddrV4) -> Result<TcpStream> {
        if target.port() != KUBELET_PORT || self.inside.iter().any(|range| range.contains(target.ip())) {
            return Ok(self.network.endpoint(target.into()).connect().await?);
        }
        // A tenant can give a Node any address.
        ensure!(!is_off_limits(*target.ip()).await?, "no node can have the address {}", target.ip());
        Ok(Endpoint::on_host(target.into()).connect().await?)
    }
}

async fn read_request(caller: impl AsyncBufRead + Unpin) -> Result<SocketAddrV4> {
    let mut lines = caller.take(MOST_REQUEST_BYTES).lines();
    let first = lines.next_line().await?.unwrap_or_default();
    while !lines.next_line().await?.context("the request does not end")?.is_empty() {}
    let target = first.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next()?.parse().ok());
    target.context("only IPv4 addresses can be called")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_whole_request_for_an_address_is_understood() {
        let read = async |text: &str| read_request(text.as_bytes()).await.map_err(|error| error.to_string());
        let request = |target: &str| format!("CONNECT {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n");
        let good = request("192.0.2.7:10250");
        assert_eq!(read(&good).await, Ok("192.0.2.7:10250".parse().unwrap()));
        for length in 0..good.len() - 1 {
            assert!(read(&good[..length]).await.is_err(), "{length}");
        }
        for bad in [request("node:10250"), request("[::1]:10250"), good.replace("CONNECT", "GET")] {
            assert!(read(&bad).await.unwrap_err().contains("only IPv4"), "{bad}");
        }
        assert!(read(&request(&"1".repeat(2000))).await.unwrap_err().contains("does not end"));
        assert!(CONFIGURATION.contains(&format!("'@{SOCKET}'")));
    }
}
