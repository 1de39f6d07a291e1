//! The wire format (sections 13.6 and 13.8). Whatever reads gives `None` for a datagram that is to be dropped.

use super::keys::{Keys, is_same};
use crate::{Error, Result};

/// Version 1.0, no acknowledgement, class IPMI.
const RMCP: [u8; 4] = [0x06, 0x00, 0xff, 0x07];
const RMCP_PLUS: u8 = 0x06;
const HEADER_BYTES: usize = 16;
/// The payload type of an IPMI message that is encrypted and authenticated.
const SEALED_MESSAGE: u8 = 0xc0;
const NEXT_HEADER: u8 = 0x07;
const BMC: u8 = 0x20;
const CONSOLE: u8 = 0x81;

pub type SessionId = [u8; 4];

#[derive(Clone, Copy)]
pub struct Command {
    function: u8,
    number: u8,
    /// Completes "refused to ...".
    purpose: &'static str,
}

impl Command {
    pub const fn chassis(number: u8, purpose: &'static str) -> Self {
        Self { function: 0x00, number, purpose }
    }

    pub const fn application(number: u8, purpose: &'static str) -> Self {
        Self { function: 0x06, number, purpose }
    }

    /// The low six bits of `sequence` come back in the response.
    pub fn request(self, sequence: u8, data: &[u8]) -> Vec<u8> {
        let head = [BMC, self.function << 2];
        let body = [&[CONSOLE, sequence << 2, self.number], data].concat();
        [&head[..], &[checksum(&head)], &body, &[checksum(&body)]].concat()
    }

    pub fn response(self, sequence: u8, message: &[u8]) -> Option<Response> {
        let (head, body) = message.split_first_chunk::<3>()?;
        let [_responder, echo, number, code, data @ .., _checksum] = body else { return None };
        let is_intact = checksum(head) == 0 && checksum(body) == 0;
        let is_ours = (head[1] >> 2, echo >> 2, *number) == (self.function + 1, sequence & 0x3f, self.number);
        (is_intact && is_ours).then(|| Response { code: *code, data: data.to_vec() })
    }
}

fn checksum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_sub(*byte))
}

#[derive(Debug, PartialEq)]
pub struct Response {
    /// The completion code, from table 5-2.
    code: u8,
    data: Vec<u8>,
}

impl Response {
    pub fn is_success(&self) -> bool {
        self.code == 0
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.code, 0xc0 | 0xc3 | 0xd1 | 0xd2)
    }

    pub fn data_for(self, command: Command) -> Result<Vec<u8>> {
        if self.is_success() { Ok(self.data) } else { Err(self.refusal(command)) }
    }

    pub fn refusal(&self, command: Command) -> Error {
        let (kind, cause): (fn(String) -> Error, _) = match self.code {
            _ if self.is_busy() => (Error::Unreachable, ": it is busy"),
            0xd4 => (Error::Unauthorized, ": the user lacks the privilege"),
            0xc1 => (Error::Refused, ": it has no such command"),
            0xd5 => (Error::Refused, ": not in the present state"),
            _ => (Error::Refused, ""),
        };
        kind(format!("the BMC refused to {}{cause} (completion code {:#04x})", command.purpose, self.code))
    }
}

/// A message outside any session, in the format of IPMI 1.5.
pub fn legacy(message: &[u8]) -> Vec<u8> {
    [&RMCP[..], &[0; 9], &[message.len() as u8], message].concat()
}

pub fn read_legacy(datagram: &[u8]) -> Option<&[u8]> {
    let [0, _, _, _, _, _, _, _, _, length, rest @ ..] = after_rmcp(datagram)? else { return None };
    rest.get(..usize::from(*length))
}

/// A step of the handshake.
pub fn plain(kind: u8, payload: &[u8]) -> Vec<u8> {
    frame(kind, [0; 4], 0, payload)
}

pub fn read_plain(kind: u8, datagram: &[u8]) -> Option<&[u8]> {
    Frame::read(datagram).filter(|frame| frame.kind == kind).map(|frame| frame.payload)
}

pub fn sealed(keys: &Keys, session: SessionId, sequence: u32, message: &[u8], iv: [u8; 16]) -> Vec<u8> {
    let mut datagram = frame(SEALED_MESSAGE, session, sequence, &keys.encrypt(message, iv));
    let padding = (datagram.len() + 2).next_multiple_of(4) - (datagram.len() + 2);
    datagram.extend(std::iter::repeat_n(0xff, padding).chain([padding as u8, NEXT_HEADER]));
    datagram.extend(keys.sign(&datagram[RMCP.len()..]));
    datagram
}

