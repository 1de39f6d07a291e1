#![cfg(test)]

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use slipway_gateway::{Backends, Forwarder, Health, Targets};
use slipway_host::Endpoint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};

const PATIENCE: Duration = Duration::from_secs(60);

fn any_port(host: u8) -> SocketAddr {
    ([127, 0, 0, host], 0).into()
}

/// Greets each connection with `greeting`, and then echoes.
async fn server(address: SocketAddr, greeting: &'static str) -> Endpoint {
    let listener = TcpListener::bind(address).await.unwrap();
    let endpoint = Endpoint::on_host(listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move {
                stream.write_all(greeting.as_bytes()).await?;
                let (mut from, mut to) = stream.split();
                tokio::io::copy(&mut from, &mut to).await
            });
        }
    });
    endpoint
}

fn to(endpoints: &[&Endpoint]) -> Targets {
    Targets { endpoints: endpoints.iter().copied().cloned().collect(), ..Targets::default() }
}

/// Who answers each of four connections; `-` where nobody does.
async fn answers(forwarder: &Forwarder) -> String {
    let mut names = String::new();
    for _ in 0..4 {
        names.push(TcpStream::connect(forwarder.address()).await.unwrap().read_u8().await.map_or('-', char::from));
    }
    names
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

/// Each of `endpoints` is probed on `port`.
fn probing(health: Arc<Health>, endpoints: &[&Endpoint], port: u16) -> Targets {
    health.follow(endpoints.iter().map(|one| Endpoint::on_host(SocketAddr::new(one.address.ip(), port))).collect());
    Targets { health: Some(health), ..to(endpoints) }
}

/// Answers each datagram with `name`.
async fn udp_server(address: SocketAddr, name: u8) -> Endpoint {
    let socket = UdpSocket::bind(address).await.unwrap();
    let endpoint = Endpoint::on_host(socket.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((_, client)) = socket.recv_from(&mut [0; 8]).await {
            socket.send_to(&[name], client).await.unwrap();
        }
    });
    endpoint
}

async fn ask(client: &UdpSocket, forwarder: &Forwarder, limit: Duration) -> Option<u8> {
    let mut reply = [0];
    client.send_to(b"?", forwarder.address()).await.unwrap();
    tokio::time::timeout(limit, client.recv(&mut reply)).await.ok().map(|_| reply[0])
}

#[tokio::test]
async fn backends_take_turns_and_a_dead_one_is_passed_over() {
    let (a, b) = (server(any_port(2), "a").await, server(any_port(3), "b").await);
    let dead = Endpoint::on_host(TcpListener::bind(any_port(4)).await.unwrap().local_addr().unwrap());
    let backends = Backends::new(to(&[&a, &b]));
    let forwarder = Forwarder::tcp(any_port(1), backends.clone()).unwrap();
    assert_eq!(answers(&forwarder).await, "abab");

    backends.set(to(&[&dead, &b]));
    assert_eq!(answers(&forwarder).await, "bbbb");
    backends.set(Targets { affinity: Some(Duration::from_secs(60)), ..to(&[&a, &b]) });
    assert!(["aaaa", "bbbb"].contains(&answers(&forwarder).await.as_str()));
    backends.set(Targets { allowed_sources: vec!["127.9.0.0/16".parse().unwrap()], ..to(&[&a]) });
    assert_eq!(answers(&forwarder).await, "----");
}

#[tokio::test]
async fn a_removed_backend_keeps_its_connections_until_they_end() {
    let (a, b) = (server(any_port(2), "a").await, server(any_port(3), "b").await);
    let backends = Backends::new(to(&[&a]));
    let forwarder = Forwarder::tcp(any_port(1), backends.clone()).unwrap();
    let mut old = TcpStream::connect(forwarder.address()).await.unwrap();
    assert_eq!(old.read_u8().await.unwrap(), b'a');

    backends.set(to(&[&b]));
    assert_eq!(answers(&forwarder).await, "bbbb");
    assert!(backends.is_in_use(a.address.ip()));
    old.write_all(b"still here").await.unwrap();
    old.shutdown().await.unwrap();
    let mut echo = String::new();
    old.read_to_string(&mut echo).await.unwrap();
    assert_eq!(echo, "still here");
    until(async || !backends.is_in_use(a.address.ip())).await;
}

#[tokio::test]
async fn only_backends_that_pass_their_health_check_are_used() {
    let (a, b) = (server(any_port(2), "a").await, server(any_port(3), "b").await);
    let port = server(any_port(2), "HTTP/1.0 503 No pods").await.address.port();
    server(SocketAddr::new(b.address.ip(), port), "HTTP/1.0 200 OK").await;
    let backends = Backends::new(Targets::default());
    let forwarder = Forwarder::tcp(any_port(1), backends.clone()).unwrap();
    for (health, without_b) in [(Health::required(), "----"), (Health::preferred(), "aaaa")] {
        backends.set(probing(health.clone(), &[&a, &b], port));
        until(async || answers(&forwarder).await == "bbbb").await;
        backends.set(probing(health, &[&a], port));
        assert_eq!(answers(&forwarder).await, without_b);
    }
}

