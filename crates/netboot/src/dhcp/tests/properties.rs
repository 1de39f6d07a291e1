use std::collections::HashMap;

use dhcproto::v4::Opcode;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::dhcp::leases::Snapshot;
use crate::dhcp::{proxy, proxying};

#[test]
fn malformed_requests_are_dropped() {
    let mut bench = Bench::new("10.0.0.10", "10.0.0.99");
    let good = Ask::discover(1);
    let changed = |offset: usize, bytes: &[u8]| {
        let mut packet = good.bytes();
        packet[offset..][..bytes.len()].copy_from_slice(bytes);
        packet
    };
    for (what, packet) in [
        ("a reply", changed(0, &[2])),
        ("InfiniBand", changed(1, &[32])),
        ("an overlong hardware address", changed(2, &[255])),
        ("a client at the broadcast address", changed(12, &[255; 4])),
        ("a relay on loopback", changed(24, &[127, 0, 0, 1])),
        ("a multicast MAC", changed(28, &[1])),
        ("a MAC of zeros", changed(28, &[0; 6])),
        ("no magic cookie", changed(236, &[0])),
        ("no message type", changed(240, &[12])),
        ("an option that is cut off", good.ending_in(&[12, 9, b'x'])),
        ("a short address", good.ending_in(&[50, 3, 10, 0, 0, 255])),
        ("a short link selection", good.ending_in(&[82, 3, 5, 1, 10, 255])),
        ("an overlong identifier", good.clone().with(DhcpOption::ClientIdentifier(vec![1; 256])).bytes()),
    ] {
        assert!(bench.receive(&packet).is_none(), "{what}");
    }
    // dhcproto's own decoding of each of these panics in a debug build.
    for unused in [&[81, 0][..], &[94, 1, 0], &[80, 1, 0], &[152, 0]] {
        assert!(bench.receive(&good.ending_in(unused)).is_some(), "{unused:?}");
    }
}

fn packets() -> impl Strategy<Value = Vec<u8>> {
    let valid = (1..9u8, any::<bool>(), any::<bool>()).prop_map(|(kind, is_relayed, has_address)| {
        let ask = Ask::select(1, ip("10.0.0.10")).with(DhcpOption::MessageType(kind.into())).pxe(0);
        ask.through(if is_relayed { RELAY } else { NOWHERE }).at(if has_address { ip("10.0.0.10") } else { NOWHERE })
    });
    let code = prop_oneof![any::<u8>(), prop::sample::select(vec![61, 77, 81, 82, 93, 94, 97, 175])];
    let options = vec((code, vec(0..8u8, 0..8)), 0..4).prop_map(|options| {
        options.into_iter().flat_map(|(code, data)| [vec![code, data.len() as u8], data].concat()).collect::<Vec<_>>()
    });
    let mutated = (valid, options, vec(any::<(Index, u8)>(), 0..6), prop::option::weighted(0.2, any::<Index>()));
    let mutated = mutated.prop_map(|(ask, options, changes, cut)| {
        let mut packet = ask.ending_in(&options);
        for (at, byte) in changes {
            *at.get_mut(&mut packet) = byte;
        }
        packet.truncate(cut.map_or(usize::MAX, |cut| cut.index(packet.len())));
        packet
    });
    prop_oneof![1 => vec(any::<u8>(), 0..400), 4 => mutated]
}

#[derive(Clone, Debug)]
enum Event {
    Discover(u16),
    /// For any address, whether offered or not.
    Request(u16, Ipv4Addr),
    Release(u16, Ipv4Addr),
    Decline(u16, Ipv4Addr),
    Pass(i64),
    BeginSave,
    /// A save that is reported to have failed may have been made all the same.
    EndSave {
        is_made: bool,
        is_reported: bool,
    },
    Restart {
        is_save_made: bool,
    },
}