/// Gives the session's sequence number and the message.
pub fn read_sealed(keys: &Keys, session: SessionId, datagram: &[u8]) -> Option<(u32, Vec<u8>)> {
    let (signed, code) = datagram.split_at(datagram.len().checked_sub(keys.suite.code_bytes())?);
    let frame = Frame::read(signed).filter(|frame| (frame.kind, frame.session) == (SEALED_MESSAGE, session))?;
    if !is_same(&keys.sign(&signed[RMCP.len()..]), code) {
        return None;
    }
    Some((frame.sequence, keys.decrypt(frame.payload)?))
}

fn frame(kind: u8, session: SessionId, sequence: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u16).to_le_bytes();
    [&RMCP[..], &[RMCP_PLUS, kind], &session, &sequence.to_le_bytes(), &length, payload].concat()
}

fn after_rmcp(datagram: &[u8]) -> Option<&[u8]> {
    let ([version, _reserved, _sequence, class], rest) = datagram.split_first_chunk()?;
    ((*version, *class) == (RMCP[0], RMCP[3])).then_some(rest)
}

struct Frame<'a> {
    kind: u8,
    session: SessionId,
    sequence: u32,
    payload: &'a [u8],
}

impl<'a> Frame<'a> {
    fn read(datagram: &'a [u8]) -> Option<Self> {
        let [RMCP_PLUS, kind, rest @ ..] = after_rmcp(datagram)? else { return None };
        let (session, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        let length = usize::from(u16::from_le_bytes(*rest.first_chunk()?));
        let payload = datagram.get(HEADER_BYTES..HEADER_BYTES + length)?;
        Some(Self { kind: *kind, session: *session, sequence: u32::from_le_bytes(*sequence), payload })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ipmi::Suite;

    const SESSION: SessionId = [1, 2, 3, 4];
    const STATUS: Command = Command::chassis(1, "");

    fn suites() -> impl Strategy<Value = Suite> {
        select(&[Suite::Sha256, Suite::Sha1][..])
    }

    fn bytes() -> impl Strategy<Value = Vec<u8>> {
        vec(any::<u8>(), 0..80)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_sealed_message_is_read_only_with_its_keys_and_session(suite in suites(), message in bytes(), n: u32) {
            let keys = Keys::derive(suite, b"one");
            let datagram = sealed(&keys, SESSION, n, &message, [7; 16]);
            prop_assert_eq!(datagram.len() % 4, 0);
            prop_assert_eq!(read_sealed(&keys, SESSION, &datagram), Some((n, message)));
            prop_assert_eq!(read_sealed(&keys, [9; 4], &datagram), None);
            prop_assert_eq!(read_sealed(&Keys::derive(suite, b"other"), SESSION, &datagram), None);
        }

        #[test]
        fn a_changed_or_shortened_one_is_dropped(suite in suites(), message in bytes(), at: Index, bits in 1..=255u8) {
            let keys = Keys::derive(suite, b"one");
            let mut datagram = sealed(&keys, SESSION, 1, &message, [7; 16]);
            prop_assert_eq!(read_sealed(&keys, SESSION, &datagram[..at.index(datagram.len())]), None);
            *at.get_mut(&mut datagram[RMCP.len()..]) ^= bits;
            prop_assert_eq!(read_sealed(&keys, SESSION, &datagram), None);
        }

        #[test]
        fn an_unsigned_one_is_dropped(suite in suites(), kind: u8, payload in bytes(), trailer in bytes()) {
            for kind in [kind, 0, SEALED_MESSAGE] {
                let datagram = [frame(kind, SESSION, 1, &payload), trailer.clone()].concat();
                prop_assert_eq!(read_sealed(&Keys::derive(suite, b"one"), SESSION, &datagram), None);
            }
        }

        #[test]
        fn noise_never_yields_more_than_it_holds(format in select(&[0, RMCP_PLUS][..]), noise in bytes()) {
            let datagram = [&RMCP[..], &[format, 0x11], &noise].concat();
            let decrypted = Keys::derive(Suite::Sha1, b"one").decrypt(&noise);
            let data = STATUS.response(0, &noise).map(|response| response.data);
            for read in [read_legacy(&datagram), read_plain(0x11, &datagram), decrypted.as_deref(), data.as_deref()] {
                prop_assert!(read.is_none_or(|read| read.len() < noise.len()));
            }
        }

        #[test]
        fn a_response_counts_only_if_intact_and_to_this_request(data in bytes(), at: Index, bits in 1..=255u8) {
            let mut message = Command { function: 1, ..STATUS }.request(5, &[&[0], &data[..]].concat());
            prop_assert_eq!(STATUS.response(5, &message), Some(Response { code: 0, data }));
            prop_assert_eq!(STATUS.response(6, &message), None);
            prop_assert_eq!(Command::chassis(2, "").response(5, &message), None);
            prop_assert_eq!(Command::application(1, "").response(5, &message), None);
            *at.get_mut(&mut message) ^= bits;
            prop_assert_eq!(STATUS.response(5, &message), None);
        }
    }
}
