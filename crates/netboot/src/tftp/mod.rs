//! A read-only TFTP server on one link.

mod files;
mod packet;
#[cfg(test)]
mod tests;
mod transfer;

use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::net::UdpSocket;
use tokio::time::timeout;

use crate::config::Config;
use crate::link::{Link, MAX_PACKET, receive, send};
use files::Files;
use packet::{Packet, Read, Refusal};
use transfer::{Step, Transfer};

const PORT: u16 = 69;
const MAX_TRANSFERS: usize = 256;
const MAX_TRANSFERS_PER_CLIENT: usize = 8;
const MAX_DURATION: Duration = Duration::from_secs(120);
/// How often a packet is sent before the client is taken to be gone.
const ATTEMPTS: usize = 6;

pub struct Tftp {
    config: Arc<Config>,
    link: Link,
    socket: UdpSocket,
}

impl Tftp {
    pub fn bind(config: Arc<Config>, link: &Link) -> Result<Self> {
        Ok(Self { config, link: link.clone(), socket: link.bind(link.address(), PORT)? })
    }

    pub async fn run(&self) {
        let mut buffer = vec![0; MAX_PACKET];
        let mut files = Files::default();
        let mut transfers = FuturesUnordered::new();
        let mut clients: Vec<SocketAddrV4> = Vec::new();
        loop {
            let (packet, from) = tokio::select! {
                received = receive(&self.socket, &mut buffer) => received,
                Some(ended) = transfers.next() => {
                    if let Some(index) = clients.iter().position(|client| *client == ended) {
                        clients.swap_remove(index);
                    }
                    continue;
                }
            };
            let accepted = match Packet::parse(packet) {
                // Firmware asks again after silence, but gives up on the network after an error.
                Some(Packet::Read(_)) if !has_room(&clients, from.ip()) => continue,
                Some(Packet::Read(request)) => self.accept(&request, from, &mut files).await,
                Some(Packet::Write) => Err(Refusal::ReadOnly),
                _ => continue,
            };
            match accepted {
                Ok(transfer) => {
                    clients.push(from);
                    transfers.push(self.carry_out(transfer, from));
                }
                Err(refusal) => {
                    tracing::debug!(%from, ?refusal, "refusing a TFTP request");
                    send(&self.socket, &refusal.packet(), from).await;
                }
            }
        }
    }

    async fn accept(&self, request: &Read<'_>, from: SocketAddrV4, files: &mut Files) -> Result<Transfer, Refusal> {
        if !self.link.serves(&self.config, *from.ip()) {
            return Err(Refusal::UnknownNetwork);
        }
        let name = files::name(request)?;
        let contents = files.read(&self.config.files, name).await.ok_or(Refusal::NotFound)?;
        tracing::debug!(%from, name, "starting a TFTP transfer");
        Ok(Transfer::new(request, contents))
    }

    async fn carry_out(&self, transfer: Transfer, client: SocketAddrV4) -> SocketAddrV4 {
        match timeout(MAX_DURATION, self.exchange(transfer, client)).await.context("it took too long").flatten() {
            Ok(end) => tracing::debug!(%client, ?end, "a TFTP transfer ended"),
            Err(error) => tracing::debug!(%client, "a TFTP transfer failed: {error:#}"),
        }
        client
    }

    async fn exchange(&self, mut transfer: Transfer, client: SocketAddrV4) -> Result<Step> {
        let socket = self.link.bind(self.link.address(), 0)?;
        socket.connect(client).await?;
        let mut attempts = 0;
        while attempts < ATTEMPTS {
            for packet in transfer.in_flight() {
                socket.send(&packet).await?;
            }
            match timeout(transfer.timeout, next_step(&socket, &mut transfer)).await {
                Err(_) => attempts += 1,
                Ok(Ok(Step::Send)) => attempts = 0,
                Ok(end) => return end,
            }
        }
        bail!("the client stopped answering")
    }
}

async fn next_step(socket: &UdpSocket, transfer: &mut Transfer) -> Result<Step> {
    // An opcode and a number are all that matters.
    let mut buffer = [0; 4];
    loop {
        let length = socket.recv(&mut buffer).await?;
        match transfer.receive(&buffer[..length]) {
            Step::Wait => {}
            step => return Ok(step),
        }
    }
}

fn has_room(clients: &[SocketAddrV4], address: &Ipv4Addr) -> bool {
    let own = clients.iter().filter(|client| client.ip() == address).count();
    clients.len() < MAX_TRANSFERS && own < MAX_TRANSFERS_PER_CLIENT
}
