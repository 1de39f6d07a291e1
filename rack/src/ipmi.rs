//! OpenIPMI's `ipmi_sim`, which has cipher suite 3 and not 17.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use uuid::Uuid;

use crate::launcher::Launcher;
use crate::{PASSWORD, Tools, USERNAME};

const HOOK: &str = r#"echo "$*" >requests && read -r reply <replies && printf %s "$reply""#;
const CONTROLLER: &str = "mc_setbmc 0x20
mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
mc_enable 0x20
";
const PRESENCE_PING: [u8; 12] = [0x06, 0x00, 0xff, 0x06, 0x00, 0x00, 0x11, 0xbe, 0x80, 0x00, 0x00, 0x00];

pub fn prepare(tools: &Tools, launcher: &Launcher, dir: &Path, uuid: Uuid, address: SocketAddr) -> Command {
    // In the byte order of SMBIOS, as on most real boards.
    let (guid, ip, port) = (hex::encode(uuid.to_bytes_le()), address.ip(), address.port());
    let config = format!(
        r#"name "bmc"
set_working_mc 0x20
startlan 1
  addr {ip} {port}
  priv_limit admin
  allowed_auths_callback md5
  allowed_auths_user md5
  allowed_auths_operator md5
  allowed_auths_admin md5
  guid {guid}
endlan
chassis_control "sh hook.sh"
user 2 true "{USERNAME}" "{PASSWORD}" admin 10 md5
"#
    );
    for (name, content) in [("lan.conf", config.as_str()), ("controller.emu", CONTROLLER), ("hook.sh", HOOK)] {
        fs::write(dir.join(name), content).unwrap();
    }
    let mut command = launcher.command(tools.ipmi_sim());
    command.args(["-c", "lan.conf", "-f", "controller.emu", "-s", ".", "-n"]);
    command.env("LD_LIBRARY_PATH", tools.ipmi_libraries());
    command
}

pub fn is_listening(address: SocketAddr) -> bool {
    let socket = UdpSocket::bind((address.ip(), 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    socket.connect(address).unwrap();
    socket.send(&PRESENCE_PING).and_then(|_| socket.recv(&mut [0; 64])).is_ok()
}
