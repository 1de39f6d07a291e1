//! What the boot script put on the kernel's command line.

use anyhow::{Context, Result, ensure};
use slipway_metal_protocol::argument::{CERTIFICATE, SERVER, TICKET};
use ureq::http::Uri;

pub struct Arguments {
    /// With no slash at its end.
    pub server: String,
    pub certificate: [u8; 32],
    pub ticket: String,
}

impl Arguments {
    pub fn parse(line: &str) -> Result<Self> {
        let value = |name: &str| {
            let mut values = line.split_whitespace().filter_map(|word| word.strip_prefix(name)?.strip_prefix('='));
            values.next_back().filter(|value| !value.is_empty()).with_context(|| {
                format!("the kernel has no argument {name}: this program is for machines that Slipway has booted")
            })
        };
        let server = value(SERVER)?.trim_end_matches('/');
        let is_bare = |uri: Uri| uri.authority().is_some_and(|authority| server == format!("https://{authority}"));
        ensure!(!server.contains('@') && server.parse().is_ok_and(is_bare), "{SERVER} is not https://ADDRESS:PORT");
        let mut certificate = [0; 32];
        hex::decode_to_slice(value(CERTIFICATE)?, &mut certificate)
            .with_context(|| format!("{CERTIFICATE} is not a SHA-256 in hex"))?;
        Ok(Self { server: server.to_owned(), certificate, ticket: value(TICKET)?.to_owned() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_three_are_needed_and_checked() {
        let line = format!("quiet {SERVER}=https://[fd00::1]:8443/ {CERTIFICATE}={} {TICKET}=a=b\n", "0f".repeat(32));
        let read = Arguments::parse(&line).unwrap();
        assert_eq!((&*read.server, read.certificate, &*read.ticket), ("https://[fd00::1]:8443", [15; 32], "a=b"));

        for (from, to, named) in [
            (SERVER, "x.slipway.server", SERVER),
            ("https", "http", SERVER),
            ("//", "//user@", SERVER),
            ("8443/", "8443/path", SERVER),
            ("0f0f ", " ", CERTIFICATE),
            ("a=b", "", TICKET),
        ] {
            let error = Arguments::parse(&line.replace(from, to)).err().unwrap().to_string();
            assert!(error.contains(named), "{error}");
        }
    }
}
