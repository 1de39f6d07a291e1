//! Opens a session: agrees on a cipher suite, proves the password both ways, and raises the privilege (section 13.15).

use super::keys::{Keys, Suite, is_same, random};
use super::link::Link;
use super::packet::{self, Command, SessionId};
use super::session::{Ids, Session};
use crate::{Error, Result, Settings};

const GET_CAPABILITIES: Command = Command::application(0x38, "tell how to log in");
const SET_PRIVILEGE: Command = Command::application(0x3b, "raise the privilege");
const THIS_CHANNEL_WITH_VERSION_2: u8 = 0x8e;

// Payload types. That of an answer is one more.
const OPEN_SESSION: u8 = 0x10;
const RAKP_1: u8 = 0x12;
const RAKP_3: u8 = 0x14;

const ADMINISTRATOR: u8 = 4;
/// Enough for power and, on most BMCs, for the boot device.
const OPERATOR: u8 = 3;
const FIND_USER_BY_NAME: u8 = 0x10;
const INVALID_INTEGRITY_CHECK: u8 = 0x0f;

pub struct Login {
    username: String,
    password: String,
    suites: Vec<Suite>,
}

/// Why an attempt came to nothing. The first two come before the password is used, so they lock nobody out.
enum Setback {
    Suite,
    Role,
    Final(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Login {
    pub fn new(settings: &Settings, suite: Option<Suite>) -> Result<Self> {
        for (what, text, most) in [("user name", &settings.username, 16), ("password", &settings.password, 20)] {
            if text.len() > most {
                return Err(Error::BadSettings(format!("IPMI allows at most {most} bytes in a {what}")));
            }
        }
        let suites = suite.map_or(vec![Suite::Sha256, Suite::Sha1], |suite| vec![suite]);
        Ok(Self { username: settings.username.clone(), password: settings.password.clone(), suites })
    }

    pub async fn open(&self, link: &Link) -> Result<Session> {
        greet(link).await?;
        'suites: for suite in &self.suites {
            for role in [ADMINISTRATOR, OPERATOR] {
                match self.attempt(link, *suite, role).await {
                    Ok(session) => return Ok(session),
                    Err(Setback::Suite) => continue 'suites,
                    Err(Setback::Role) => {}
                    Err(Setback::Final(error)) => return Err(error),
                }
            }
            return Err(Error::Unauthorized("the BMC's user is neither an administrator nor an operator".into()));
        }
        let numbers: Vec<String> = self.suites.iter().map(|suite| (*suite as u8).to_string()).collect();
        Err(Error::Refused(format!("the BMC does not offer cipher suite {}", numbers.join(" or "))))
    }

    async fn attempt(&self, link: &Link, suite: Suite, role: u8) -> Result<Session, Setback> {
        let ids = propose(link, suite).await?;
        let mut session = Session::new(self.authenticate(link, suite, role, ids).await?, ids);
        // A session starts as a mere user's, whatever its role.
        for level in (OPERATOR..=role).rev() {
            if session.send(link, SET_PRIVILEGE, &[level]).await?.is_success() {
                return Ok(session);
            }
        }
        session.close(link).await;
        Err(Error::Unauthorized("the BMC does not grant its user an operator's privilege".into()).into())
    }

    async fn authenticate(&self, link: &Link, suite: Suite, role: u8, ids: Ids) -> Result<Keys, Setback> {
        let (name, password) = (self.username.as_bytes(), self.password.as_bytes());
        let (role, length) = (role | FIND_USER_BY_NAME, name.len() as u8);
        let user = [&[role, length], name].concat();
        let our_nonce = random::<16>()?;

        let request = [&[0; 3], &ids.theirs[..], &our_nonce, &[role, 0, 0, length], name].concat();
        let proof_bytes = suite.hmac(&[], &[]).len();
        let answer = step(link, RAKP_1, &request, ids.ours, 32 + proof_bytes).await?.map_err(refusal)?;
        let (their_nonce, guid, proof) = (&answer[..16], &answer[16..32], &answer[32..]);
        if !is_same(proof, &suite.hmac(password, &[&ids.ours, &ids.theirs, &our_nonce, their_nonce, guid, &user])) {
            // This frees the session's slot.
            let farewell = [[0, INVALID_INTEGRITY_CHECK, 0, 0], ids.theirs].concat();
            link.send_once(&packet::plain(RAKP_3, &farewell)).await;
            return Err(refusal(INVALID_INTEGRITY_CHECK));
        }

        let request = [&[0; 3], &ids.theirs[..], &suite.hmac(password, &[their_nonce, &ids.ours, &user])].concat();
        let proof = step(link, RAKP_3, &request, ids.ours, suite.code_bytes()).await?.map_err(refusal)?;
        let session_key = suite.hmac(password, &[&our_nonce, their_nonce, &user]);
        if !is_same(&proof, &suite.hmac(&session_key, &[&our_nonce, &ids.theirs, guid])[..suite.code_bytes()]) {
            return Err(Error::Unauthorized("the BMC wants a BMC key (Kg), which is not supported".into()).into());
        }
        Ok(Keys::derive(suite, &session_key))
    }
}

/// Every common client asks this first, so BMCs may count on it.
async fn greet(link: &Link) -> Result<()> {
    let request = packet::legacy(&GET_CAPABILITIES.request(0, &[THIS_CHANNEL_WITH_VERSION_2, ADMINISTRATOR]));
    let accept = |_, datagram: &[u8]| GET_CAPABILITIES.response(0, packet::read_legacy(datagram)?);
    match link.exchange(|_| Ok(request.clone()), accept).await?.data_for(GET_CAPABILITIES).as_deref() {
        Ok([_channel, kinds, ..]) if kinds & 0x80 == 0 => Err(Error::Refused("the BMC lacks IPMI 2.0".into())),
        _ => Ok(()),
    }
}

async fn propose(link: &Link, suite: Suite) -> Result<Ids, Setback> {
    let mut ours: SessionId = random()?;
    // Zero means no session.
    ours[0] |= 1;
    // The first zero asks for the highest privilege that the suite has.
    let mut request = [&[0; 3], &ours[..]].concat();
    for (kind, algorithm) in (0..).zip(suite.algorithms()) {
        request.extend([kind, 0, 0, 8, algorithm, 0, 0, 0]);
    }
    match step(link, OPEN_SESSION, &request, ours, 28).await? {
        Ok(answer) if [8, 16, 24].map(|at| answer[at] & 0x3f) == suite.algorithms() => {
            Ok(Ids { ours, theirs: std::array::from_fn(|index| answer[index]) })
        }
        // No user has been named yet, so a role is refused only because the suite is given none.
        Ok(_) | Err(0x09 | 0x0a | 0x12) => Err(Setback::Suite),
        Err(status) => Err(refusal(status)),
    }
}

/// Gives `length` bytes that follow the session's id in the answer, or else its status.
async fn step(link: &Link, kind: u8, request: &[u8], ours: SessionId, length: usize) -> Result<Result<Vec<u8>, u8>> {
    // Each transmission has a tag of its own. A BMC draws a new nonce for each, and a proof made from the answer to
    // an earlier one would count as a wrong password.
    let [first_tag] = random()?;
    let tag = |transmission| first_tag.wrapping_add(transmission);
    let accept = |transmission, datagram: &[u8]| {
        read_answer(packet::read_plain(kind + 1, datagram)?, tag(transmission), ours, length)
    };
    link.exchange(|transmission| Ok(packet::plain(kind, &[&[tag(transmission)], request].concat())), accept).await
}

fn read_answer(payload: &[u8], tag: u8, ours: SessionId, length: usize) -> Option<Result<Vec<u8>, u8>> {
    let [status, rest @ ..] = payload.strip_prefix(&[tag])? else { return None };
    if *status != 0 {
        // A refusal may end here, or have zero for the id.
        return rest.get(2..6).is_none_or(|id| id == ours || id == [0; 4]).then_some(Err(*status));
    }
    Some(Ok(rest.get(2..)?.strip_prefix(&ours)?.get(..length)?.to_vec()))
}

/// Table 13-15.
fn refusal(status: u8) -> Setback {
    Setback::Final(match status {
        0x04 | 0x05 | 0x10 | 0x11 => return Setback::Suite,
        0x09 | 0x0a => return Setback::Role,
        0x01 | 0x0b => Error::Unreachable("the BMC has no room for another session".into()),
        0x02 | 0x08 => Error::Unreachable("the BMC forgot the session while it was being opened".into()),
        0x0c | 0x0d => Error::Unauthorized("the BMC does not know the user, or has locked it out".into()),
        INVALID_INTEGRITY_CHECK => Error::Unauthorized("the BMC has another password for the user".into()),
        _ => Error::Refused(format!("the BMC refused a session (status {status:#04x})")),
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn an_answer_counts_only_if_whole_and_for_this_session(status in 0..2u8, rest in vec(any::<u8>(), 0..56)) {
            let payload = [&[7, status, 0, 0, 1, 2, 3, 4], &rest[..]].concat();
            let whole = rest.get(..28).map(|answer| Ok(answer.to_vec()));
            prop_assert_eq!(read_answer(&payload, 7, [1, 2, 3, 4], 28), if status == 0 { whole } else { Some(Err(1)) });
            prop_assert_eq!(read_answer(&payload, 8, [1, 2, 3, 4], 28), None);
            prop_assert_eq!(read_answer(&payload, 7, [1, 2, 3, 5], 28), None);
        }
    }
}
