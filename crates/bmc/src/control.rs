//! Brings a machine to a state and sees that it got there, in the same way for both protocols.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::ipmi::Ipmi;
use crate::redfish::Redfish;
use crate::{Boot, Error, Result};

/// Some BMCs acknowledge a command and forget it, above all just after another.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(12);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);
const MOST_REFUSALS: u32 = 3;
/// For BMCs that store an override in the background.
const TIME_TO_STORE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Power {
    On,
    Off,
    Rising,
    Falling,
}

/// What a BMC says of the boot override that it was given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Override {
    /// Or it cannot be read.
    Kept,
    /// The right device, but not in force. Some BMCs always say so, and obey all the same.
    Doubtful,
    Dropped,
}

/// Whether a command that seems to have had no effect may be sent again.
#[derive(PartialEq)]
pub enum Repeat {
    Safe,
    /// It is a press of the power button, which a second one would undo.
    Never,
}

pub enum Driver {
    Ipmi(Box<Ipmi>),
    Redfish(Box<Redfish>),
}

impl Driver {
    pub async fn start(&mut self, boot: Boot, deadline: Instant) -> Result<()> {
        let mut polls = Polls::until(deadline);
        loop {
            match self.power().await? {
                Power::On => return Ok(()),
                Power::Off => break,
                changing => polls.wait(changing).await?,
            }
        }
        self.insist_on(boot).await?;
        self.reach(Power::On, deadline).await
    }

    pub async fn reach(&mut self, goal: Power, deadline: Instant) -> Result<()> {
        let mut polls = Polls::until(deadline);
        let (mut ask_at, mut refusals) = (Some(Instant::now()), 0);
        loop {
            let power = self.power().await?;
            if power == goal {
                return Ok(());
            }
            // A machine on its way down may be hung in a graceful shutdown, so only the way up is left alone.
            let is_under_way = (power, goal) == (Power::Rising, Power::On);
            if is_under_way || ask_at.is_none_or(|time| Instant::now() < time) {
                polls.wait(power).await?;
                continue;
            }
            match self.switch(goal == Power::On).await {
                Ok(repeat) => ask_at = (repeat == Repeat::Safe).then(|| Instant::now() + ASK_AGAIN_AFTER),
                // BMCs refuse while the power is changing, and when it has just become what is asked for.
                Err(Error::Refused(why)) if refusals < MOST_REFUSALS => {
                    tracing::debug!(why, "the BMC refused to switch the power");
                    refusals += u32::from(matches!(power, Power::On | Power::Off));
                    ask_at = Some(Instant::now() + PAUSE_AFTER_REFUSAL);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// A machine is not started when it is known that it would boot from something else.
    async fn insist_on(&mut self, boot: Boot) -> Result<()> {
        let mut seen = Override::Dropped;
        for boot in [boot, boot, Boot { is_persistent: true, ..boot }] {
            self.set_boot(boot).await?;
            seen = self.read_back(boot).await?;
            if seen == Override::Dropped {
                sleep(TIME_TO_STORE).await;
                seen = self.read_back(boot).await?;
            }
            if seen == Override::Kept {
                break;
            }
            tracing::debug!(?boot, ?seen, "the BMC does not confirm the boot override");
        }
        match seen {
            Override::Dropped => Err(Error::Refused("the BMC accepts the boot device, but does not keep it".into())),
            Override::Kept | Override::Doubtful => Ok(()),
        }
    }

    pub async fn power(&mut self) -> Result<Power> {
        match self {
            Self::Ipmi(ipmi) => ipmi.power().await,
            Self::Redfish(redfish) => redfish.power().await,
        }
    }

    async fn switch(&mut self, on: bool) -> Result<Repeat> {
        match self {
            Self::Ipmi(ipmi) => ipmi.switch(on).await.map(|()| Repeat::Safe),
            Self::Redfish(redfish) => redfish.switch(on).await,
        }
    }

    async fn set_boot(&mut self, boot: Boot) -> Result<()> {
        match self {
            Self::Ipmi(ipmi) => ipmi.set_boot(boot).await,
            Self::Redfish(redfish) => redfish.set_boot(boot).await,
        }
    }

    async fn read_back(&mut self, boot: Boot) -> Result<Override> {
        match self {
            Self::Ipmi(ipmi) => ipmi.read_back(boot.device).await,
            Self::Redfish(redfish) => redfish.read_back(boot.device).await,
        }
    }
}

/// Pauses that grow from 50 ms to half a second.
struct Polls {
    pause: Duration,
    deadline: Instant,
}

impl Polls {
    fn until(deadline: Instant) -> Self {
        Self { pause: Duration::from_millis(50), deadline }
    }

    async fn wait(&mut self, seen: Power) -> Result<()> {
        if Instant::now() >= self.deadline {
            let state = match seen {
                Power::On => "on",
                Power::Off => "off",
                Power::Rising => "powering on",
                Power::Falling => "powering off",
            };
            return Err(Error::Refused(format!("the BMC says that the machine is still {state}")));
        }
        sleep(self.pause).await;
        self.pause = self.pause.mul_f32(1.25).min(Duration::from_millis(500));
        Ok(())
    }
}
