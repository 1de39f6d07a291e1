use MessageType::{Ack, Nak};

use super::*;
use crate::MAX_LEASES;
use crate::dhcp::leases::{DECLINE_SECONDS, OFFER_SECONDS};

const DAY: i64 = 86_400;

fn single() -> Bench {
    Bench::new("10.0.0.10", "10.0.0.10")
}

fn roomy() -> Bench {
    Bench::new("10.0.0.10", "10.0.0.99")
}

#[test]
fn an_ack_waits_for_the_save_that_has_its_lease() {
    let mut bench = roomy();
    let first = Ask::select(1, ip("10.0.0.11")).bytes();
    assert!(bench.receive(&first).is_none());
    let under_way = bench.server.leases.snapshot();
    assert!(bench.receive(&first).is_none());
    assert!(bench.receive(&Ask::select(2, ip("10.0.0.12")).bytes()).is_none());
    let sent = bench.server.saved(under_way.revision, bench.now);
    assert_eq!(sent.iter().map(|(_, ack)| ack.address()).collect::<Vec<_>>(), [ip("10.0.0.11")]);
    assert_eq!(bench.save().iter().map(Reply::address).collect::<Vec<_>>(), [ip("10.0.0.12")]);
}

#[test]
fn the_stages_of_a_boot_share_an_address_and_a_save() {
    let mut bench = roomy();
    let address = bench.lease(1).unwrap();
    for stage in 0..2 {
        bench.now += 120;
        let identifier = DhcpOption::ClientIdentifier(vec![1, stage]);
        assert_eq!(bench.ask(Ask::discover(1).with(identifier.clone())).unwrap().address(), address);
        let ack = bench.ask(Ask::select(1, address).with(identifier.clone())).unwrap();
        assert_eq!(ack.option(OptionCode::AddressLeaseTime), Some(DhcpOption::AddressLeaseTime(3600)));
        assert_eq!(ack.option(OptionCode::ClientIdentifier), Some(identifier));
    }
    assert_eq!(bench.saves, 1);
    bench.now += 1800;
    let ack = bench.ask(Ask::renew(1, address)).unwrap();
    assert_eq!((ack.kind(), ack.to.to_string(), bench.saves), (Ack, format!("{address}:68"), 2));
}

#[test]
fn special_addresses_are_never_given() {
    let mut bench = Bench::new("10.0.0.0", "10.0.0.5");
    bench.reserved.push(ip("10.0.0.4"));
    for special in ["10.0.0.0", "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"] {
        assert_eq!(bench.verdict(Ask::select(1, ip(special))), Some(Nak), "{special}");
    }
    assert_eq!([bench.lease(1), bench.lease(2)], [Some(ip("10.0.0.5")), None]);
    let offers = (0..4).filter_map(|machine| bench.ask(Ask::discover(machine).through(RELAY)));
    assert_eq!(offers.map(|offer| offer.address()).collect::<Vec<_>>(), [ip("10.1.0.252"), ip("10.1.0.253")]);
}

#[test]
fn a_lease_that_becomes_reserved_moves() {
    let mut bench = roomy();
    let address = bench.lease(1).unwrap();
    bench.reserved.push(address);
    assert_eq!(bench.verdict(Ask::renew(1, address)), Some(Nak));
    assert_ne!(bench.lease(1).unwrap(), address);
}

#[test]
fn an_offer_is_held_until_it_lapses_or_another_server_is_chosen() {
    let mut bench = single();
    let address = bench.offer(1).unwrap();
    assert_eq!([bench.offer(2), bench.offer(1)], [None, Some(address)]);
    bench.now += OFFER_SECONDS;
    assert_eq!(bench.offer(2), Some(address));
    assert_eq!(bench.verdict(Ask::select(1, address)), Some(Nak));
    assert_eq!(bench.verdict(Ask::reboot(2, address).with(DhcpOption::ServerIdentifier(ip("10.0.0.9")))), None);
    assert_eq!((bench.offer(3), bench.saves), (Some(address), 0));
}

#[test]
fn an_expired_address_waits_for_its_machine_while_there_are_others() {
    let mut bench = Bench::new("10.0.0.10", "10.0.0.12");
    let first = bench.lease(1);
    bench.now += 1;
    // These all begin their search at one address.
    let second = bench.lease(4);
    bench.now += DAY;
    bench.restart();
    assert!(![first, second].contains(&bench.lease(7)));
    assert_eq!([bench.lease(10), bench.lease(4)], [first, second]);
}

#[test]
fn a_remembered_address_is_confirmed_refused_or_left_to_another_server() {
    let mut bench = roomy();
    let address = bench.lease(1).unwrap();
    for (machine, address, verdict) in [
        (1, address, Some(Ack)),
        (2, address, Some(Nak)),
        (1, ip("10.0.0.50"), Some(Nak)),
        (1, ip("10.0.9.9"), Some(Nak)),
        (2, ip("10.1.0.252"), Some(Nak)),
        (2, ip("10.0.9.9"), None),
        (2, ip("10.0.0.50"), Some(Ack)),
    ] {
        assert_eq!(bench.verdict(Ask::reboot(machine, address)), verdict, "{machine} at {address}");
    }
    assert_eq!(bench.ask(Ask::renew(3, address)).unwrap().to.to_string(), "255.255.255.255:68");
}

