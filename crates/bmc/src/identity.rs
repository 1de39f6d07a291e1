//! Which machine a BMC belongs to. Makers disagree on the order of a UUID's bytes, so each order in use is read.

use std::fmt;
use std::str::FromStr;

use uuid::Uuid;

use crate::{Error, Result};

/// The readings of what a BMC reports, the likeliest first.
#[derive(Debug, Default)]
pub struct Identity(Vec<Uuid>);

impl Identity {
    pub fn from_redfish(text: &str) -> Self {
        let both_orders = |uuid: Uuid| Self::new(&[uuid, Uuid::from_bytes_le(uuid.into_bytes())]);
        text.trim().parse().map(both_orders).unwrap_or_default()
    }

    /// Most BMCs send SMBIOS's order, some that of RFC 4122, and a few IPMI's own, which is the reverse of that.
    pub fn from_ipmi(guid: [u8; 16]) -> Self {
        Self::new(&[Uuid::from_bytes_le(guid), Uuid::from_bytes(guid), Uuid::from_u128(u128::from_le_bytes(guid))])
    }

    fn new(readings: &[Uuid]) -> Self {
        let mut distinct = Vec::new();
        for reading in readings {
            // SMBIOS has both of these for "not set".
            if !reading.is_nil() && !reading.is_max() && !distinct.contains(reading) {
                distinct.push(*reading);
            }
        }
        Self(distinct)
    }

    pub fn readings(&self) -> Vec<String> {
        self.0.iter().map(Uuid::to_string).collect()
    }
}

/// The machine that the caller means, if it has said.
#[derive(Clone, Copy)]
pub struct Meant(Option<Uuid>);

impl Meant {
    pub fn is(self, identity: &Identity) -> bool {
        self.0.is_some_and(|uuid| identity.0.contains(&uuid))
    }

    /// A BMC that reports no identity passes.
    pub fn check(self, identity: &Identity) -> Result<()> {
        match (self.0, identity.0.first()) {
            (Some(meant), Some(found)) if !self.is(identity) => {
                Err(Error::WrongMachine(format!("the BMC belongs to the machine {found}, not to {meant}")))
            }
            _ => Ok(()),
        }
    }
}

impl FromStr for Meant {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let uuid = (!text.is_empty()).then(|| text.parse()).transpose();
        uuid.map(Self).map_err(|why| Error::BadSettings(format!("the machine's UUID is not valid: {why}")))
    }
}

impl fmt::Display for Meant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(uuid) => write!(formatter, "the machine {uuid}"),
            None => write!(formatter, "the machine"),
        }
    }
}
