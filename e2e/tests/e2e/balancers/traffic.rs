//! What a client on the host's network sees of a pool's addresses.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use slipway_e2e::internet::neighbour;
use slipway_e2e::{Kubectl, Slipway, eventually, host_or_skip, http_get, system, until};
use slipway_host::NetNamespace;

use super::{balanced, expect_addresses, expect_reason, pool};
use crate::manifests::*;

const TCP: [&str; 2] = ["203.0.113.10", "2001:db8::10"];
const UDP: [&str; 2] = ["203.0.113.11", "2001:db8::11"];

/// 203.0.113.1 and 2001:db8::1, on a link to the host's `eth0`.
struct Client {
    namespace: NetNamespace,
    dir: PathBuf,
}

impl Client {
    fn beside(slipway: &Slipway) -> Self {
        let dir = slipway.path("client");
        let client = Self { namespace: neighbour(&dir, "eth0", "203.0.113"), dir };
        let add_ipv6 = |last: u8| {
            std::fs::write("/proc/sys/net/ipv6/conf/eth0/disable_ipv6", "0").unwrap();
            system(&format!("ip address add 2001:db8::{last}/64 dev eth0 nodad"));
        };
        add_ipv6(2);
        client.does(|| add_ipv6(1));
        client
    }

    fn does<T>(&self, work: impl FnOnce() -> T) -> T {
        self.namespace.within(|| Ok(work())).unwrap()
    }

    fn get(&self, address: &str) -> io::Result<String> {
        self.does(|| http_get(at(address, 80)))
    }

    fn resolver(&self, address: &str) -> UdpSocket {
        let socket = self.does(|| UdpSocket::bind("[::]:0")).unwrap();
        socket.connect(at(address, 53)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        socket
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = NetNamespace::remove(&self.dir);
    }
}

fn at(address: &str, port: u16) -> SocketAddr {
    SocketAddr::new(address.parse().unwrap(), port)
}

/// Like any resolver, it asks again: kube-proxy loses a datagram or two when a pod ends.
fn resolve(socket: &UdpSocket, id: u16) -> io::Result<()> {
    let query = [&id.to_be_bytes()[..], b"\x01\0\0\x01\0\0\0\0\0\0\x07example\0\0\x01\0\x01"].concat();
    let mut reply = [0; 512];
    for _ in 0..10 {
        socket.send(&query)?;
        while socket.recv(&mut reply).is_ok() {
            if reply[..2] == query[..2] {
                return Ok(());
            }
        }
    }
    Err(io::Error::other("no answer"))
}

/// Serves its name on port 80, repeats a connection's first line on 81, and answers DNS.
fn server(team: &Kubectl, name: &str) -> Value {
    let dns = eventually("CoreDNS is installed", || {
        team.try_run("get deployment coredns -n kube-system -o jsonpath={..image}")
    });
    let (mut pod, lifecycle) = (apart_from(web(name, name), "server"), json!({"preStop": {"sleep": {"seconds": 5}}}));
    pod["metadata"]["labels"]["app"] = json!("server");
    let web = &mut pod["spec"]["containers"][0];
    web["command"][2] = json!(format!("nc -ll -p 81 -e head -n 1 & {}", text(&web["command"][2])));
    web["lifecycle"] = lifecycle.clone();
    pod["spec"]["containers"] = json!([web, {"name": "dns", "image": dns, "lifecycle": lifecycle}]);
    pod
}

fn dual_stack(name: &str, ports: Value) -> Value {
    let mut service = balanced(name, json!({"slipway.dev/ip-families": "IPv4,IPv6"}));
    (service["spec"]["selector"], service["spec"]["ports"]) = (json!({"app": "server"}), ports);
    service
}

/// Asks at all four addresses until `stop` is dropped, and returns how often. Its UDP sockets stay the same.
fn keep_asking(client: &Client, stop: Receiver<()>) -> u16 {
    let (resolvers, mut rounds) =
        ([UDP, UDP].concat().into_iter().map(|one| client.resolver(one)).collect::<Vec<_>>(), 0);
    while stop.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
        rounds += 1;
        TCP.iter().for_each(|address| drop(client.get(address).unwrap()));
        resolvers.iter().for_each(|socket| resolve(socket, rounds).unwrap());
    }
    resolvers.iter().for_each(|socket| resolve(socket, 0).unwrap());
    rounds
}

