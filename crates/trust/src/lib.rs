//! Which certificate of an appliance to believe, such as Prism Central's or a BMC's.
//!
//! A factory's is often self-signed and marked as an authority, which rustls takes from no server. So it can be pinned.

use std::sync::Arc;

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

#[derive(Clone, Debug, PartialEq)]
pub enum Trust {
    /// The host's authorities and these. A server's own certificate among them counts as pinned.
    Authorities(Vec<CertificateDer<'static>>),
    /// Only the certificate with this SHA-256.
    Pinned([u8; 32]),
    Anyone,
}

impl Trust {
    pub fn host() -> Self {
        Self::Authorities(Vec::new())
    }

    pub fn bundle(pem: &[u8]) -> Result<Self> {
        let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
        all.filter(|all| !all.is_empty()).map(Self::Authorities).context("it is not one or more PEM certificates")
    }

    /// In hexadecimal, with or without colons.
    pub fn pin(text: &str) -> Result<Self> {
        let bytes = hex::decode(text.trim().replace(':', "")).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self::Pinned).context("it must be 64 hexadecimal digits")
    }

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but unlike aws-lc it builds in seconds")]
    pub fn config(&self) -> Result<ClientConfig> {
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let by_authority = match self {
            // A host without any authorities can still have a certificate pinned.
            Self::Authorities(own) => {
                rustls_platform_verifier::Verifier::new_with_extra_roots(own.clone(), provider.clone()).ok()
            }
            _ => None,
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { trust: self.clone(), by_authority, algorithms });
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
    }
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    by_authority: Option<rustls_platform_verifier::Verifier>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let fingerprint = digest(&SHA256, shown);
        let fault = match (&self.trust, &self.by_authority) {
            (Trust::Anyone, _) => None,
            (Trust::Pinned(pin), _) => (pin != fingerprint.as_ref()).then(|| "another one is pinned".to_owned()),
            (Trust::Authorities(own), _) if own.contains(shown) => None,
            (_, Some(usual)) => {
                usual.verify_server_cert(shown, chain, name, ocsp, now).err().map(|why| why.to_string())
            }
            (_, None) => Some("no authority is known".to_owned()),
        };
        fault.map_or(Ok(ServerCertVerified::assertion()), |fault| {
            let shown = hex::encode(fingerprint);
            Err(Error::General(format!("the certificate with SHA-256 {shown} is not trusted: {fault}")))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, shown, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, shown, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
