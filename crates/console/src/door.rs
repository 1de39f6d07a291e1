//! Who is let in.
//!
//! The token is no cookie, which a browser would also give to every other port of this host.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use ring::rand::SystemRandom;

use crate::Refusal;

const REQUESTS_A_SECOND: u32 = 20;
const BURST: u32 = 200;

pub struct Door {
    token: String,
    hosts: Vec<String>,
    /// For those without the token and those with it, so that a stranger cannot use up the user's share: when each
    /// would have paid off its requests.
    paid_off: [Mutex<Instant>; 2],
}

impl Door {
    /// It answers to the address at which it listens, to loopback's names, and to `hosts`.
    pub fn new(address: IpAddr, hosts: &[String]) -> Result<Self> {
        let secret = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
        let token = hex::encode(secret.map_err(|_| anyhow!("there is no source of randomness"))?.expose());
        let own = if address.is_ipv6() { format!("[{address}]") } else { address.to_string() };
        let usual = ["localhost", "127.0.0.1", "[::1]"].into_iter().chain((!address.is_unspecified()).then_some(&*own));
        let hosts = usual.chain(hosts.iter().map(String::as_str)).map(str::to_ascii_lowercase).collect();
        Ok(Self { token, hosts, paid_off: [(); 2].map(|()| Mutex::new(Instant::now())) })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    /// Says whether the request has the token.
    pub(crate) fn admit(&self, headers: &HeaderMap, now: Instant) -> Result<bool, Refusal> {
        let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = header(HOST).unwrap_or_default();
        // Someone's own name can be made to lead to loopback.
        if !host.parse().is_ok_and(|host: Authority| self.hosts.contains(&host.host().to_ascii_lowercase())) {
            return Err(Refusal(StatusCode::FORBIDDEN, "the console answers to other names only with --host".into()));
        }
        if header(ORIGIN).is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host)) {
            return Err(Refusal(StatusCode::FORBIDDEN, "the console takes no requests from other sites".into()));
        }
        // Digests, so that the time that the comparison takes tells nothing.
        let given = header(AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        let has_token = digest(&SHA256, given.as_bytes()).as_ref() == digest(&SHA256, self.token.as_bytes()).as_ref();

        let (mut paid_off, cost) =
            (self.paid_off[usize::from(has_token)].lock(), Duration::from_secs(1) / REQUESTS_A_SECOND);
        if *paid_off >= now + cost * BURST {
            let limit = format!("the console takes {REQUESTS_A_SECOND} requests a second");
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, limit));
        }
        *paid_off = now.max(*paid_off) + cost;
        Ok(has_token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ask(door: &Door, now: Instant, host: &str, origin: Option<&str>, token: &str) -> Result<bool, u16> {
        let given = [(HOST, host.to_owned()), (AUTHORIZATION, format!("Bearer {token}"))].into_iter();
        let given = given.chain(origin.map(|origin| (ORIGIN, origin.to_owned())));
        let headers = given.map(|(name, value)| (name, value.parse().unwrap())).collect();
        door.admit(&headers, now).map_err(|refusal| refusal.0.as_u16())
    }

    #[test]
    fn only_its_own_names_origin_and_token_pass() {
        let door = Door::new([0, 0, 0, 0].into(), &["Console.example".to_owned()]).unwrap();
        let token = door.token();
        for (host, origin, token, outcome) in [
            ("127.0.0.1:80", None, token, Ok(true)),
            ("localhost:9000", Some("http://localhost:9000"), token, Ok(true)),
            ("console.example", Some("https://console.example"), token, Ok(true)),
            ("[::1]:80", None, &token[1..], Ok(false)),
            ("localhost", None, "", Ok(false)),
            ("0.0.0.0:80", None, token, Err(403)),
            ("localhost.example", None, token, Err(403)),
            ("", None, token, Err(403)),
            ("localhost:9000", Some("http://localhost:9001"), token, Err(403)),
            ("localhost", Some("null"), token, Err(403)),
        ] {
            assert_eq!(ask(&door, Instant::now(), host, origin, token), outcome, "{host} {origin:?}");
        }
    }

    #[test]
    fn a_flood_without_the_token_is_slowed_and_the_user_is_not() {
        let door = Door::new([127, 0, 0, 1].into(), &[]).unwrap();
        let now = Instant::now();
        let passing = |now| (0..1000).filter(|_| ask(&door, now, "localhost", None, "").is_ok()).count();
        assert_eq!(
            [now, now + Duration::from_secs(1)].map(passing),
            [BURST, REQUESTS_A_SECOND].map(|count| count as usize)
        );
        assert_eq!(ask(&door, now, "localhost", None, door.token()), Ok(true));
    }
}
