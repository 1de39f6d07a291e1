//! OpenStack's sushy-tools, over HTTPS with a certificate that it has signed itself.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use ring::digest::{SHA256, digest};
use serde_json::json;
use uuid::Uuid;

use crate::launcher::Launcher;
use crate::{PASSWORD, Tools, USERNAME};

/// Gives the certificate's SHA-256.
pub fn make_certificate(dir: &Path, address: SocketAddr) -> String {
    let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    fs::write(dir.join("bmc.crt"), made.cert.pem()).unwrap();
    fs::write(dir.join("bmc.key"), made.signing_key.serialize_pem()).unwrap();
    hex::encode(digest(&SHA256, made.cert.der()))
}

pub fn prepare(tools: &Tools, launcher: &Launcher, dir: &Path, uuid: Uuid, address: SocketAddr) -> Command {
    let settings = json!({
        "ip": address.ip(), "port": address.port(), "uuid": uuid.to_string(),
        "username": USERNAME, "password": PASSWORD,
    });
    fs::write(dir.join("redfish.json"), settings.to_string()).unwrap();
    fs::write(dir.join("redfish.py"), include_str!("redfish.py")).unwrap();
    let mut command = launcher.command(tools.python());
    command.args(["-I", "redfish.py"]);
    command
}

pub fn is_listening(address: SocketAddr) -> bool {
    TcpStream::connect(address).is_ok()
}
