use std::net::UdpSocket;

use dhcproto::Encodable;
use dhcproto::v4::MessageType;
use rustix::thread::{CapabilitySet, CapabilitySets};
use slipway_netboot::{Config, Mode};

use crate::bed::{Bed, HOST, Machine, PATIENCE, SILENCE, ip};
use crate::client::{Client, message};

/// Whether ports 67, 4011 and 69 answer.
async fn answers(machine: &Machine, expected: [bool; 3]) {
    let client = Client::on(machine, 68);
    let packets = [
        (message(MessageType::Discover, 1).to_vec().unwrap(), ([255; 4].into(), 67)),
        (message(MessageType::Request, 1).to_vec().unwrap(), (HOST, 4011)),
        (b"\0\x01missing\0octet\0".into(), (HOST, 69)),
    ];
    for ((packet, to), expected) in packets.into_iter().zip(expected) {
        client.send(&packet, to);
        assert_eq!(client.receive(if expected { PATIENCE } else { SILENCE }).await.is_some(), expected, "{to:?}");
    }
}

#[tokio::test]
async fn each_mode_answers_on_its_ports_and_only_on_configured_interfaces() {
    for (mode, ports) in
        [(Mode::Server, [true, false, true]), (Mode::Proxy, [true; 3]), (Mode::Off, [false, false, true])]
    {
        let Some(bed) = Bed::new() else { return };
        bed.near.ip("address add 10.1.0.2/24 dev nic");
        bed.outsider.ip("address add 10.3.0.2/24 dev nic");
        bed.outsider.ip("route add 10.1.0.0/24 via 10.3.0.1");
        bed.serve(mode, async |_| {
            answers(&bed.near, ports).await;
            // A broadcast answer to the outsider could also leave through the configured interface.
            let neighbour = Client::on(&bed.near, 68);
            answers(&bed.outsider, [false; 3]).await;
            assert_eq!(neighbour.receive(SILENCE).await, None);
        })
        .await;
    }
}

#[tokio::test]
async fn a_failure_to_bind_names_the_place_and_the_cause() {
    let Some(bed) = Bed::new() else { return };
    let failure = async |mode, interface: &str| {
        let config = Config { interfaces: vec![interface.into()], ..bed.config(mode) };
        format!("{:#}", bed.bind(config).await.err().unwrap())
    };
    assert_eq!(failure(Mode::Off, "eth7").await, "there is no interface eth7");
    ip("address flush dev eth1");
    assert_eq!(failure(Mode::Off, "eth1").await, "interface eth1 has no IPv4 address");

    let _taken = [67, 69, 4011].map(|port| UdpSocket::bind(("0.0.0.0", port)).unwrap());
    for (mode, port) in [(Mode::Server, 67), (Mode::Proxy, 4011), (Mode::Off, 69)] {
        let expected = format!("cannot listen on UDP port {port} of interface eth0: the port is in use");
        assert_eq!(failure(mode, "eth0").await, expected);
    }

    let all = rustix::thread::capabilities(None).unwrap();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..all }).unwrap();
    let failures = [failure(Mode::Server, "eth0").await, failure(Mode::Proxy, "eth0").await];
    rustix::thread::set_capabilities(None, all).unwrap();
    for failure in failures {
        assert!(failure.starts_with("cannot listen on UDP port 67 of interface eth0: no permission"), "{failure}");
    }
}