/// More streams than there are pipes, to readers that start late, so that every way of waiting is taken.
#[tokio::test(flavor = "multi_thread")]
async fn bulk_streams_arrive_whole_and_unmixed() {
    let echo = server(any_port(2), "").await;
    let forwarder = Forwarder::tcp(any_port(1), Backends::new(to(&[&echo]))).unwrap();
    let mut clients = tokio::task::JoinSet::new();
    for seed in 0..80usize {
        let mut stream = TcpStream::connect(forwarder.address()).await.unwrap();
        clients.spawn(async move {
            let pattern = Vec::from_iter((0..1009 + seed).map(|place| (place * (seed + 1) / 3) as u8));
            let (sent, mut received, (mut from, mut to)) = (pattern.repeat(4000), Vec::new(), stream.split());
            let write = async { to.write_all(&sent).await.and(to.shutdown().await) };
            let read = async {
                tokio::time::sleep(Duration::from_millis(300)).await;
                from.read_to_end(&mut received).await
            };
            tokio::try_join!(write, read).unwrap();
            assert!(sent == received, "stream {seed} has changed");
        });
    }
    tokio::time::timeout(PATIENCE, clients.join_all()).await.unwrap();
}

#[tokio::test]
async fn a_backend_s_reset_reaches_the_client_as_one() {
    let listener = TcpListener::bind(any_port(2)).await.unwrap();
    let targets = to(&[&Endpoint::on_host(listener.local_addr().unwrap())]);
    let forwarder = Forwarder::tcp(any_port(1), Backends::new(targets)).unwrap();
    let mut client = TcpStream::connect(forwarder.address()).await.unwrap();
    client.write_all(b"unread").await.unwrap();
    // Closing with something unread sends a reset.
    listener.accept().await.unwrap().0.read_u8().await.unwrap();
    assert_eq!(client.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
}

#[tokio::test]
async fn a_udp_flow_keeps_its_backend_until_that_is_removed_or_refuses() {
    let (a, b) = (udp_server(any_port(2), b'a').await, udp_server(any_port(3), b'b').await);
    let backends = Backends::new(to(&[&a, &b]));
    let forwarder = Forwarder::udp(any_port(1), backends.clone()).unwrap();
    let client = UdpSocket::bind(any_port(1)).await.unwrap();
    for _ in 0..3 {
        assert_eq!(ask(&client, &forwarder, PATIENCE).await, Some(b'a'));
    }
    backends.set(to(&[&b]));
    assert!(backends.is_in_use(a.address.ip()));
    until(async || ask(&client, &forwarder, PATIENCE).await.unwrap() == b'b').await;
    until(async || !backends.is_in_use(a.address.ip())).await;

    let dead = Endpoint::on_host(UdpSocket::bind(any_port(4)).await.unwrap().local_addr().unwrap());
    let forwarder = Forwarder::udp(any_port(1), Backends::new(to(&[&dead, &a]))).unwrap();
    until(async || ask(&client, &forwarder, Duration::from_millis(100)).await == Some(b'a')).await;
}

#[tokio::test]
async fn new_udp_clients_are_served_however_many_came_before() {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit { current: limit.maximum, ..limit };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).unwrap();
    let a = udp_server(any_port(2), b'a').await;
    let forwarder = Forwarder::udp(any_port(1), Backends::new(to(&[&a]))).unwrap();
    for _ in 0..1500 {
        assert_eq!(ask(&UdpSocket::bind(any_port(1)).await.unwrap(), &forwarder, PATIENCE).await, Some(b'a'));
    }
    let address = forwarder.address();
    forwarder.close().await;
    UdpSocket::bind(address).await.unwrap();
}

#[tokio::test]
async fn udp_replies_reach_the_client_that_asked() {
    let backend = UdpSocket::bind(any_port(2)).await.unwrap();
    let targets = to(&[&Endpoint::on_host(backend.local_addr().unwrap())]);
    let forwarder = Forwarder::udp(any_port(1), Backends::new(targets)).unwrap();
    let mut buffer = [0; 8];
    for question in [b"one", b"two"] {
        let client = UdpSocket::bind(any_port(1)).await.unwrap();
        client.connect(forwarder.address()).await.unwrap();
        client.send(question).await.unwrap();
        let (length, flow) = backend.recv_from(&mut buffer).await.unwrap();
        backend.send_to(&buffer[..length].to_ascii_uppercase(), flow).await.unwrap();
        let length = client.recv(&mut buffer).await.unwrap();
        assert_eq!(buffer[..length], question.to_ascii_uppercase());
    }
}
