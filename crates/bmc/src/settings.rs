//! How to reach a BMC, and which machine it should belong to.

use std::fmt;

use crate::{Error, Result, place};

#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    /// `ipmi://HOST[:PORT][?cipher=17|3]`, `redfish://HOST[:PORT][/redfish/v1/Systems/ID]`, or `redfish+http://…`.
    pub address: String,
    pub username: String,
    pub password: String,
    pub trust: Trust,
    /// The SMBIOS UUID of the machine that is meant. Empty to take whichever one machine the BMC has.
    pub uuid: String,
}

impl fmt::Debug for Settings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An address that is not valid may hold a password.
        let place = place(&self.address).ok();
        formatter.debug_struct("Settings").field("place", &place).field("uuid", &self.uuid).finish_non_exhaustive()
    }
}

/// Which certificate of a Redfish service to believe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The host's authorities.
    System,
    /// These, in PEM, besides the host's. The BMC's own certificate among them counts as pinned.
    Authorities(String),
    /// Only the certificate with this digest: in hexadecimal, with or without colons.
    Sha256(String),
    Any,
}

impl Trust {
    pub(crate) fn config(&self) -> Result<rustls::ClientConfig> {
        let (what, trust) = match self {
            Self::System => ("the host's authorities", Ok(slipway_trust::Trust::host())),
            Self::Authorities(pem) => ("the bundle of authorities", slipway_trust::Trust::bundle(pem.as_bytes())),
            Self::Sha256(digest) => ("the certificate's SHA-256", slipway_trust::Trust::pin(digest)),
            Self::Any => ("TLS", Ok(slipway_trust::Trust::Anyone)),
        };
        trust.and_then(|trust| trust.config()).map_err(|why| Error::BadSettings(format!("cannot use {what}: {why}")))
    }
}
