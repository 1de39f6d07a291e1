//! The decisions of one download, with blksize (RFC 2348), tsize and timeout (RFC 2349) and windowsize (RFC 7440).

use std::sync::Arc;
use std::time::Duration;

use super::packet::{self, Packet, Read};

const DEFAULT_BLOCK: usize = 512;
const MIN_BLOCK: usize = 8;
/// Fills an Ethernet frame. Firmware is poor at putting fragments together.
const MAX_BLOCK: usize = 1468;
const MAX_WINDOW: usize = 16;
const DEFAULT_TIMEOUT_SECONDS: usize = 1;
const MAX_TIMEOUT_SECONDS: usize = 10;

pub struct Transfer {
    contents: Arc<[u8]>,
    block_size: usize,
    window: usize,
    pub timeout: Duration,
    /// Until the client accepts it.
    options_ack: Option<Vec<u8>>,
    /// How many blocks the client has.
    acknowledged: usize,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// There is more in [`Transfer::in_flight`].
    Send,
    Wait,
    Done,
    /// As UEFI firmware does on purpose, with a first request that is only for the size.
    Aborted,
}

impl Transfer {
    pub fn new(request: &Read, contents: Arc<[u8]>) -> Self {
        let block_size = request.option("blksize").filter(|size| *size >= MIN_BLOCK).map(|size| size.min(MAX_BLOCK));
        let window = request.option("windowsize").filter(|size| *size > 0).map(|size| size.min(MAX_WINDOW));
        // This one may be taken or left, but not changed.
        let timeout = request.option("timeout").filter(|seconds| (1..=MAX_TIMEOUT_SECONDS).contains(seconds));
        let size = request.option("tsize").map(|_| contents.len());
        let options = [("blksize", block_size), ("tsize", size), ("timeout", timeout), ("windowsize", window)];
        let accepted: Vec<_> = options.into_iter().filter_map(|(name, value)| Some((name, value?))).collect();
        Self {
            contents,
            block_size: block_size.unwrap_or(DEFAULT_BLOCK),
            window: window.unwrap_or(1),
            timeout: Duration::from_secs(timeout.unwrap_or(DEFAULT_TIMEOUT_SECONDS) as u64),
            options_ack: (!accepted.is_empty()).then(|| packet::options_ack(&accepted)),
            acknowledged: 0,
        }
    }

    /// What to send now, and again after each timeout.
    pub fn in_flight(&self) -> Vec<Vec<u8>> {
        if let Some(options_ack) = &self.options_ack {
            return vec![options_ack.clone()];
        }
        let block = |index: usize| {
            let rest = &self.contents[index * self.block_size..];
            // Numbers start at 1, and wrap to 0.
            packet::data((index + 1) as u16, &rest[..rest.len().min(self.block_size)])
        };
        (self.acknowledged..).take(self.blocks_in_flight()).map(block).collect()
    }

    fn blocks_in_flight(&self) -> usize {
        // The last block is short, and so may be empty.
        let blocks = self.contents.len() / self.block_size + 1;
        self.window.min(blocks - self.acknowledged)
    }

    pub fn receive(&mut self, packet: &[u8]) -> Step {
        match Packet::parse(packet) {
            Some(Packet::Error) => Step::Aborted,
            Some(Packet::Ack(0)) if self.options_ack.take().is_some() => Step::Send,
            Some(Packet::Ack(number)) if self.options_ack.is_none() => {
                let gained = usize::from(number.wrapping_sub(self.acknowledged as u16));
                // Answering a repeated ACK would double every packet from then on (RFC 1123, 4.2.3.1).
                if !(1..=self.blocks_in_flight()).contains(&gained) {
                    return Step::Wait;
                }
                self.acknowledged += gained;
                if self.blocks_in_flight() == 0 { Step::Done } else { Step::Send }
            }
            _ => Step::Wait,
        }
    }
}
