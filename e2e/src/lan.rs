//! A site's network: a bridge on the test's "host", and namespaces that are plugged into it. It leads nowhere.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use slipway_host::NetNamespace;

use crate::tools::{run, tool};
use crate::{Slipway, system, until};

/// The host's address, in a /24.
pub const HOST: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 1);
pub const BRIDGE: &str = "lan";

/// It must be dropped before its [`Slipway`].
pub struct Lan {
    /// Where its namespaces are kept.
    dirs: Mutex<Vec<PathBuf>>,
}

impl Lan {
    /// The installation is proof that this thread has a network of its own.
    pub fn around(_host: &Slipway) -> Self {
        // A bridge with no address of its own changes it as ports come and go, which neighbours do not notice.
        system(&format!("ip link add {BRIDGE} address 02:00:00:00:00:01 up type bridge"));
        system(&format!("ip address add {HOST}/24 dev {BRIDGE}"));
        Self { dirs: Mutex::default() }
    }

    /// Makes a namespace in `dir`, with `address` on its `eth0` and the host as its gateway.
    pub fn plug_in(&self, dir: &Path, address: Ipv4Addr) -> NetNamespace {
        let namespace = NetNamespace::ensure(dir).unwrap();
        let port = {
            let mut dirs = self.dirs.lock().unwrap();
            dirs.push(dir.to_owned());
            format!("port{}", dirs.len())
        };
        let pair = format!("link add {port} master {BRIDGE} up type veth peer name eth0 netns");
        run(tool("ip").args(pair.split(' ')).arg(dir.join("namespace")));
        let inside = || {
            system("ip link set lo up");
            system(&format!("ip address add {address}/24 dev eth0"));
            system("ip link set eth0 up");
            Ok(system(&format!("ip route add default via {HOST}")))
        };
        namespace.within(inside).unwrap();
        let shown = || system(&format!("ip -details link show {port}"));
        until("the port forwards", shown, |shown| shown.contains("state forwarding"));
        namespace
    }
}

impl Drop for Lan {
    fn drop(&mut self) {
        for dir in self.dirs.get_mut().into_iter().flatten() {
            let _ = NetNamespace::remove(dir);
        }
    }
}
