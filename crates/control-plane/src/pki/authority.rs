//! A certificate authority.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};
use time::{Duration, OffsetDateTime};
use x509_parser::extensions::GeneralName;
use x509_parser::pem::{Pem, parse_x509_pem};

use super::keys;

const AUTHORITY_LIFE: Duration = Duration::days(3650);
const LEAF_LIFE: Duration = Duration::days(365);
const RENEW_BEFORE: Duration = Duration::days(30);
/// Allows for a clock that is a little behind.
const BACKDATE: Duration = Duration::minutes(5);

/// A certificate and its key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Pair {
    pub certificate: String,
    pub key: String,
}

/// Who a certificate is for. With `hosts` it is a server's, and otherwise a client's.
#[derive(Default)]
pub struct Subject<'a> {
    pub name: &'a str,
    pub group: Option<&'a str>,
    pub hosts: &'a [String],
    /// It is a client as well as a server.
    pub is_peer: bool,
}

pub struct Authority {
    pub certificate: String,
    /// Follows each certificate that it issues: its own, as signed by the authority that it has replaced.
    pub chain: String,
    parsed: Pem,
    validity: [OffsetDateTime; 2],
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate(name: &str, algorithm: &'static SignatureAlgorithm, now: OffsetDateTime) -> Result<Pair> {
        let key = KeyPair::generate_for(algorithm)?;
        Ok(Pair { certificate: of_authority(name, now)?.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// A new authority, and its certificate once more, as signed by this one.
    pub fn successor(&self, name: &str, now: OffsetDateTime) -> Result<(Pair, String)> {
        let pair = Self::generate(name, self.algorithm(), now)?;
        let mut params = of_authority(name, now)?;
        params.use_authority_key_identifier_extension = true;
        let cross = params.signed_by(&keys::read(&pair.key)?, &self.issuer)?.pem();
        Ok((pair, cross))
    }

    pub fn issued_at(&self) -> OffsetDateTime {
        self.validity[0] + BACKDATE
    }

    pub fn ends_at(&self) -> OffsetDateTime {
        self.validity[1]
    }

    /// Of the keys that it issues.
    fn algorithm(&self) -> &'static SignatureAlgorithm {
        if self.issuer.key().algorithm() == &PKCS_ED25519 { &PKCS_ED25519 } else { &PKCS_ECDSA_P256_SHA256 }
    }

    pub fn load(pair: &Pair) -> Result<Self> {
        let key = keys::read(&pair.key)?;
        let (_, parsed) = parse_x509_pem(pair.certificate.as_bytes()).context("the certificate is not in PEM")?;
        let own = parsed.parse_x509()?;
        let validity = [own.validity().not_before, own.validity().not_after].map(|time| time.to_datetime());
        let matching = own.public_key().raw == key.subject_public_key_info();
        anyhow::ensure!(matching, "the key does not belong to the certificate");
        Ok(Self {
            certificate: format!("{}\n", pair.certificate.trim_end()),
            chain: String::new(),
            parsed,
            validity,
            issuer: Issuer::from_ca_cert_pem(&pair.certificate, key)?,
        })
    }

    pub fn issue(&self, subject: &Subject, now: OffsetDateTime) -> Result<Pair> {
        let mut params = parameters(subject, now, LEAF_LIFE)?;
        let is_server = !subject.hosts.is_empty();
        params.extended_key_usages.extend(is_server.then_some(ExtendedKeyUsagePurpose::ServerAuth));
        params
            .extended_key_usages
            .extend((subject.is_peer || !is_server).then_some(ExtendedKeyUsagePurpose::ClientAuth));
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(self.algorithm())?;
        Ok(Pair { certificate: params.signed_by(&key, &self.issuer)?.pem() + &self.chain, key: key.serialize_pem() })
    }

    /// `existing` if it is ours, is for `subject` and is not near its end, and otherwise a new pair.
    pub fn renew(&self, existing: Option<Pair>, subject: &Subject, now: OffsetDateTime) -> Result<Pair> {
        match existing.filter(|pair| self.is_good(pair, subject, now).unwrap_or(false)) {
            Some(pair) => Ok(pair),
            None => self.issue(subject, now),
        }
    }

    fn is_good(&self, pair: &Pair, subject: &Subject, now: OffsetDateTime) -> Result<bool> {
        let (chain, pem) = parse_x509_pem(pair.certificate.as_bytes())?;
        let leaf = pem.parse_x509()?;
        leaf.verify_signature(Some(self.parsed.parse_x509()?.public_key()))?;
        let names = leaf.subject_alternative_name()?.map(|names| names.value.general_names.clone()).unwrap_or_default();
        let hosts: Option<BTreeSet<String>> = names.iter().map(host_of).collect();
        let canonical = |host: &String| host.parse::<IpAddr>().map_or_else(|_| host.clone(), |ip| ip.to_string());
        Ok(hosts == Some(subject.hosts.iter().map(canonical).collect())
            && chain.trim_ascii() == self.chain.trim().as_bytes()
            && leaf.subject().iter_common_name().any(|name| name.as_str() == Ok(subject.name))
            && leaf.public_key().raw == keys::read(&pair.key)?.subject_public_key_info()
            && leaf.validity().not_before.to_datetime() <= now
            && leaf.validity().not_after.to_datetime() > now + RENEW_BEFORE)
    }
}

impl Pair {
    /// Whether that is its certificate's common name.
    pub fn names(&self, wanted: &str) -> bool {
        let Ok((_, pem)) = parse_x509_pem(self.certificate.as_bytes()) else { return false };
        pem.parse_x509().is_ok_and(|own| own.subject().iter_common_name().any(|name| name.as_str() == Ok(wanted)))
    }
}

/// A DNS name or IP address as text; `None` for any other kind of name.
pub fn host_of(name: &GeneralName) -> Option<String> {
    match name {
        GeneralName::DNSName(name) => Some((*name).to_owned()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(*bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(*bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
        }
        _ => None,
    }
}

fn of_authority(name: &str, now: OffsetDateTime) -> Result<CertificateParams> {
    let mut params = parameters(&Subject { name, ..Subject::default() }, now, AUTHORITY_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages.push(KeyUsagePurpose::KeyCertSign);
    Ok(params)
}

fn parameters(subject: &Subject, now: OffsetDateTime, life: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(subject.hosts).context("a certificate's names must be ASCII")?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(group) = subject.group {
        params.distinguished_name.push(DnType::OrganizationName, group);
    }
    params.distinguished_name.push(DnType::CommonName, subject.name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    (params.not_before, params.not_after) = (now - BACKDATE, now + life);
    Ok(params)
}