fn events() -> impl Strategy<Value = Event> {
    let client = || (0..4u16, (10..13u8).prop_map(|last| Ipv4Addr::new(10, 0, 0, last)));
    prop_oneof![
        1 => (0..4u16).prop_map(Event::Discover),
        8 => client().prop_map(|(machine, address)| Event::Request(machine, address)),
        2 => client().prop_map(|(machine, address)| Event::Release(machine, address)),
        1 => client().prop_map(|(machine, address)| Event::Decline(machine, address)),
        2 => prop_oneof![0..40i64, 500..4300i64].prop_map(Event::Pass),
        4 => Just(Event::BeginSave),
        4 => Just(Event::EndSave { is_made: true, is_reported: true }),
        1 => any::<bool>().prop_map(|is_made| Event::EndSave { is_made, is_reported: false }),
        1 => any::<bool>().prop_map(|is_save_made| Event::Restart { is_save_made }),
    ]
}

/// Returns what the server sends.
fn apply(bench: &mut Bench, saving: &mut Option<Snapshot>, event: Event) -> Vec<Reply> {
    let mut receive = |ask: Ask| Vec::from_iter(bench.receive(&ask.bytes()));
    match event {
        Event::Discover(machine) => return receive(Ask::discover(machine)),
        Event::Request(machine, address) => return receive(Ask::reboot(machine, address)),
        Event::Release(machine, address) => return receive(Ask::release(machine, address)),
        Event::Decline(machine, address) => return receive(Ask::decline(machine, address)),
        Event::Pass(seconds) => bench.now += seconds,
        Event::BeginSave => drop(saving.get_or_insert_with(|| bench.server.leases.snapshot())),
        Event::EndSave { is_made, is_reported } => {
            let Some(snapshot) = saving.take() else { return Vec::new() };
            if is_made {
                bench.stored = snapshot.leases;
            }
            if is_reported {
                return bench.server.saved(snapshot.revision, bench.now).into_iter().map(|(_, ack)| ack).collect();
            }
            bench.server.not_saved();
        }
        Event::Restart { is_save_made } => {
            apply(bench, saving, Event::EndSave { is_made: is_save_made, is_reported: false });
            bench.restart();
        }
    }
    Vec::new()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_packet_gets_silence_or_a_sound_reply(packet in packets()) {
        let mut bench = Bench::new("10.0.0.10", "10.0.0.99");
        let replies = [
            bench.receive(&packet).or_else(|| bench.save().pop()),
            proxy::offer(&bench.config, &link(), &packet),
            proxy::acknowledge(&bench.config, &link(), &packet, "10.0.0.10:68".parse().unwrap()),
        ];
        for reply in replies.iter().flatten() {
            let message = reply.message();
            prop_assert_eq!((message.opcode(), message.chaddr()), (Opcode::BootReply, &packet[28..34]));
            let is_in_a_pool = bench.config.subnets.iter().any(|subnet| subnet.may_lease(reply.address()));
            prop_assert!(is_in_a_pool || reply.address() == NOWHERE);
            prop_assert!((300..=1472).contains(&reply.packet.len()));
        }
        prop_assert!(proxying::payload(&packet).is_none_or(|payload| payload.len() < packet.len()));
    }

    #[test]
    fn no_address_is_given_twice(events in vec(events(), 0..80)) {
        let (mut bench, mut saving) = (Bench::new("10.0.0.10", "10.0.0.12"), None);
        // What the clients believe.
        let mut in_use: HashMap<Ipv4Addr, (Vec<u8>, i64)> = HashMap::new();
        for event in events {
            if let Event::Release(machine, address) | Event::Decline(machine, address) = event {
                in_use.retain(|used, (user, _)| (*used, &user[..]) != (address, &mac(machine)));
            }
            let replies = apply(&mut bench, &mut saving, event);
            in_use.retain(|_, (_, until)| *until > bench.now);
            for reply in replies {
                let client = reply.message().chaddr().to_vec();
                prop_assert!(in_use.get(&reply.address()).is_none_or(|(user, _)| *user == client));
                if reply.kind() == MessageType::Ack {
                    in_use.insert(reply.address(), (client, bench.now + 3600));
                }
            }
        }
    }
}
