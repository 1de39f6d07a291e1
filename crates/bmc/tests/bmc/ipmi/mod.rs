//! IPMI, against a BMC of our own.

mod board;
mod server;

use std::time::Duration;

use slipway_bmc::{Bmc, Boot, Error, Settings};
use slipway_rack::{PASSWORD, USERNAME};
use tokio::process::Command;
use tokio::time::Instant;

use self::server::{Server, State};
use crate::{DISK, NETWORK, OTHER_UUID, UUID, assert_fails, in_small_steps, skip};

const NETWORK_FLAGS: [u8; 2] = [0xa0, 0x04];
const DISK_FLAGS: [u8; 2] = [0xc0, 0x08];

/// For a test with a paused clock and one server.
async fn serve(arrange: impl FnOnce(&mut State)) -> Server {
    tokio::spawn(in_small_steps(std::future::pending::<()>()));
    Server::start(arrange).await
}

async fn start(server: &Server, boot: Boot) -> Result<(), Error> {
    let mut bmc = Bmc::connect(&server.settings).await?;
    let outcome = bmc.switch_off().await.and(bmc.start(boot).await);
    bmc.close().await;
    outcome
}

#[tokio::test]
async fn ipmitool_agrees_with_the_test_server_and_on_the_boot_flags() {
    if Command::new("ipmitool").arg("-V").output().await.is_err() {
        return skip("ipmitool is missing").unwrap_or_default();
    }
    let server = Server::start(|_| {}).await;
    let ipmitool = async |suite: u8, password: &str, words: &str| {
        let line = format!("-I lanplus -C {suite} -H 127.0.0.1 -p {} -U {USERNAME} -P {password} {words}", server.port);
        Command::new("ipmitool").args(line.split(' ')).output().await.unwrap().status.success()
    };
    for (suite, boot) in [(17, "pxe options=efiboot"), (3, "disk options=persistent")] {
        for words in ["power off", &format!("chassis bootdev {boot}"), "power on"] {
            assert!(ipmitool(suite, PASSWORD, words).await, "suite {suite}: {words}");
        }
    }
    assert!(!ipmitool(17, "wrong", "power off").await);
    assert_eq!(server.state().proposals, [17, 17, 17, 3, 3, 3, 17]);
    assert_eq!(server.state().board.boots, [NETWORK_FLAGS, DISK_FLAGS]);
}

#[tokio::test(start_paused = true)]
async fn suite_17_is_used_and_every_session_is_closed() {
    let server = serve(|_| {}).await;
    for boot in [DISK, NETWORK, Boot { mode: None, ..DISK }] {
        start(&server, boot).await.unwrap();
        assert!(server.state().session.is_none());
    }
    let state = server.state();
    assert_eq!(state.proposals, [17; 3]);
    // Without a mode, the EFI bit of the boot before stays.
    assert_eq!(state.board.boots, [DISK_FLAGS, NETWORK_FLAGS, [0xe0, 0x08]]);
    assert!(state.board.keeps_flags_past_a_minute);
}

