//! Commands within a session that has been opened.

use std::time::Duration;

use tokio::time::timeout;

use super::keys::{Keys, random};
use super::link::Link;
use super::packet::{self, Command, Response, SessionId};
use crate::Result;

const CLOSE_SESSION: Command = Command::application(0x3c, "close the session");
const CLOSE_LIMIT: Duration = Duration::from_secs(1);

/// Each side has an id of its own for a session, and the other sends to that.
#[derive(Clone, Copy)]
pub struct Ids {
    pub ours: SessionId,
    pub theirs: SessionId,
}

pub struct Session {
    keys: Keys,
    ids: Ids,
    datagrams_sent: u32,
    requests_sent: u8,
    /// Requests are numbered modulo 64, so without this an old response could be played back as a new one.
    last_received: Option<u32>,
}

impl Session {
    pub fn new(keys: Keys, ids: Ids) -> Self {
        Self { keys, ids, datagrams_sent: 0, requests_sent: 0, last_received: None }
    }

    pub async fn send(&mut self, link: &Link, command: Command, data: &[u8]) -> Result<Response> {
        self.requests_sent = self.requests_sent.wrapping_add(1);
        let message = command.request(self.requests_sent, data);
        // A request that is sent again keeps its number, but its datagram needs a new one.
        let request = |_| {
            self.datagrams_sent = self.datagrams_sent.wrapping_add(1);
            Ok(packet::sealed(&self.keys, self.ids.theirs, self.datagrams_sent, &message, random()?))
        };
        let accept = |_, datagram: &[u8]| {
            let (sequence, message) = packet::read_sealed(&self.keys, self.ids.ours, datagram)?;
            let is_new = self.last_received.is_none_or(|last| sequence.wrapping_sub(last).cast_signed() > 0);
            let response = command.response(self.requests_sent, &message).filter(|_| is_new)?;
            self.last_received = Some(sequence);
            Some(response)
        };
        link.exchange(request, accept).await
    }

    /// If this fails, the BMC forgets the session after a minute.
    pub async fn close(mut self, link: &Link) {
        let id = self.ids.theirs;
        let _ = timeout(CLOSE_LIMIT, self.send(link, CLOSE_SESSION, &id)).await;
    }
}
