use std::net::IpAddr;

use ipnet::{IpAdd, IpNet};

use crate::text::{is_https_address, is_made_of, require};
use crate::{BadUserData, Result};

/// What an image reads, by its AMI family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Al2,
    Al2023,
    Bottlerocket,
    Windows,
    /// The user's own text, untouched.
    Custom,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Eks {
    pub name: String,
    pub endpoint: String,
    pub authority_base64: String,
    /// [`Format::Al2023`] cannot do without it.
    pub service_range: Option<String>,
}

pub(crate) const SERVICE_RANGE: &str = "the cluster's Service range";

impl Eks {
    pub(crate) fn check(&self) -> Result<()> {
        let is_name = self.name.starts_with(|one: char| one.is_ascii_alphanumeric()) && is_made_of(&self.name, "-_.");
        require(is_name, "the cluster's name", "must be a letter or digit, and then those or any of -_.")?;
        require(is_https_address(&self.endpoint), "the cluster's endpoint", "must be an https:// address")?;
        let is_base64 = !self.authority_base64.is_empty() && is_made_of(&self.authority_base64, "+/=");
        require(is_base64, "the cluster's certificate authority", "must be one line of base64")?;
        self.dns_address().map(drop)
    }

    /// EKS has its DNS Service at the tenth address. A bootstrap script that is not told guesses between two ranges.
    pub(crate) fn dns_address(&self) -> Result<Option<IpAddr>> {
        let tenth = |range: &str| match range.parse() {
            Ok(IpNet::V4(range)) => Ok(range.network().saturating_add(10).into()),
            Ok(IpNet::V6(range)) => Ok(range.network().saturating_add(10).into()),
            Err(_) => Err(BadUserData::setting(SERVICE_RANGE, format!("{range:?} is not a CIDR range"))),
        };
        self.service_range.as_deref().map(tenth).transpose()
    }
}
