//! Power and boot order, by Redfish and IPMI. No Kubernetes type is here.
//!
//! A BMC's word is not taken for what it has done: every change is read back. Connecting takes at most 20 s, and any
//! other call at most 30 s, retries included.

mod address;
mod control;
mod error;
mod identity;
mod ipmi;
mod redfish;
mod settings;

use std::time::Duration;

use tokio::time::{Instant, timeout};

pub use error::Error;
pub use settings::{Settings, Trust};

use crate::address::{Address, Protocol};
use crate::control::{Driver, Power};
use crate::identity::{Identity, Meant};
use crate::ipmi::Ipmi;
use crate::redfish::Redfish;

type Result<T, E = Error> = std::result::Result<T, E>;

const CONNECT_LIMIT: Duration = Duration::from_secs(20);
const CALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Network,
    Disk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Bios,
    Uefi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Boot {
    pub device: Device,
    /// Without one, Redfish leaves the mode alone, and IPMI repeats that of the last override, or else asks for BIOS.
    pub mode: Option<Mode>,
    /// A wish: a BMC that can do only the other is given that.
    pub is_persistent: bool,
}

/// Checks an address, and gives a form of it that is equal for two spellings of one BMC and system.
///
/// IPMI and Redfish on their usual ports of one host are one place. Names are not looked up.
pub fn place(address: &str) -> Result<String> {
    Ok(address.parse::<Address>()?.place())
}

/// The BMC of one machine. [`Bmc::close`] it, since a BMC has room for only a few sessions.
pub struct Bmc {
    driver: Driver,
    identity: Identity,
}

impl Bmc {
    /// Logs in and changes nothing. Fails if the BMC says that it belongs to another machine.
    pub async fn connect(settings: &Settings) -> Result<Self> {
        let address: Address = settings.address.parse()?;
        let meant: Meant = settings.uuid.parse()?;
        let connect = async {
            match address.protocol {
                Protocol::Ipmi { suite } => {
                    let (ipmi, identity) = Ipmi::connect(&address, suite, settings, meant).await?;
                    Ok(Self { driver: Driver::Ipmi(Box::new(ipmi)), identity })
                }
                Protocol::Redfish { .. } => {
                    let (redfish, identity) = Redfish::connect(&address, settings, meant).await?;
                    Ok(Self { driver: Driver::Redfish(Box::new(redfish)), identity })
                }
            }
        };
        within(CONNECT_LIMIT, connect).await
    }

    /// Every reading of the identity that the BMC reports, in lower case. Empty if it reports none.
    pub fn uuids(&self) -> Vec<String> {
        self.identity.readings()
    }

    /// A machine on its way up or down counts as on.
    pub async fn is_on(&mut self) -> Result<bool> {
        Ok(within(CALL_LIMIT, self.driver.power()).await? != Power::Off)
    }

    /// Cuts the power, and returns once the machine is seen to be off.
    pub async fn switch_off(&mut self) -> Result<()> {
        within(CALL_LIMIT, self.driver.reach(Power::Off, end_of_polling())).await
    }

    /// Sets the boot device, powers on, and returns once the machine is seen to be on. Does nothing if it is on.
    pub async fn start(&mut self, boot: Boot) -> Result<()> {
        within(CALL_LIMIT, self.driver.start(boot, end_of_polling())).await
    }

    /// Takes at most a second.
    pub async fn close(self) {
        if let Driver::Ipmi(ipmi) = self.driver {
            ipmi.close().await;
        }
    }
}

/// Ahead of the call's limit, so that a machine that is stuck is told apart from a BMC that is silent.
fn end_of_polling() -> Instant {
    Instant::now() + CALL_LIMIT - Duration::from_secs(3)
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::Unreachable(format!("the BMC took more than {} s", limit.as_secs()));
    timeout(limit, work).await.map_err(late)?
}
