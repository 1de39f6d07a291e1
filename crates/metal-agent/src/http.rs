//! HTTP clients that trust one certificate, or the machine's authorities.

use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, ClientConnection, DigitallySignedStruct, RootCertStore, SignatureScheme, StreamOwned};
use ureq::config::{Config, ConfigBuilder};
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::DefaultResolver;
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, Either, LazyBuffers, NextTimeout, TcpConnector, Transport, TransportAdapter,
};
use ureq::{Agent, Error};

pub enum Trust<'a> {
    /// The certificate with this SHA-256, whatever its names and dates.
    Only([u8; 32]),
    /// Those in a PEM file. Plain HTTP works without it.
    Authorities(&'a Path),
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but unlike aws-lc it builds in seconds")]
pub fn client(config: ConfigBuilder<AgentScope>, trust: Trust) -> Result<Agent, rustls::Error> {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let tls = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = match trust {
        Trust::Only(sha256) => tls.dangerous().with_custom_certificate_verifier(Arc::new(Pin { sha256, algorithms })),
        Trust::Authorities(bundle) => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(
                CertificateDer::pem_file_iter(bundle).into_iter().flatten().map_while(Result::ok),
            );
            tls.with_root_certificates(roots)
        }
    };
    let name = concat!("slipway-metal-agent/", env!("CARGO_PKG_VERSION"));
    let config: Config = config.proxy(None).http_status_as_error(false).user_agent(name).build();
    let connector = TcpConnector::default().chain(TlsConnector(Arc::new(tls.with_no_client_auth())));
    Ok(Agent::with_parts(config, connector, DefaultResolver::default()))
}

/// Some errors quote a URL, whose query or user may be a secret, so only those that never do are passed on.
pub fn explain(error: Error) -> String {
    match error {
        Error::Io(error) => error.to_string(),
        Error::Timeout(_) => "the server has gone silent".to_owned(),
        Error::RequireHttpsOnly(_) => "the server redirects from HTTPS to HTTP".to_owned(),
        Error::BadUri(_) | Error::Http(_) => "the URL, or the one that it redirects to, is not valid".to_owned(),
        Error::HostNotFound | Error::TooManyRedirects | Error::Tls(_) | Error::BodyExceedsLimit(_) => error.to_string(),
        _ => "the answer is not valid HTTP".to_owned(),
    }
}

#[derive(Debug)]
struct Pin {
    sha256: [u8; 32],
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if digest(&SHA256, certificate).as_ref() != self.sha256 {
            return Err(rustls::Error::General("the certificate is not the one in the kernel arguments".to_owned()));
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// ureq's own takes no verifier.
#[derive(Debug)]
struct TlsConnector(Arc<ClientConfig>);

impl<Plain: Transport> Connector<Plain> for TlsConnector {
    type Out = Either<Plain, Tls>;

    fn connect(&self, details: &ConnectionDetails, plain: Option<Plain>) -> Result<Option<Self::Out>, Error> {
        let plain = plain.ok_or(Error::ConnectionFailed)?;
        if !details.needs_tls() {
            return Ok(Some(Either::A(plain)));
        }
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let name = ServerName::try_from(host).map_err(|_| Error::Tls("the host's name is not valid"))?;
        let mut connection = ClientConnection::new(self.0.clone(), name).map_err(std::io::Error::other)?;
        let mut socket = TransportAdapter::new(Box::new(plain) as Box<dyn Transport>, details.current_time.clone());
        socket.set_timeout(details.timeout);
        connection.complete_io(&mut socket)?;
        let buffers = LazyBuffers::new(details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Either::B(Tls { stream: StreamOwned::new(connection, socket), buffers })))
    }
}

struct Tls {
    stream: StreamOwned<ClientConnection, TransportAdapter>,
    buffers: LazyBuffers,
}

impl std::fmt::Debug for Tls {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("Tls")
    }
}

impl Transport for Tls {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.stream.sock.set_timeout(timeout);
        self.stream.write_all(&self.buffers.output()[..amount])?;
        Ok(self.stream.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.stream.sock.set_timeout(timeout);
        let amount = self.stream.read(self.buffers.input_append_buf())?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    fn is_open(&mut self) -> bool {
        self.stream.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}