#[test]
fn only_the_holder_can_release_or_decline() {
    let mut bench = single();
    let address = bench.lease(1).unwrap();
    bench.ask(Ask::release(2, address));
    bench.ask(Ask::decline(2, address));
    assert_eq!(bench.server.leases.holder(address, bench.now), Some(mac(1)));
    bench.ask(Ask::release(1, address));
    assert_eq!(bench.lease(2), Some(address));
    bench.ask(Ask::decline(2, address));
    assert_eq!([bench.offer(1), bench.offer(2)], [None, None]);
    bench.now += DECLINE_SECONDS;
    assert_eq!(bench.lease(1), Some(address));
}

#[test]
fn inform_gets_settings_and_no_lease() {
    let mut bench = roomy();
    let ack = bench.ask(Ask::new(MessageType::Inform, 1).at(ip("10.0.9.9"))).unwrap();
    assert_eq!((ack.kind(), ack.address(), ack.to.to_string()), (Ack, NOWHERE, "10.0.9.9:68".into()));
    assert_eq!(ack.option(OptionCode::Router), Some(DhcpOption::Router(vec![ip("10.0.0.1")])));
    assert_eq!((ack.option(OptionCode::AddressLeaseTime), bench.saves), (None, 0));
    assert_eq!(bench.verdict(Ask::new(MessageType::Inform, 1).at(ip("10.9.9.9"))), None);
}

#[test]
fn a_relay_chooses_the_subnet_and_gets_its_information_back() {
    let mut bench = roomy();
    let unknown = ip("10.9.0.1");
    assert_eq!(bench.verdict(Ask::discover(1).through(unknown)), None);
    // Out of order, with a link selection between two sub-options that mean nothing here.
    let information = [82, 13, 200, 1, 7, 5, 4, 10, 1, 0, 0, 1, 2, b'g', b'e', 255];
    let offer = bench.receive(&Ask::discover(1).through(unknown).ending_in(&information)).unwrap();
    assert_eq!((offer.address(), offer.to.to_string()), (ip("10.1.0.253"), "10.9.0.1:67".into()));
    assert!(offer.packet.windows(information.len()).any(|bytes| bytes == information));

    assert_eq!(bench.verdict(Ask::select(1, offer.address()).through(RELAY)), Some(Ack));
    assert_eq!(bench.ask(Ask::renew(1, offer.address())).unwrap().to.to_string(), "10.1.0.253:68");
    let nak = bench.ask(Ask::select(2, offer.address()).through(RELAY)).unwrap();
    assert_eq!((nak.kind(), *nak.to.ip(), nak.message().flags().broadcast()), (Nak, RELAY, true));
    // VLANs on one card share its MAC.
    bench.lease(1).unwrap();
    assert_eq!(bench.stored.len(), 2);
}

#[test]
fn leases_are_capped_to_fit_in_a_config_map() {
    let mut bench = Bench::new("10.0.100.0", "10.0.199.255");
    let lease = |machine: u16| {
        let address = Ipv4Addr::from_bits(ip("10.0.100.0").to_bits() + u32::from(machine));
        Lease { mac: mac(machine), address, expires: bench.now + 60 }
    };
    bench.stored = (0..MAX_LEASES as u16).map(lease).collect();
    bench.restart();
    assert_eq!(bench.offer(9000), None);
    assert_eq!(bench.verdict(Ask::select(9000, ip("10.0.199.1"))), Some(Nak));
    assert!(bench.lease(7).is_some());
    bench.now += 60;
    assert!(bench.lease(9000).is_some());
    assert_eq!(bench.stored.len(), MAX_LEASES);
    let longest = Lease { address: Ipv4Addr::BROADCAST, ..bench.stored[0].clone() };
    assert!(serde_json::to_vec(&vec![longest; MAX_LEASES]).unwrap().len() <= 320 << 10);
}

#[test]
fn a_lease_is_saved_as_text() {
    let text = r#"{"mac":"02:00:00:00:00:ab","address":"10.0.0.2","expires":5}"#;
    let lease = Lease { mac: mac(0xab), address: OWN, expires: 5 };
    assert_eq!(serde_json::to_string(&lease).unwrap(), text);
    assert_eq!(serde_json::from_str::<Lease>(text).unwrap(), lease);
    for bad in ["+b", "b", "ab:00", "xy"] {
        let error = serde_json::from_str::<Lease>(&text.replace(":ab", &format!(":{bad}"))).unwrap_err();
        assert!(error.to_string().contains("is not a MAC address"), "{error}");
    }
}
