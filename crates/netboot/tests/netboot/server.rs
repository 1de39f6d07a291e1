use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::atomic::Ordering;

use dhcproto::Encodable;
use dhcproto::v4::MessageType;
use slipway_netboot::{Mode, Peer};

use crate::bed::{Bed, HOST, MAC, SILENCE, ip};
use crate::client::{Client, message, request};

#[tokio::test]
async fn udhcpc_keeps_its_address_from_stage_to_stage_and_across_a_restart() {
    let Some(bed) = Bed::new() else { return };
    let lease = bed.serve(Mode::Server, async |_| bed.near.udhcpc("-r 10.1.0.77 -V PXEClient -x 93:0007").await).await;
    let got = ["ip", "subnet", "router", "dns", "lease", "siaddr", "boot_file"].map(|name| &lease[name]);
    assert_eq!(got, ["10.1.0.77", "255.255.255.0", "10.1.0.1", "10.1.0.1", "3600", "10.1.0.1", "snponly.efi"]);

    let as_ipxe = "-C -V PXEClient -x 93:0007 -x 77:69505845 -x 175:130101240101";
    let later = async |_: &_| (bed.near.udhcpc(as_ipxe).await, bed.near.udhcpc("").await);
    let (ipxe, agent) = bed.serve(Mode::Server, later).await;
    assert_eq!([&ipxe["ip"], &ipxe["boot_file"]], ["10.1.0.77", "http://10.1.0.1:8080/ipxe/boot"]);
    assert_eq!((&*agent["ip"], agent.get("boot_file")), ("10.1.0.77", None));
    assert_eq!(bed.records.saves.lock().len(), 1);
}

#[tokio::test]
async fn a_machine_behind_a_relay_gets_a_lease_renews_it_and_is_known_by_it() {
    let Some(bed) = Bed::new() else { return };
    let (far, _relay) = bed.behind_relay().await;
    bed.serve(Mode::Server, async |netboot| {
        let lease = far.udhcpc("").await;
        assert_eq!([&lease["ip"], &lease["router"], &lease["serverid"]], ["10.2.0.21", "10.2.0.1", "10.1.0.1"]);
        let address = Ipv4Addr::new(10, 2, 0, 21);
        assert_eq!([address, [10, 2, 0, 22].into()].map(|at| netboot.peer(at)), [Peer::Known(MAC), Peer::Stranger]);

        far.ip("address add 10.2.0.21/24 dev nic");
        far.ip("route add 10.1.0.0/24 via 10.2.0.1");
        let client = Client::on(&far, 68);
        client.send(&message(MessageType::Request, 1).set_ciaddr(address).to_vec().unwrap(), (HOST, 67));
        assert_eq!(client.message().await.yiaddr(), address);
    })
    .await;
}

#[tokio::test]
async fn each_interface_gives_from_its_own_subnet() {
    let Some(bed) = Bed::new() else { return };
    ip("address flush dev eth1");
    ip("address add 10.9.0.1/24 dev eth1");
    ip("address add 10.3.0.21/24 dev eth1");
    let mut config = bed.config(Mode::Server);
    config.interfaces.push("eth1".into());
    let netboot = bed.bind(config).await.unwrap();
    let addresses: Vec<_> = netboot.addresses().iter().map(|(name, network)| format!("{name} {network}")).collect();
    assert_eq!(addresses, ["eth0 10.1.0.1/24", "eth1 10.3.0.21/24"]);
    let (first, second) = tokio::select! {
        () = netboot.run() => panic!("it stopped serving"),
        leases = futures::future::join(bed.near.udhcpc("-r 10.1.0.20"), bed.outsider.udhcpc("")) => leases,
    };
    // The addresses before these are a reserved one and the host's own.
    assert_eq!([&first["ip"], &second["ip"], &second["serverid"]], ["10.1.0.21", "10.3.0.22", "10.3.0.21"]);
}

#[tokio::test]
async fn a_rack_that_starts_at_once_shares_a_few_saves() {
    let Some(bed) = Bed::new() else { return };
    let client = Client::on(&bed.near, 68);
    bed.serve(Mode::Server, async |_| {
        let mut addresses = HashSet::new();
        (1..=200).for_each(|machine| client.broadcast(&message(MessageType::Discover, machine)));
        while addresses.len() < 200 {
            let answer = client.message().await;
            match answer.opts().msg_type().unwrap() {
                MessageType::Offer => client.broadcast(&request(answer.chaddr()[5], answer.yiaddr())),
                kind => assert!(kind == MessageType::Ack && addresses.insert(answer.yiaddr()), "{answer}"),
            }
        }
    })
    .await;
    let sizes: Vec<_> = bed.records.saves.lock().iter().map(Vec::len).collect();
    assert!(sizes.len() <= 10 && sizes.last() == Some(&200), "{sizes:?}");
}

#[tokio::test]
async fn nothing_is_acknowledged_while_leases_cannot_be_saved() {
    let Some(bed) = Bed::new() else { return };
    let (client, address) = (Client::on(&bed.near, 68), Ipv4Addr::new(10, 1, 0, 50));
    bed.records.is_down.store(true, Ordering::Relaxed);
    bed.serve(Mode::Server, async |_| {
        client.broadcast(&request(1, address));
        assert_eq!(client.receive(SILENCE).await, None);
        bed.records.is_down.store(false, Ordering::Relaxed);
        client.broadcast(&request(1, address));
        assert_eq!(client.message().await.yiaddr(), address);
        assert_eq!(bed.records.saves.lock()[0][0].address, address);
    })
    .await;
}
