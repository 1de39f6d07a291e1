//! A BMC that has cipher suite 17, which no emulator has. It shares no code with the client, and `ipmitool` checks it.

use std::sync::{Arc, Mutex, MutexGuard};

use aes::Aes128;
use aes::cipher::block_padding::NoPadding;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use ring::hmac;
use slipway_bmc::Settings;
use slipway_rack::{PASSWORD, USERNAME};
use tokio::net::UdpSocket;

use super::board::Board;

const GUID: [u8; 16] = [0x5a; 16];
const ID: [u8; 4] = [0xd, 0xc, 0xb, 0xa];

/// Given a reply's number, from 0, and the reply, gives the datagrams that arrive.
type Wire = Box<dyn FnMut(usize, Vec<u8>) -> Vec<Vec<u8>> + Send>;

#[derive(Default)]
pub struct State {
    pub board: Board,
    pub lacks_suite_17: bool,
    pub is_for_operators: bool,
    pub wire: Option<Wire>,
    /// The number of each suite that was proposed.
    pub proposals: Vec<u8>,
    pub challenges: u8,
    pub session: Option<Session>,
}

#[derive(Default)]
pub struct Session {
    is_sha256: bool,
    console_id: Vec<u8>,
    console_nonce: Vec<u8>,
    nonce: [u8; 16],
    user: Vec<u8>,
    keys: Option<[Vec<u8>; 2]>,
    privilege: u8,
    received: u32,
}

