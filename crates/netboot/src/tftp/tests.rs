use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;

/// Fields are given with spaces between them.
fn request(fields: &str) -> Vec<u8> {
    format!("\0\x01{}\0", fields.replace(' ', "\0")).into()
}

fn read(packet: &[u8]) -> Read<'_> {
    let Some(Packet::Read(read)) = Packet::parse(packet) else { panic!("{packet:?} is no read request") };
    read
}

fn start(options: &str, contents: &[u8]) -> Transfer {
    Transfer::new(&read(&request(&format!("snponly.efi octet {options}"))), contents.into())
}

fn ack(block: usize) -> Vec<u8> {
    [[0, 4], (block as u16).to_be_bytes()].concat()
}

/// Downloads as a client of RFC 7440 would, over a link that loses the packets that `is_lost` picks.
fn download(contents: &[u8], block: usize, window: usize, mut is_lost: impl FnMut() -> bool) -> Vec<u8> {
    let mut transfer = start(&format!("blksize {block} windowsize {window}"), contents);
    assert_eq!(transfer.receive(&ack(0)), Step::Send);
    let (mut received, mut blocks) = (Vec::new(), 0);
    for _ in 0..100_000 {
        for packet in transfer.in_flight() {
            if !is_lost() && packet[..4] == [[0, 3], ((blocks + 1) as u16).to_be_bytes()].concat() {
                received.extend_from_slice(&packet[4..]);
                blocks += 1;
            }
        }
        if !is_lost() && transfer.receive(&ack(blocks)) == Step::Done {
            assert_eq!(blocks, contents.len() / block + 1);
            return received;
        }
    }
    panic!("the transfer does not end");
}

#[test]
fn only_the_two_names_are_served() {
    let name = |fields| files::name(&read(&request(fields)));
    assert_eq!(name("undionly.kpxe octet"), Ok("undionly.kpxe"));
    assert_eq!(name("/snponly.efi OCTET"), Ok("snponly.efi"));
    assert_eq!(name("snponly.efi netascii"), Err(Refusal::NotBinary));
    for other in ["../snponly.efi octet", "//snponly.efi octet", "vmlinuz octet", " octet"] {
        assert_eq!(name(other), Err(Refusal::NotFound), "{other}");
    }
}

#[test]
fn options_are_taken_lowered_or_left_out() {
    for (asked, answer) in [
        ("tsize 0 BlkSize 1024 timeout 3 windowsize 4", "\0\x06blksize 1024 tsize 5 timeout 3 windowsize 4 "),
        ("blksize 65464 windowsize 65535 timeout 255", "\0\x06blksize 1468 windowsize 16 "),
        ("blksize 7 windowsize 0 timeout 0 tsize x multicast 1 blksize", "\0\x03\0\x01hello"),
    ] {
        assert_eq!(start(asked, b"hello").in_flight(), [answer.replace(' ', "\0").into_bytes()], "{asked}");
    }
}

#[test]
fn firmware_may_abort_once_it_knows_the_size() {
    assert_eq!(start("tsize 0", b"hello").receive(b"\0\x05\0\x08User aborted the transfer\0"), Step::Aborted);
}

#[test]
fn a_repeated_or_early_ack_sends_nothing() {
    let mut transfer = start("tsize 0", &[0; 1024]);
    let steps = [1, 0, 0, 2, 1, 1, 0, 2, 3].map(|block| transfer.receive(&ack(block)));
    use Step::{Done, Send, Wait};
    assert_eq!(steps, [Wait, Send, Wait, Wait, Send, Wait, Wait, Send, Done]);
}

#[test]
fn block_numbers_wrap() {
    let contents: Vec<u8> = (0..66_000u64).flat_map(u64::to_be_bytes).collect();
    assert!(download(&contents, 8, 7, || false) == contents);
}

#[test]
fn transfers_are_capped_in_all_and_for_each_client() {
    let client = |number: u32| SocketAddrV4::new(Ipv4Addr::from_bits(number), 2000);
    let greedy = [client(1); MAX_TRANSFERS_PER_CLIENT];
    assert!(has_room(&greedy[1..], client(1).ip()) && has_room(&greedy, client(2).ip()));
    assert!(!has_room(&greedy, client(1).ip()));
    let many: Vec<_> = (1..).take(MAX_TRANSFERS).map(client).collect();
    assert!(has_room(&many[1..], client(0).ip()) && !has_room(&many, client(0).ip()));
}

fn packets() -> impl Strategy<Value = Vec<u8>> {
    let valid = prop_oneof![Just(request("snponly.efi octet blksize 16 windowsize 4")), (0..6usize).prop_map(ack)];
    let mutated = (valid, vec(any::<(Index, u8)>(), 0..3)).prop_map(|(mut packet, changes)| {
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut packet) = byte);
        packet
    });
    prop_oneof![vec(any::<u8>(), 0..40), vec(0..6u8, 0..8), mutated]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_file_arrives_whole_despite_losses(
        contents in vec(any::<u8>(), 0..300),
        block in 8..20usize,
        window in 1..6usize,
        losses in vec(any::<bool>(), 0..100),
    ) {
        let mut losses = losses.into_iter();
        prop_assert_eq!(download(&contents, block, window, || losses.next().unwrap_or(false)), contents);
    }

    #[test]
    fn malformed_packets_change_nothing(packets in vec(packets(), 0..40)) {
        let mut transfer = start("", &[7; 2000]);
        for packet in packets {
            let before = transfer.in_flight();
            let step = transfer.receive(&packet);
            match Packet::parse(&packet) {
                Some(Packet::Read(request)) => transfer = Transfer::new(&request, [7; 2000].into()),
                None => prop_assert_eq!((step, transfer.in_flight()), (Step::Wait, before)),
                Some(_) => {}
            }
            prop_assert!(transfer.in_flight().iter().all(|packet| packet.len() <= 1472));
        }
    }
}
