//! The first message of TLS, which is all that the gateway reads of a connection.

use std::io::{self, ErrorKind};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

const MOST_BYTES: u64 = 64 << 10;
/// Starts the line with which a hub names the server for a client that has named none. TLS starts otherwise.
const PREFACE: &str = "slipway-1 ";
const LONGEST_NAME: usize = 253;

pub(crate) struct Hello {
    /// All that has been read.
    pub bytes: Vec<u8>,
    pub server_name: Option<String>,
    pub offers_http2: bool,
}

pub(crate) fn preface(server_name: &str) -> String {
    format!("{PREFACE}{server_name}\n")
}

pub(crate) async fn read(mut client: impl AsyncRead + Unpin) -> io::Result<Hello> {
    let mut line = vec![client.read_u8().await?];
    if line[0] != PREFACE.as_bytes()[0] {
        return read_tls(line.as_slice().chain(client)).await;
    }
    while line.last() != Some(&b'\n') && line.len() <= PREFACE.len() + LONGEST_NAME {
        line.push(client.read_u8().await?);
    }
    let name = str::from_utf8(&line).ok().and_then(|line| line.strip_prefix(PREFACE)?.strip_suffix('\n'));
    Ok(Hello { server_name: Some(name.ok_or(ErrorKind::InvalidData)?.to_owned()), ..read_tls(client).await? })
}

async fn read_tls(client: impl AsyncRead + Unpin) -> io::Result<Hello> {
    let (mut client, mut acceptor, mut bytes) = (client.take(MOST_BYTES), Acceptor::default(), Vec::new());
    loop {
        let known = bytes.len();
        bytes.reserve(2 << 10);
        if client.read_buf(&mut bytes).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut unread = &bytes[known..];
        while !unread.is_empty() {
            acceptor.read_tls(&mut unread)?;
            if let Some(accepted) = acceptor.accept().map_err(|(error, _)| io::Error::other(error))? {
                let hello = accepted.client_hello();
                let offers_http2 = hello.alpn().into_iter().flatten().any(|protocol| protocol == b"h2");
                return Ok(Hello { server_name: hello.server_name().map(str::to_owned), offers_http2, bytes });
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    pub fn hello_for(server: &str, protocol: &str) -> Vec<u8> {
        let config = ClientConfig::builder_with_provider(slipway_programs::tls_provider());
        let config = config.with_safe_default_protocol_versions().unwrap();
        let mut config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let mut bytes = Vec::new();
        let mut client = ClientConnection::new(config.into(), server.to_owned().try_into().unwrap()).unwrap();
        client.write_tls(&mut bytes).unwrap();
        bytes
    }

    #[tokio::test]
    async fn a_hello_is_read_wherever_it_is_split_and_only_if_it_is_whole() {
        let bytes = hello_for("one.example", "h2");
        for place in 0..bytes.len() {
            let (head, tail) = bytes.split_at(place);
            assert!(read(head).await.is_err(), "{place}");
            let hello = read(head.chain(tail)).await.unwrap();
            assert_eq!((hello.server_name.as_deref(), hello.offers_http2), (Some("one.example"), true));
            assert_eq!(hello.bytes, bytes);
        }
        let by_address = read(&hello_for("192.0.2.1", "http/1.1")[..]).await.unwrap();
        assert_eq!((by_address.server_name, by_address.offers_http2), (None, false));
        assert!(read(&b"GET / HTTP/1.1\r\n\r\n"[..]).await.is_err());
    }

    #[tokio::test]
    async fn a_preface_names_the_server_and_is_not_passed_on() {
        let bytes = hello_for("192.0.2.1", "h2");
        let hello = read(preface("one.example").as_bytes().chain(&bytes[..])).await.unwrap();
        assert_eq!((hello.server_name.as_deref(), &hello.bytes), (Some("one.example"), &bytes));
        for bad in [preface(&"a".repeat(254)), "something else\n".to_owned()] {
            assert!(read(bad.as_bytes().chain(&bytes[..])).await.is_err());
        }
    }

    #[tokio::test]
    async fn a_damaged_hello_is_refused_or_passed_on_as_it_came() {
        let (whole, mut refused) = (hello_for("one.example", "h2"), 0);
        for seed in 0..2000 {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), whole.clone());
            (0..random.u8(1..4)).for_each(|_| bytes[random.usize(..whole.len())] = random.u8(..));
            match read(&bytes[..]).await {
                Ok(hello) => assert_eq!(hello.bytes, bytes, "seed {seed}"),
                Err(_) => refused += 1,
            }
        }
        assert!(refused > 100, "{refused}");
    }
}