#[tokio::test(start_paused = true)]
async fn suite_3_follows_a_refusal_of_17_at_once() {
    let (server, begun) = (serve(|state| state.lacks_suite_17 = true).await, Instant::now());
    start(&server, NETWORK).await.unwrap();
    assert!(begun.elapsed() < Duration::from_millis(500));
    assert_eq!(server.state().proposals, [17, 3]);

    let only_3 = Settings { address: format!("{}?cipher=3", server.settings.address), ..server.settings.clone() };
    Bmc::connect(&only_3).await.unwrap();
    assert_eq!(server.state().proposals, [17, 3, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_wrong_password_is_tried_once_and_with_no_weaker_suite() {
    let server = serve(|_| {}).await;
    let connect = async |password| Bmc::connect(&Settings { password, ..server.settings.clone() }).await;
    assert_fails(connect("wrong".into()).await, "Unauthorized", "password");
    assert_fails(connect("x".repeat(21)).await, "BadSettings", "20 bytes");
    tokio::time::sleep(Duration::from_millis(100)).await;
    let state = server.state();
    assert!(state.proposals == [17] && state.challenges == 1 && state.session.is_none());
}

#[tokio::test(start_paused = true)]
async fn the_guid_is_read_in_each_byte_order() {
    let in_order: [u8; 16] = std::array::from_fn(|index| index as u8 + 1);
    let as_in_smbios = [4, 3, 2, 1, 6, 5, 8, 7, 9, 10, 11, 12, 13, 14, 15, 16];
    let server = serve(|_| {}).await;
    let connect = async |uuid: &str| Bmc::connect(&Settings { uuid: uuid.into(), ..server.settings.clone() }).await;
    for guid in [in_order, as_in_smbios, in_order.map(|byte| 17 - byte)] {
        server.state().board.guid = Some(guid);
        for meant in [UUID, ""] {
            assert!(connect(meant).await.unwrap().uuids().contains(&UUID.to_owned()));
        }
        assert_fails(connect(OTHER_UUID).await, "WrongMachine", OTHER_UUID);
        assert!(server.state().session.is_none());
    }
    for guid in [None, Some([0; 16]), Some([0xff; 16])] {
        server.state().board.guid = guid;
        assert!(connect(UUID).await.unwrap().uuids().is_empty());
    }
    assert_fails(connect("machine-1").await, "BadSettings", "UUID");
}

#[tokio::test(start_paused = true)]
async fn a_machine_starts_in_spite_of_each_quirk() {
    type Case = (&'static str, fn(&mut State), Boot, [u8; 2]);
    let cases: [Case; 5] = [
        ("an operator", |state| state.is_for_operators = true, NETWORK, NETWORK_FLAGS),
        ("busy", |state| state.board.busy_replies = 5, NETWORK, NETWORK_FLAGS),
        ("forgets a power-on", |state| state.board.ignored_switches = 1, NETWORK, NETWORK_FLAGS),
        ("drops one-time flags", |state| state.board.drops_one_time_flags = true, NETWORK, [0xe0, 0x04]),
        ("minimal", |state| state.board.is_minimal = true, DISK, [0x80, 0x08]),
    ];
    for (name, arrange, boot, flags) in cases {
        let server = Server::start(arrange).await;
        assert_eq!(in_small_steps(start(&server, boot)).await, Ok(()), "{name}");
        assert_eq!(server.state().board.boots, [flags], "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn completion_codes_become_errors() {
    let server = serve(|_| {}).await;
    for (code, reason) in [(0xd5, "Refused"), (0xd4, "Unauthorized"), (0xc0, "Unreachable")] {
        server.state().board.refuses_switches_with = Some(code);
        assert_fails(start(&server, NETWORK).await, reason, &format!("{code:#x}"));
    }
    server.state().board.busy_replies = u32::MAX;
    assert_fails(Bmc::connect(&server.settings).await, "Unreachable", "busy");
}

#[tokio::test(start_paused = true)]
async fn any_reply_may_be_lost_and_come_late() {
    for lost in 0..15 {
        let mut late = None;
        let wire = move |number, reply| {
            if number == lost {
                late = Some(reply);
                return vec![];
            }
            late.take().into_iter().chain([reply]).collect()
        };
        let server = Server::start(|state| state.wire = Some(Box::new(wire))).await;
        assert_eq!(in_small_steps(start(&server, NETWORK)).await, Ok(()), "reply {lost}");
        assert_eq!(server.state().board.boots, [NETWORK_FLAGS], "reply {lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn damaged_and_old_datagrams_are_dropped_even_when_request_numbers_come_round() {
    let mut history: Vec<Vec<u8>> = Vec::new();
    let wire = move |number: usize, reply: Vec<u8>| {
        let mut datagrams = vec![vec![], reply[..reply.len() - 1].to_vec(), vec![6; 1400]];
        datagrams.extend([1, 64].into_iter().filter_map(|age| Some(history[number.checked_sub(age)?].clone())));
        history.push(reply.clone());
        datagrams.into_iter().chain([reply]).collect()
    };
    let server = serve(|state| state.wire = Some(Box::new(wire))).await;
    let mut bmc = Bmc::connect(&server.settings).await.unwrap();
    for is_on in [[false; 64], [true; 64]].concat() {
        server.state().board.is_on = is_on;
        assert_eq!(bmc.is_on().await, Ok(is_on));
    }
    assert_eq!(server.state().proposals, [17]);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_session_is_opened_again_and_a_dead_bmc_is_given_up_in_ten_seconds() {
    let server = serve(|state| state.board.is_on = true).await;
    let mut bmc = Bmc::connect(&server.settings).await.unwrap();
    server.state().session = None;
    assert_eq!(bmc.is_on().await, Ok(true));

    server.state().wire = Some(Box::new(|_, _| vec![]));
    let begun = Instant::now();
    assert_fails(bmc.switch_off().await, "Unreachable", "no answer");
    assert_eq!(begun.elapsed().as_secs(), 10);
    assert_fails(Bmc::connect(&server.settings).await, "Unreachable", "no answer");
    bmc.close().await;
    assert_eq!(begun.elapsed().as_secs(), 20);
}