pub struct Server {
    pub settings: Settings,
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub async fn start(arrange: impl FnOnce(&mut State)) -> Self {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (address, state) = (socket.local_addr().unwrap(), Arc::<Mutex<State>>::default());
        arrange(&mut state.lock().unwrap());
        let server = Self { settings: crate::settings(format!("ipmi://{address}")), port: address.port(), state };
        let state = server.state.clone();
        tokio::spawn(async move {
            let (mut datagram, mut numbers) = ([0; 512], 0..);
            while let Ok((size, peer)) = socket.recv_from(&mut datagram).await {
                let replies = {
                    let mut state = state.lock().unwrap();
                    match (state.answer(&datagram[..size]), &mut state.wire) {
                        (Some(reply), Some(wire)) => wire(numbers.next().unwrap(), reply),
                        (reply, _) => Vec::from_iter(reply),
                    }
                };
                for reply in replies {
                    socket.send_to(&reply, peer).await.unwrap();
                }
            }
        });
        server
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

impl State {
    fn answer(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        if datagram[4] == 0 {
            let capabilities = response(&datagram[14..], &[0, 1, 0x80, 0x04, 0x02, 0, 0, 0, 0]);
            return Some([&datagram[..13], &[capabilities.len() as u8], &capabilities].concat());
        }
        let (kind, payload) = (datagram[5], &datagram[16..16 + usize::from(datagram[14])]);
        let (status, rest) = match kind {
            0x10 => self.open(payload),
            0x12 => self.challenge(payload)?,
            0x14 => self.confirm(payload)?,
            0xc0 => return self.command(datagram, payload),
            _ => return None,
        };
        let reply = [&[payload[0], status, if kind == 0x10 { 4 } else { 0 }, 0], &rest[..]].concat();
        Some([&[6, 0, 0xff, 7, 6, kind + 1], &[0; 8][..], &[reply.len() as u8, 0], &reply].concat())
    }

    fn open(&mut self, request: &[u8]) -> (u8, Vec<u8>) {
        let suite = match [request[12], request[20], request[28]] {
            [3, 4, 1] => 17,
            [1, 1, 1] => 3,
            _ => 0,
        };
        self.proposals.push(suite);
        if suite == 0 || (suite == 17 && self.lacks_suite_17) {
            return (0x11, request[4..8].to_vec());
        }
        let console_id = request[4..8].to_vec();
        self.session = Some(Session { is_sha256: suite == 17, console_id, privilege: 2, ..Session::default() });
        (0, [&request[4..8], &ID, &request[8..32]].concat())
    }

    fn challenge(&mut self, request: &[u8]) -> Option<(u8, Vec<u8>)> {
        let session = self.session.as_mut()?;
        if &request[28..] != USERNAME.as_bytes() {
            return Some((0x0d, session.console_id.clone()));
        }
        if self.is_for_operators && request[24] & 0x0f > 3 {
            return Some((0x0a, session.console_id.clone()));
        }
        self.challenges += 1;
        session.nonce = [self.challenges; 16];
        session.console_nonce = request[8..24].to_vec();
        session.user = [&request[24..25], &request[27..]].concat();
        let Session { console_id, console_nonce, nonce, user, .. } = &*session;
        let proof = session.mac(PASSWORD.as_bytes(), &[console_id, &ID, console_nonce, nonce, &GUID, user]);
        Some((0, [console_id, &nonce[..], &GUID, &proof].concat()))
    }

    fn confirm(&mut self, request: &[u8]) -> Option<(u8, Vec<u8>)> {
        let mut session = self.session.take().filter(|_| request[1] == 0)?;
        let Session { console_id, console_nonce, nonce, user, .. } = &session;
        if request[8..] != session.mac(PASSWORD.as_bytes(), &[nonce, console_id, user]) {
            return Some((0x0f, console_id.clone()));
        }
        let key = session.mac(PASSWORD.as_bytes(), &[console_nonce, nonce, user]);
        let reply = [&console_id[..], &session.short_mac(&key, &[console_nonce, &ID, &GUID])].concat();
        session.keys = Some([session.mac(&key, &[&[1; 20]]), session.mac(&key, &[&[2; 20]])]);
        self.session = Some(session);
        Some((0, reply))
    }

    fn command(&mut self, datagram: &[u8], payload: &[u8]) -> Option<Vec<u8>> {
        let session = self.session.as_mut()?;
        let [k1, k2] = session.keys.clone()?;
        let (signed, code) = datagram[4..].split_at(datagram.len() - 4 - session.short_mac(&[], &[]).len());
        let sequence = u32::from_le_bytes(datagram[10..14].try_into().unwrap());
        if code != session.short_mac(&k1, &[signed]) || datagram[6..10] != ID || sequence <= session.received {
            return None;
        }
        session.received = sequence;
        let mut request = payload[16..].to_vec();
        let decryptor = cbc::Decryptor::<Aes128>::new_from_slices(&k2[..16], &payload[..16]).unwrap();
        decryptor.decrypt_padded::<NoPadding>(&mut request).unwrap();
        let padding = request.pop()?;
        assert!(request.drain(request.len() - usize::from(padding)..).eq(1..=padding));

        let command = (request[1] >> 2, request[5], &request[6..request.len() - 1]);
        let outcome = match command {
            (6, 0x3b, &[level]) if level <= session.user[0] & 0x0f => {
                session.privilege = level;
                vec![0, level]
            }
            (6, 0x3c, id) if id == ID => vec![0],
            (0, 0x02 | 0x08, _) if session.privilege < 3 => vec![0xd4],
            _ => self.board.obey(command),
        };
        let reply = session.seal(response(&request, &outcome), &k1, &k2);
        if command == (6, 0x3c, &ID) {
            self.session = None;
        }
        Some(reply)
    }
}

impl Session {
    fn mac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let hash = if self.is_sha256 { hmac::HMAC_SHA256 } else { hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY };
        hmac::sign(&hmac::Key::new(hash, key), &parts.concat()).as_ref().to_vec()
    }

    fn short_mac(&self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        self.mac(key, parts)[..if self.is_sha256 { 16 } else { 12 }].to_vec()
    }

    fn seal(&self, mut message: Vec<u8>, k1: &[u8], k2: &[u8]) -> Vec<u8> {
        let padding = 15 - message.len() as u8 % 16;
        message.extend((1..=padding).chain([padding]));
        let (iv, size) = ([self.received as u8; 16], message.len());
        let encryptor = cbc::Encryptor::<Aes128>::new_from_slices(&k2[..16], &iv).unwrap();
        encryptor.encrypt_padded::<NoPadding>(&mut message, size).unwrap();
        let header = [&[6, 0xc0], &self.console_id[..], &self.received.to_le_bytes(), &[16 + size as u8, 0]].concat();
        let signed = [&header[..], &iv, &message, &[0xff, 0xff, 2, 7]].concat();
        [&[6, 0, 0xff, 7], &signed[..], &self.short_mac(k1, &[&signed])].concat()
    }
}

fn response(request: &[u8], outcome: &[u8]) -> Vec<u8> {
    let summed = |bytes: &[u8]| {
        let sum: u32 = bytes.iter().copied().map(u32::from).sum();
        [bytes, &[(sum as u8).wrapping_neg()]].concat()
    };
    let body = [&[request[0], request[4], request[5]], outcome].concat();
    [summed(&[request[3], request[1] + 4]), summed(&body)].concat()
}
