//! The way out follows a host that changes, and opens nothing else.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use slipway_e2e::internet::{HOST, Internet, SERVERS, neighbour, resolver};
use slipway_e2e::tools::{self, Daemon, run, tool};
use slipway_e2e::{eventually, host_or_skip, outcome, system, until};
use slipway_host::NetNamespace;

use crate::isolation::secret_webhook;
use crate::leftovers::HostNetwork;
use crate::manifests::*;

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn pods_reach_the_internet_and_not_the_host_whatever_happens_to_resolvers_firewalls_and_routes() {
    let mut slipway = host_or_skip!();
    let internet = Internet::around(&slipway);
    // A VPN that claims all of 10.0.0.0/8, with a server where the first pod would usually be.
    system(&format!("ip route add 10.0.0.0/8 via {SERVERS}"));
    for address in ["10.244.0.2", "169.254.7.7"] {
        internet.namespace.within(|| Ok(system(&format!("ip address add {address}/32 dev lo")))).unwrap();
        TcpStream::connect((address, 80)).unwrap();
    }
    let lan = neighbour(&slipway.path("lan"), "eth1", "198.51.100");
    system("iptables-legacy -P FORWARD DROP");
    let host = HostNetwork::now();
    slipway.spawn("up");
    slipway.wait_for_output("ready");

    let team = slipway.create("team");
    team.apply(&web("web", "page"));
    let status = &team.ready_pod("web")["status"];
    assert!(
        text(&status["podIP"]).starts_with("172.28.") && text(&status["hostIP"]).starts_with("172.29."),
        "{status}"
    );
    let fetch = |server: &str| team.exec("web", &format!("timeout 5 wget -qO- {server}"));
    assert_eq!(eventually("a name resolves", || fetch("www.example")), "the internet");
    assert_eq!(eventually("the VPN's server answers", || fetch("10.244.0.2")), "the internet");
    assert!(internet.log("web").contains(HOST) && !internet.log("web").contains("172."));
    team.exec("web", &format!("ping -c 1 {SERVERS}")).unwrap();
    let query = r"\0\037ID\1\0\0\1\0\0\0\0\0\0\5quiet\7example\0\0\1\0\1";
    let over_tcp = || {
        team.exec("web", &format!("(printf '{query}'; sleep 1) | nc 172.29.0.1 53 | tail -c 4 | od -An -tu1")).unwrap()
    };
    until("DNS works over TCP", over_tcp, |address| address.split_whitespace().eq(SERVERS.split('.')));

    let bait = TcpListener::bind("0.0.0.0:0").unwrap();
    let port = bait.local_addr().unwrap().port();
    for own in [HOST, "172.29.16.0"] {
        TcpStream::connect((own, port)).unwrap();
        assert!(team.exec("web", &format!("nc -w 2 {own} {port} </dev/null")).is_err(), "{own}");
    }
    assert!(fetch("169.254.7.7").is_err());
    slipway.create("other");
    let other = slipway.network_of("other");
    eventually("the other cluster has its way out", || other.within(|| TcpStream::connect((SERVERS, 80))));
    assert!(other.within(|| Ok(system("ip address show uplink"))).unwrap().contains("172.29.16.3/31"));
    assert!(team.exec("web", "ping -c1 -W1 172.29.16.3").is_err());
    slipway.run("delete other");
    team.apply(&secret_webhook(json!({"url": "https://registry.example/"})));
    let create = || team.try_run("create secret generic probe --dry-run=server").err().unwrap_or_default();
    until("the API server gets as far as TLS", create, |error| error.contains("signed by unknown authority"));
    system("iptables-legacy -P FORWARD ACCEPT");
    let through_host =
        || lan.within(|| TcpStream::connect_timeout(&format!("{SERVERS}:80").parse().unwrap(), Duration::from_secs(1)));
    assert!(through_host().is_err(), "the host has become a router");
    system("iptables-legacy -P FORWARD DROP");

    // The first resolver does not answer, the second refuses, and the third is new.
    let _stale = resolver("127.0.0.55", "--cache-size=0");
    let _vpn_s = resolver("127.0.0.54", &format!("--address=/corp.test/{SERVERS}"));
    internet.use_resolvers("nameserver 203.0.113.9\nnameserver 127.0.0.55\nnameserver 127.0.0.54\n");
    eventually("the new resolver is asked", || fetch("wiki.corp.test"));

    system("nft flush ruleset");
    system(
        "nft add table inet own ; add chain inet own forward { type filter hook forward priority 0 ; policy drop ; }",
    );
    eventually("the rules are back", || fetch(SERVERS));
    system("iptables-nft -A FORWARD -j REJECT");
    until(
        "the exceptions come first",
        || system("iptables-nft -S FORWARD"),
        |rules| rules.matches("slip").count() > 2 && rules.ends_with("unreachable"),
    );
    eventually("pods still get out", || fetch(SERVERS));
    system("nft delete table ip filter");
    system(&format!("nft insert rule inet own forward ip daddr {SERVERS} drop"));
    assert!(fetch(SERVERS).is_err(), "an administrator's own rule must win");
    system("nft delete table inet own");

    system(&format!("ip route add 172.28.9.0/24 via {SERVERS}"));
    let waiting = || slipway.json("describe team")["waitingFor"].to_string();
    until("the overlap is named", waiting, |list| list.contains("172.28.0.0/16 overlaps the host's 172.28.9.0/24"));
    let (management, new) = (slipway.management(), cluster("new", json!({})).to_string());
    let defaults = || management.attempt("create --dry-run=server -o json -f -", &[], new.as_bytes()).unwrap();
    until("a new cluster avoids it", defaults, |created| created.contains("100.124.0.0/16"));
    system("ip route del 172.28.9.0/24");

    let node =
        NetNamespace::open(&slipway.state_dir().join("machines").join(&team.names("nodes")[0])).unwrap().unwrap();
    let from_node = || node.within(|| TcpStream::connect((SERVERS, 80)));
    slipway.signal(Signal::KILL);
    from_node().unwrap();
    slipway.up();
    assert_eq!(host.changes(), [""; 0]);
    assert_eq!(from_node().unwrap_err().kind(), std::io::ErrorKind::NetworkUnreachable);
    NetNamespace::remove(&slipway.path("lan")).unwrap();
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn a_docker_that_starts_later_keeps_its_forwarding() {
    let mut slipway = host_or_skip!();
    let _internet = Internet::around(&slipway);
    let host = HostNetwork::now();
    slipway.spawn("up");
    slipway.wait_for_output("ready");
    let connect = |name: &str| {
        slipway.create(name);
        let state =
            || condition(&slipway.json(&format!("describe {name}"))["cluster"], "NetworkReady")["reason"].clone();
        until("it has a way out", state, |reason| reason == "Connected");
    };
    connect("first");
    assert_ne!(host.changes(), [""; 0]);
    slipway.run("delete first");
    assert_eq!(host.changes(), [""; 0]);

    connect("second");
    assert!(system("nft list ruleset").contains("iif \"eth0\" drop"));
    std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
    until("the guard has gone", || system("nft list ruleset"), |rules| !rules.contains("eth0"));
    let network = slipway.network_of("second");
    network.within(|| TcpStream::connect((SERVERS, 80))).unwrap();
    assert_eq!(slipway.signal(Signal::TERM), Some(0));
    assert_eq!(system("cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv4/conf/eth0/forwarding"), "1\n1");
    assert_eq!(system("nft list ruleset"), "");
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn under_firewalld_the_links_are_trusted_for_as_long_as_they_exist() {
    let mut slipway = host_or_skip!();
    let _internet = Internet::around(&slipway);
    // It is "installed", and has a system bus, for this test alone.
    let unpacked = tools::cache().cache_dir.join("firewalld");
    run(tool("mount")
        .args(["-t", "overlay", "usr", "/usr", "-o"])
        .arg(format!("lowerdir={}/usr:/usr", unpacked.display())));
    system("mount -t tmpfs run /run");
    let open = r#"<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>"#;
    let bus = format!(
        r#"<busconfig><listen>unix:path=/run/dbus/system_bus_socket</listen><policy context="default">{open}</policy></busconfig>"#
    );
    std::fs::create_dir("/run/dbus").and_then(|()| std::fs::write("/run/bus.conf", bus)).unwrap();
    let _bus = Daemon(tool("dbus-daemon").arg("--config-file=/run/bus.conf").spawn().unwrap());
    eventually("the bus listens", || std::fs::metadata("/run/dbus/system_bus_socket"));
    let mut firewalld = tool("firewalld");
    firewalld
        .args(["--nofork", "--nopid", "--log-file=/run/firewalld.log", "--system-config"])
        .arg(unpacked.join("etc/firewalld"));
    let _firewalld = Daemon(firewalld.spawn().unwrap());
    eventually("firewalld runs", || outcome(tool("firewall-cmd").arg("--state").output().unwrap()));

    let host = HostNetwork::now();
    slipway.spawn("up");
    slipway.wait_for_output("ready");
    let team = slipway.create("team");
    team.apply(&web("web", "page"));
    for _ in 0..2 {
        assert_eq!(eventually("a pod gets out", || team.exec("web", "wget -qO- www.example")), "the internet");
        assert!(system("firewall-cmd --zone=trusted --list-interfaces").starts_with("slip"));
        system("firewall-cmd --complete-reload");
    }
    slipway.run("down --purge");
    assert_eq!(host.changes(), [""; 0]);
}
