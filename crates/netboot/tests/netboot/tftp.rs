use std::fs;

use slipway_netboot::{Mode, Peer};

use crate::bed::{Bed, HOST, MAC, PATIENCE, SILENCE, ip};
use crate::client::Client;

const READ: &[u8] = b"\0\x01snponly.efi\0octet\0";

fn bed() -> Option<Bed> {
    let bed = Bed::new()?;
    bed.near.ip("address add 10.1.0.2/24 dev nic");
    Some(bed)
}

fn write(bed: &Bed, name: &str, words: u64) -> Vec<u8> {
    let contents: Vec<u8> = (0..words).flat_map(u64::to_be_bytes).collect();
    fs::write(bed.dir.path().join(name), &contents).unwrap();
    contents
}

/// Returns the file `got`, or what the program said about its failure.
async fn fetch(bed: &Bed, line: &str) -> Result<Vec<u8>, String> {
    let output = bed.near.run(line).await;
    if !output.status.success() {
        return Err(String::from_utf8(output.stderr).unwrap());
    }
    Ok(fs::read(bed.near.path("got")).unwrap())
}

#[tokio::test]
async fn busybox_and_curl_get_the_files_as_they_are_now() {
    let Some(bed) = bed() else { return };
    bed.serve(Mode::Off, async |netboot| {
        assert_eq!(netboot.peer([10, 1, 0, 2].into()), Peer::Stranger);
        let busybox = "busybox tftp -g -b 1400 -r undionly.kpxe -l got 10.1.0.1";
        assert!(fetch(&bed, busybox).await.unwrap_err().contains("no such file"));
        for words in [9000, 175] {
            let contents = write(&bed, "undionly.kpxe", words);
            assert!(fetch(&bed, busybox).await.unwrap() == contents);
        }
        // The second takes more than 65,535 blocks.
        for (words, option) in [(640, "--tftp-no-options"), (66_000, "--tftp-blksize 8")] {
            let contents = write(&bed, "snponly.efi", words);
            let curl = format!("curl -q -sS --noproxy * {option} -o got tftp://10.1.0.1/snponly.efi");
            assert!(fetch(&bed, &curl).await.unwrap() == contents);
        }
        assert_eq!(netboot.peer([10, 1, 0, 2].into()), Peer::Known(MAC));
    })
    .await;
}

#[tokio::test]
async fn other_files_uploads_and_unknown_subnets_are_refused() {
    let Some(bed) = bed() else { return };
    let contents = write(&bed, "snponly.efi", 1);
    write(&bed, "vmlinuz", 1);
    bed.serve(Mode::Off, async |_| {
        let refusal = async |arguments| fetch(&bed, &format!("busybox tftp {arguments} 10.1.0.1")).await.unwrap_err();
        assert!(refusal("-g -r vmlinuz").await.contains("no such file"));
        assert!(refusal("-p -l script -r snponly.efi").await.contains("read-only"));
        bed.near.ip("address add 10.9.0.2/32 dev nic");
        bed.near.ip("route add 10.1.0.1 dev nic src 10.9.0.2");
        ip("route add 10.9.0.2 dev eth0");
        assert!(refusal("-g -r snponly.efi").await.contains("unknown subnet"));
    })
    .await;
    assert_eq!(fs::read(bed.dir.path().join("snponly.efi")).unwrap(), contents);
}

#[tokio::test]
async fn a_lost_block_is_sent_again() {
    let Some(bed) = bed() else { return };
    write(&bed, "snponly.efi", 1);
    let client = Client::on(&bed.near, 0);
    bed.serve(Mode::Off, async |_| {
        client.send(READ, (HOST, 69));
        let first = client.receive(PATIENCE).await.unwrap();
        assert_eq!(client.receive(PATIENCE).await, Some(first));
    })
    .await;
}

#[tokio::test]
async fn an_aborted_transfer_makes_room_and_stopping_frees_every_port() {
    let Some(bed) = bed() else { return };
    write(&bed, "snponly.efi", 1);
    let (client, read) = (Client::on(&bed.near, 0), [READ, b"timeout\x0010\0"].concat());
    let open_ports = || fs::read_to_string("/proc/thread-self/net/udp").unwrap().lines().count() - 1;
    bed.serve(Mode::Server, async |_| {
        let mut transfers = Vec::new();
        for _ in 0..8 {
            client.send(&read, (HOST, 69));
            transfers.push(client.receive(PATIENCE).await.unwrap().1);
        }
        client.send(&read, (HOST, 69));
        assert_eq!(client.receive(SILENCE).await, None);
        client.send(b"\0\x05\0\x08\0", transfers[0]);
        assert_eq!(client.receive(SILENCE).await, None);
        client.send(&read, (HOST, 69));
        assert!(client.receive(PATIENCE).await.is_some());
        assert!(open_ports() >= 10);
    })
    .await;
    // Blocks, so that no task could do the closing. See `Bed::serve` for why it waits at all.
    std::thread::sleep(SILENCE);
    assert_eq!(open_ports(), 0);
}
