//! iPXE's scripts. A machine boots the agent, unless it has an instance's system on its disk.

use http::StatusCode;
use jiff::Timestamp;
use slipway_api::metal::instance::Phase;
use slipway_api::metal::work::Work;
use slipway_api::metal::{BareMetalHardware, NO_UUID};
use slipway_metal_protocol::argument::{CERTIFICATE, SERVER, TICKET};
use slipway_netboot::{Peer, SCRIPT_PATH};

use super::Server;
use super::http::{Answer, BOOT_FILES_PATH, Ends, bad_request, whole};
use super::keys::Ticket;

pub const KERNEL: &str = "vmlinuz";
pub const INITRD: &str = "initrd";

/// After `exit 0`, UEFI opens its menu instead of trying the next device.
const FROM_DISK: &str = "iseq ${platform} efi && exit 1 || exit 0";

impl Server {
    pub async fn script(&self, ends: Ends, query: &str) -> Answer {
        let given =
            |name: &str| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).map(|pair| pair.1);
        let script = |lines: &str| Ok(whole(StatusCode::OK, format!("#!ipxe\n{lines}\n")));
        // In full, since some builds of iPXE resolve no relative URL in a script.
        let base = format!("http://{}:{}", ends.own, self.settings.http_port());
        let Some(uuid) = given("systemUUID") else {
            return script(&format!("chain {base}{SCRIPT_PATH}?systemUUID=${{uuid}}&mac=${{netX/mac}}"));
        };
        let uuid = read_uuid(&uuid).ok_or_else(|| bad_request("systemUUID is not a UUID"))?;
        let mac = mac_of(ends.peer).or_else(|| read_mac(&given("mac")?));
        let mac = mac.ok_or_else(|| bad_request("mac is not a MAC address"))?;

        self.world.fresh().await?;
        if self.world.hardware_with(&uuid).iter().any(|hardware| self.is_installed(hardware, &mac)) {
            return script(FROM_DISK);
        }
        let (files, settings) = (format!("{base}{BOOT_FILES_PATH}"), &self.settings);
        let arguments = [
            format!("initrd={INITRD} quiet panic=10 console=tty0 console=ttyS0,115200"),
            settings.kernel_arguments.join(" "),
            format!("BOOTIF=01-{}", mac.replace(':', "-")),
            format!("{SERVER}=https://{}:{}", ends.own, settings.https_port()),
            format!("{CERTIFICATE}={}", self.keys.fingerprint),
            format!("{TICKET}={}", self.keys.sign(&Ticket { uuid, mac, issued: Timestamp::now() })),
        ];
        script(&format!("kernel {files}{KERNEL} {}\ninitrd {files}{INITRD}\nboot", arguments.join(" ")))
    }

    /// A twin with other NICs gets the agent, which is how it is found out.
    fn is_installed(&self, hardware: &BareMetalHardware, mac: &str) -> bool {
        let Some(instance) = self.world.instance_on(hardware).filter(|one| !one.is_deleted()) else { return false };
        let is_written = |work: &Work| work.has_installed() && work.instance_uid == instance.metadata.uid;
        (instance.phase() == Some(Phase::Running) || hardware.work().is_some_and(is_written))
            && hardware.inventory().is_some_and(|inventory| inventory.has_mac(mac))
    }
}

/// Where the network shows it, the caller's word does not count.
pub fn mac_of(peer: Peer) -> Option<String> {
    let Peer::Known(mac) = peer else { return None };
    Some(mac.map(|byte| format!("{byte:02x}")).join(":"))
}

/// Linux reads a UUID of all ones as none at all.
pub fn read_uuid(text: &str) -> Option<String> {
    let uuid = if text.is_empty() { NO_UUID.to_owned() } else { hex_groups(text, '-', &[8, 4, 4, 4, 12])? };
    Some(if uuid.replace('f', "0") == NO_UUID && !uuid.contains('0') { NO_UUID.to_owned() } else { uuid })
}

fn read_mac(text: &str) -> Option<String> {
    hex_groups(text, ':', &[2; 6])
}

fn hex_groups(text: &str, separator: char, lengths: &[usize]) -> Option<String> {
    let is_hex = text.chars().all(|one| one == separator || one.is_ascii_hexdigit());
    (is_hex && text.split(separator).map(str::len).eq(lengths.iter().copied())).then(|| text.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_missing_uuid_is_the_zero_one() {
        for text in ["", NO_UUID, "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF"] {
            assert_eq!(read_uuid(text).unwrap(), NO_UUID);
        }
        let odd = "F0000000-0000-0000-0000-00000000000f";
        assert_eq!(read_uuid(odd), Some(odd.to_lowercase()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn nothing_but_hex_reaches_a_script(place in 0..17_usize, intruder in "[^0-9a-fA-F:-]") {
            let [mut uuid, mut mac] = ["01020304-0506-0708-090a-0b0c0d0e0f10", "02:00:00:00:00:01"].map(str::to_owned);
            prop_assert!(read_uuid(&uuid).is_some() && read_mac(&mac).is_some());
            uuid.replace_range(place..=place, &intruder);
            mac.replace_range(place..=place, &intruder);
            prop_assert_eq!((read_uuid(&uuid), read_mac(&mac)), (None, None));
        }
    }
}