#[test]
fn a_neighbour_reaches_tcp_and_udp_services_by_pool_address_while_a_node_is_removed() {
    let mut slipway = host_or_skip!();
    let client = Client::beside(&slipway);
    let held =
        || Vec::from_iter([TCP, UDP].concat().into_iter().filter(|one| system("ip address show eth0").contains(one)));
    slipway.up();
    let (management, team) = (slipway.management(), slipway.create("team"));
    team.apply(&list([server(&team, "stays"), server(&team, "leaves")]));

    // The client remembers another holder and sends nothing, so only an announcement can correct it.
    for address in TCP {
        client.does(|| system(&format!("ip neighbour add {address} lladdr 02:00:00:00:00:99 dev eth0 nud stale")));
    }
    // The first is the host's own.
    let addresses = ["203.0.113.2", "203.0.113.10-203.0.113.11", "2001:db8::10/127"];
    management.apply(&pool("lan", json!({"addresses": addresses, "interface": "eth0"})));
    expect_reason(&management, "addresspool lan", "Ready");
    assert_eq!(held(), [""; 0]);
    team.apply(&dual_stack("tcp", json!([{"name": "web", "port": 80}, {"name": "echo", "port": 81}])));
    expect_addresses(&team, "tcp", &TCP);
    team.apply(&dual_stack("udp", json!([{"port": 53, "protocol": "UDP"}])));
    expect_addresses(&team, "udp", &UDP);
    let own: Value = serde_json::from_str(&system("ip -json link show eth0")).unwrap();
    for address in TCP {
        let remembered = || client.does(|| system(&format!("ip neighbour show {address}")));
        until(&format!("{address} is announced"), remembered, |entry| entry.contains(text(&own[0]["address"])));
    }
    assert!(system("ip route get 2001:db8::1").contains("src 2001:db8::2 "));

    let [staying, leaving] = ["stays", "leaves"].map(|pod| text(&team.ready_pod(pod)["spec"]["nodeName"]).to_owned());
    let pages = |count: usize| (0..count).map(|turn| client.get(TCP[turn % 2]).ok()).collect::<Option<BTreeSet<_>>>();
    until("both pods answer", || pages(12), |pages| pages.as_ref().is_some_and(|pages| pages.len() == 2));
    for address in [UDP, UDP].concat() {
        eventually("UDP is forwarded", || resolve(&client.resolver(address), 1));
    }
    team.patch("service tcp", json!({"spec": {"sessionAffinity": "ClientIP"}}));
    let pages = || (0..20).map(|_| client.get(TCP[0]).ok()).collect::<BTreeSet<_>>();
    until("the client keeps to one pod", pages, |pages| pages.len() == 1 && !pages.contains(&None));
    team.patch("service tcp", json!({"spec": {"sessionAffinity": "None"}}));

    std::thread::scope(|scope| {
        let (stop, stopped) = mpsc::channel();
        let asking = scope.spawn(|| keep_asking(&client, stopped));
        team.run(&format!("delete node {leaving} --wait=false"));
        until("the machine has gone", || management.names("machines -A"), |machines| !machines.contains(&leaving));
        drop(stop);
        assert!(asking.join().unwrap() > 1);
    });
    team.expect_event("tcp", "it now uses 1 node(s)");

    system(&format!("ip address delete {}/32 dev eth0", TCP[0]));
    until("the address is put back", held, |held| held.len() == 4);
    team.patch(
        "service tcp",
        json!({"spec": {"externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["2001:db8::/64"]}}),
    );
    let outcomes = || TCP.map(|address| client.get(address).ok());
    until("only IPv6 is let in", outcomes, |outcomes| *outcomes == [None, Some("stays".to_owned())]);
    team.run("annotate service tcp slipway.dev/proxy-protocol=v1");
    let first_line = || {
        let (mut stream, mut line) = (client.does(|| TcpStream::connect(at(TCP[1], 81)))?, String::new());
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.read_to_string(&mut line).map(|_| line)
    };
    let names_client = |line: &io::Result<String>| {
        line.as_ref().is_ok_and(|line| line.starts_with("PROXY TCP6 2001:db8::1 2001:db8::10 "))
    };
    until("the pod learns the client's address", first_line, names_client).unwrap();

    let machine = format!("machine {staying} -n slipway-system");
    let addresses = management.get(&machine)["status"]["addresses"].clone();
    management.apply(&pool("nodes", json!({"addresses": addresses, "autoAssign": false})));
    expect_reason(&management, &machine, "AddressInPool");
    assert_eq!(management.get(&machine)["status"]["addresses"], Value::Null);

    team.run("delete service udp");
    assert_eq!(held(), TCP);
    slipway.signal(Signal::KILL);
    slipway.run("down");
    assert_eq!(held(), [""; 0]);
    assert!(system("ip address show eth0").contains("203.0.113.2/24"));
}
