use std::net::Ipv4Addr;

use dhcproto::Encodable;
use dhcproto::v4::MessageType;
use slipway_netboot::{Mode, Peer};

use crate::bed::{Bed, HOST, Machine, dnsmasq};
use crate::client::{Client, message};

/// Firmware gets the file from us and `address` from dnsmasq, and other clients only hear from dnsmasq.
async fn boots_with_address(machine: &Machine, address: Ipv4Addr) {
    let lease = machine.udhcpc("").await;
    assert_eq!((&lease["ip"], lease.get("boot_file")), (&address.to_string(), None));

    let client = Client::on(machine, 68);
    client.broadcast(&message(MessageType::Discover, 1));
    let mut offers = [client.message().await, client.message().await];
    offers.sort_by_key(|offer| offer.yiaddr());
    let offered = offers.each_ref().map(|offer| (offer.yiaddr(), offer.fname()));
    assert_eq!(offered, [(Ipv4Addr::UNSPECIFIED, Some(&b"snponly.efi\0"[..])), (address, None)]);

    machine.ip(&format!("address add {address}/24 dev nic"));
    let [_, subnet, ..] = address.octets();
    machine.ip(&format!("route add 10.1.0.1 via 10.{subnet}.0.1"));
    let request = message(MessageType::Request, 1).set_ciaddr(address).to_vec().unwrap();
    client.send(&request, (HOST, 4011));
    let ack = client.message().await;
    assert_eq!((ack.yiaddr(), ack.siaddr(), ack.fname()), (Ipv4Addr::UNSPECIFIED, HOST, offers[0].fname()));
    client.send(&request, (HOST, 67));
    assert_eq!(client.message().await.yiaddr(), address, "dnsmasq should get the renewal");
}

#[tokio::test]
async fn beside_a_dnsmasq_that_already_has_the_port_to_itself() {
    let Some(bed) = Bed::new() else { return };
    let _other = dnsmasq("--interface=eth0 --dhcp-range=10.1.0.9,10.1.0.9").await;
    bed.serve(Mode::Proxy, async |_| boots_with_address(&bed.near, [10, 1, 0, 9].into()).await).await;
    assert!(bed.records.saves.lock().is_empty());
}

#[tokio::test]
async fn through_a_relay_and_beside_a_dnsmasq_that_starts_later() {
    let Some(bed) = Bed::new() else { return };
    let (far, _relay) = bed.behind_relay().await;
    bed.serve(Mode::Proxy, async |netboot| {
        let _other = dnsmasq("--interface=eth0 --bind-interfaces --dhcp-range=10.2.0.9,10.2.0.9,255.255.255.0").await;
        boots_with_address(&far, [10, 2, 0, 9].into()).await;
        let peers = [[10, 2, 0, 9], [10, 9, 0, 9]].map(|address| netboot.peer(address.into()));
        assert_eq!(peers, [Peer::Relayed, Peer::Stranger]);
    })
    .await;
}
