//! The first message of TLS, which is all that the gateway reads of a connection.

use std::io::{self, ErrorKind};

use rustls::server::Acceptor;
use tokio::io::{AsyncRead, AsyncReadExt};

const MOST_BYTES: u64 = 64 << 10;

pub(crate) struct Hello {
    /// All that has been read.
    pub bytes: Vec<u8>,
    pub server_name: Option<String>,
    pub offers_http2: bool,
}

pub(crate) async fn read(client: impl AsyncRead + Unpin) -> io::Result<Hello> {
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
