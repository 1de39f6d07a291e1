//! The public interface, against other people's emulators and against BMCs of our own that misbehave.

#![allow(clippy::unwrap_used, reason = "what helps a test fails as a test does")]

mod emulators;
mod ipmi;
mod redfish;

use std::io::Write;
use std::time::Duration;

use slipway_bmc::{Boot, Device, Error, Mode, Settings, Trust};
use slipway_rack::{PASSWORD, USERNAME};

/// It reads differently in each byte order.
const UUID: &str = "01020304-0506-0708-090a-0b0c0d0e0f10";
const OTHER_UUID: &str = "11121314-1516-1718-191a-1b1c1d1e1f20";
const NETWORK: Boot = Boot { device: Device::Network, mode: Some(Mode::Uefi), is_persistent: false };
const DISK: Boot = Boot { device: Device::Disk, mode: Some(Mode::Bios), is_persistent: true };

fn settings(address: String) -> Settings {
    Settings { address, username: USERNAME.into(), password: PASSWORD.into(), trust: Trust::System, uuid: UUID.into() }
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, Error>, reason: &str, words: &str) {
    let Err(error) = outcome else { panic!("it did not fail with {reason}") };
    let message = error.to_string();
    assert!(error.reason() == reason && message.contains(words) && !message.contains(PASSWORD), "{error:?}");
}

fn skip<T>(why: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    // Not `eprintln`, which the test runner would hide.
    let _ = writeln!(std::io::stderr(), "SKIPPED: {why}");
    None
}

/// A paused clock leaps to the next timer even while a socket is ready. This keeps each leap short.
async fn in_small_steps<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(outcome) = tokio::time::timeout(Duration::from_millis(2), &mut work).await {
            return outcome;
        }
    }
}

#[test]
fn settings_show_no_password() {
    for address in ["ipmi://b.test".to_owned(), format!("ipmi://admin:{PASSWORD}@b.test")] {
        let shown = format!("{:?}", settings(address));
        assert!(shown.contains(UUID) && !shown.contains(PASSWORD), "{shown}");
    }
}
