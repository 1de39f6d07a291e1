//! An HTTP server on loopback that says whatever a test likes, valid or not.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    connections: Arc<AtomicUsize>,
}

pub type Certificate = rcgen::CertifiedKey<rcgen::KeyPair>;

impl Web {
    pub fn new(
        tls: Option<&Certificate>,
        answer: impl Fn(&Request, &mut dyn Write) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let (tls, requests) = (tls.map(tls_config), Arc::<Mutex<Vec<Request>>>::default());
        let connections = Arc::<AtomicUsize>::default();
        let (seen, count) = (requests.clone(), connections.clone());
        let answer = Arc::new(move |request: &Request, out: &mut dyn Write| {
            seen.lock().unwrap().push(request.clone());
            answer(request, out).and_then(|()| out.flush())
        });
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                count.fetch_add(1, Ordering::Relaxed);
                let (answer, tls) = (answer.clone(), tls.clone());
                std::thread::spawn(move || match tls {
                    None => answer(&receive(&mut socket)?, &mut socket),
                    Some(tls) => {
                        let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), socket);
                        answer(&receive(&mut stream)?, &mut stream)
                    }
                });
            }
        });
        Self { url, requests, connections }
    }

    pub fn files(directory: PathBuf, has_ranges: bool) -> Self {
        Self::new(None, move |request, out| match std::fs::read(directory.join(&request.path[1..])) {
            Ok(file) => send_file(request, out, &file, has_ranges),
            Err(_) => send(out, "404 Not Found", b"<html>"),
        })
    }

    pub fn at(&self, path: &str) -> String {
        format!("{}/{path}", self.url)
    }

    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

#[expect(deprecated, reason = "the agent has no other provider")]
fn tls_config(certificate: &Certificate) -> Arc<ServerConfig> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let key = PrivatePkcs8KeyDer::from(certificate.signing_key.serialize_der());
    let key = provider.key_provider.load_private_key(key.into()).unwrap();
    // This does not check that the key is the certificate's.
    let resolver = SingleCertAndKey::from(CertifiedKey::new(vec![certificate.cert.der().clone()], key));
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_no_client_auth().with_cert_resolver(Arc::new(resolver)))
}

fn receive(stream: impl Read) -> io::Result<Request> {
    let mut stream = BufReader::new(stream);
    let lines: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let path = lines.first().and_then(|line| line.split([' ', '?']).nth(1)).ok_or(io::ErrorKind::InvalidData)?;
    let headers = lines.iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> = headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut body)?;
    Ok(Request { path: path.to_owned(), headers, body })
}

/// More headers may follow the status.
pub fn send(out: &mut dyn Write, status: &str, body: &[u8]) -> io::Result<()> {
    write!(out, "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len())?;
    out.write_all(body)
}

pub fn send_file(request: &Request, out: &mut dyn Write, file: &[u8], has_ranges: bool) -> io::Result<()> {
    let Some(range) = request.headers.get("range").filter(|_| has_ranges) else { return send(out, "200 OK", file) };
    let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
    let (first, last) = (first.parse::<usize>().unwrap(), last.parse::<usize>().unwrap().min(file.len() - 1));
    match file.get(first..=last) {
        Some(part) => send(out, &format!("206 Partial\r\ncontent-range: bytes {first}-{last}/{}", file.len()), part),
        None => send(out, "416 Range Not Satisfiable", b""),
    }
}

/// Sends the start of a file, and then nothing for a long time.
pub fn stall(out: &mut dyn Write, start: &[u8]) -> io::Result<()> {
    write!(out, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", start.len() * 4)?;
    out.write_all(start)?;
    std::thread::sleep(std::time::Duration::from_secs(100));
    Ok(())
}
