//! IPMI 2.0 over the network. The tables and sections named here are those of its specification, revision 1.1.

mod handshake;
mod keys;
mod link;
mod packet;
mod session;

use std::time::Duration;

use tokio::time::sleep;

pub use keys::Suite;

use self::handshake::Login;
use self::link::Link;
use self::packet::{Command, Response};
use self::session::Session;
use crate::address::Address;
use crate::control::{Override, Power};
use crate::identity::{Identity, Meant};
use crate::{Boot, Device, Error, Mode, Result, Settings};

const GET_SYSTEM_GUID: Command = Command::application(0x37, "tell the system's GUID");
const GET_CHASSIS_STATUS: Command = Command::chassis(0x01, "tell the power state");
const CHASSIS_CONTROL: Command = Command::chassis(0x02, "switch the power");
const SET_BOOT_OPTIONS: Command = Command::chassis(0x08, "set the boot device");
const GET_BOOT_OPTIONS: Command = Command::chassis(0x09, "tell the boot device");

// Boot options, from table 28-14.
const KEEP_FLAGS_PAST_60_SECONDS: [u8; 2] = [3, 0x08];
const MARK_AS_UNSEEN_BY_FIRMWARE: [u8; 3] = [4, 0x01, 0x01];
const BOOT_FLAGS: u8 = 5;
const VALID: u8 = 0x80;
const PERSISTENT: u8 = 0x40;
const EFI: u8 = 0x20;
const DEVICE_MASK: u8 = 0x3c;

const PAUSES_WHILE_BUSY_MS: [u64; 6] = [100, 200, 400, 800, 1600, 3200];

pub struct Ipmi {
    link: Link,
    login: Login,
    session: Option<Session>,
}

impl Ipmi {
    pub async fn connect(
        address: &Address,
        suite: Option<Suite>,
        settings: &Settings,
        meant: Meant,
    ) -> Result<(Self, Identity)> {
        let login = Login::new(settings, suite)?;
        let mut ipmi = Self { link: Link::to(&address.authority()).await?, login, session: None };
        match ipmi.identity().await.and_then(|identity| meant.check(&identity).map(|()| identity)) {
            Ok(identity) => Ok((ipmi, identity)),
            Err(error) => {
                ipmi.close().await;
                Err(error)
            }
        }
    }

    async fn identity(&mut self) -> Result<Identity> {
        let response = self.send(GET_SYSTEM_GUID, &[]).await?;
        if response.is_busy() {
            // That is not the same as having no GUID, which would pass for any machine.
            return Err(response.refusal(GET_SYSTEM_GUID));
        }
        let guid = response.data_for(GET_SYSTEM_GUID).ok().and_then(|data| data.first_chunk().copied());
        Ok(guid.map(Identity::from_ipmi).unwrap_or_default())
    }

    pub async fn power(&mut self) -> Result<Power> {
        match self.call(GET_CHASSIS_STATUS, &[]).await?.first() {
            Some(state) if state & 1 == 1 => Ok(Power::On),
            Some(_) => Ok(Power::Off),
            None => Err(Error::Refused("the BMC reports no power state".into())),
        }
    }

    pub async fn switch(&mut self, on: bool) -> Result<()> {
        self.call(CHASSIS_CONTROL, &[on.into()]).await.map(drop)
    }

    pub async fn set_boot(&mut self, boot: Boot) -> Result<()> {
        let mode = match boot.mode {
            Some(Mode::Uefi) => EFI,
            Some(Mode::Bios) => 0,
            None => self.boot_flags().await?.map_or(0, |[flags, _]| flags & EFI),
        };
        // A BMC need not have these two, so their completion codes do not count.
        self.send(SET_BOOT_OPTIONS, &KEEP_FLAGS_PAST_60_SECONDS).await?;
        self.send(SET_BOOT_OPTIONS, &MARK_AS_UNSEEN_BY_FIRMWARE).await?;
        let flags = |lasting| [BOOT_FLAGS, VALID | mode | lasting, selector(boot.device), 0, 0, 0];
        if boot.is_persistent && self.send(SET_BOOT_OPTIONS, &flags(PERSISTENT)).await?.is_success() {
            return Ok(());
        }
        self.call(SET_BOOT_OPTIONS, &flags(0)).await.map(drop)
    }

    pub async fn read_back(&mut self, device: Device) -> Result<Override> {
        Ok(match self.boot_flags().await? {
            Some([_, chosen]) if chosen & DEVICE_MASK != selector(device) => Override::Dropped,
            Some([flags, _]) if flags & VALID == 0 => Override::Doubtful,
            _ => Override::Kept,
        })
    }

    async fn boot_flags(&mut self) -> Result<Option<[u8; 2]>> {
        let response = self.send(GET_BOOT_OPTIONS, &[BOOT_FLAGS, 0, 0]).await?;
        Ok(match response.data_for(GET_BOOT_OPTIONS).as_deref() {
            Ok(&[_version, _parameter, flags, device, ..]) => Some([flags, device]),
            _ => None,
        })
    }

    pub async fn close(self) {
        if let Some(session) = self.session {
            session.close(&self.link).await;
        }
    }

    async fn call(&mut self, command: Command, data: &[u8]) -> Result<Vec<u8>> {
        self.send(command, data).await?.data_for(command)
    }

    async fn send(&mut self, command: Command, data: &[u8]) -> Result<Response> {
        let mut pauses = PAUSES_WHILE_BUSY_MS.into_iter();
        let mut has_begun_again = false;
        loop {
            match self.attempt(command, data).await {
                // A BMC is silent towards a session that it has forgotten, as after a minute's rest or a restart.
                Err(Error::Unreachable(_)) if !has_begun_again => has_begun_again = true,
                Ok(response) if response.is_busy() => match pauses.next() {
                    Some(pause) => sleep(Duration::from_millis(pause)).await,
                    None => return Ok(response),
                },
                outcome => return outcome,
            }
        }
    }

    async fn attempt(&mut self, command: Command, data: &[u8]) -> Result<Response> {
        let session = match &mut self.session {
            Some(session) => session,
            none => none.insert(self.login.open(&self.link).await?),
        };
        let outcome = session.send(&self.link, command, data).await;
        if outcome.is_err() {
            self.session = None;
        }
        outcome
    }
}

fn selector(device: Device) -> u8 {
    match device {
        Device::Network => 0x04,
        Device::Disk => 0x08,
    }
}
