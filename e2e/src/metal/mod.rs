//! A rack on the test's [`Lan`]: Slipway set up for network boot, and the manifests of its machines.

pub mod pretender;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};
use slipway_api::metal::GROUP;
use slipway_rack::{Bmc, Disk, Firmware, PASSWORD, Server, Spec, Tools, USERNAME};

use crate::lan::{BRIDGE, HOST, Lan};
use crate::tools::{self, Daemon, tool};
use crate::{Kubectl, Slipway, eventually, system, until, within};

/// For what waits on a guest under software emulation.
pub const GUEST_PATIENCE: Duration = Duration::from_mins(15);
pub const HTTP_PORT: u16 = 8090;

/// It must be dropped before its [`Slipway`], and after its servers.
pub struct Bed {
    pub management: Kubectl,
    /// What Slipway serves.
    pub dir: PathBuf,
    _router: Daemon,
    pub lan: Lan,
}

impl Bed {
    /// Starts Slipway as the LAN's DHCP server. `settings` are merged over that.
    pub fn start(slipway: &mut Slipway, settings: Value) -> Self {
        let (lan, dir, built) = (Lan::around(slipway), slipway.path("metal"), built_images());
        fs::create_dir_all(dir.join("images")).unwrap();
        symlink(built.join("boot"), dir.join("boot")).unwrap();
        for image in fs::read_dir(built.join("images")).into_iter().flatten().flatten() {
            symlink(image.path(), dir.join("images").join(image.file_name())).unwrap();
        }
        pretender::make_room();
        slipway.use_site_address(HOST);
        slipway.up();
        let bed = Self { management: slipway.management(), dir, _router: advertise(), lan };

        let subnet = json!({"cidr": "198.51.100.0/24", "start": "198.51.100.100", "end": "198.51.100.199"});
        let mut all = json!({"interfaces": [BRIDGE], "dhcp": "Server", "subnets": [subnet], "namespaces": ["default"]});
        json_patch::merge(&mut all, &settings);
        eventually("Provider metal exists", || bed.management.try_run("get provider metal"));
        bed.management.patch("provider metal", json!({"spec": {"metal": all}}));
        bed.wait_until_serving();
        let credentials = json!({"username": USERNAME, "password": PASSWORD});
        bed.apply(
            &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bmc"}, "stringData": credentials}),
        );
        bed.apply(&network("lan", "198.51.100.0/24", ["198.51.100.1", "198.51.100.10", "198.51.100.99"]));
        bed
    }

    #[track_caller]
    pub fn wait_until_serving(&self) {
        let conditions = || self.management.get("provider metal")["status"]["conditions"].take();
        let all_hold = |all: &Value| all.as_array().is_some_and(|all| all.iter().all(|one| one["status"] == "True"));
        until("Provider metal is ready", conditions, all_hold);
    }

    /// By server-side apply, which a new kind does not hold up.
    #[track_caller]
    pub fn apply(&self, manifest: &Value) {
        let line = "apply --server-side --force-conflicts -f -";
        self.management.attempt(line, &[], manifest.to_string().as_bytes()).unwrap();
    }

    /// Waits until a field of an object has this value, and returns the object.
    #[track_caller]
    pub fn wait_for(&self, object: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        let wanted = wanted.into();
        within(GUEST_PATIENCE, &format!("{object} has {pointer} {wanted}"), || {
            let seen = self.management.get(object);
            if seen.pointer(pointer).unwrap_or(&Value::Null) == &wanted {
                return Ok(seen);
            }
            std::thread::sleep(Duration::from_millis(300));
            Err(seen["status"].to_string())
        })
    }

    /// It is off.
    pub fn server(&self, spec: Spec) -> Server {
        let tools = Tools::find().expect("the BMC emulators are missing; run `cargo xtask test`");
        Server::start(&tools, &self.dir.with_file_name(&spec.name), spec)
    }

    /// Puts a file among Slipway's images, and returns how an instance names it.
    pub fn add_image(&self, name: &str, bytes: &[u8]) -> Value {
        fs::write(self.dir.join("images").join(name), bytes).unwrap();
        json!({"name": name, "checksum": format!("sha256:{}", slipway_programs::sha256(bytes))})
    }
}

/// Where xtask has had Slipway build its images.
pub fn built_images() -> PathBuf {
    let dir = tools::cache().cache_dir.join("metal");
    assert!(dir.join("boot/initrd").is_file(), "the boot image is missing; run `cargo xtask test`");
    dir
}

/// With no IPv6 router on its link, iPXE waits a quarter of a minute for one. This one routes nothing.
fn advertise() -> Daemon {
    system(&format!("ip address add fd00:51::1/64 dev {BRIDGE} nodad"));
    let flags = format!(
        "--keep-in-foreground --conf-file=/dev/null --pid-file= --port=0 --leasefile-ro --interface={BRIDGE} \
         --log-facility=- --enable-ra --dhcp-range=fd00:51::,ra-only --ra-param={BRIDGE},60,0"
    );
    Daemon(tool("dnsmasq").args(flags.split(' ')).stderr(Stdio::null()).spawn().unwrap())
}

/// Server `number`, with one disk. Its UUID reads differently with its bytes swapped.
pub fn spec(number: u16, firmware: Firmware, bmc: Bmc) -> Spec {
    Spec {
        name: format!("server-{number}"),
        uuid: uuid(number),
        macs: vec![mac(number)],
        memory_mib: 512,
        cpus: 1,
        disks: vec![Disk { serial: "FIRST".to_owned(), bytes: 4 << 30, is_read_only: false }],
        firmware,
        bmc,
        bridge: BRIDGE.to_owned(),
        use_kvm: false,
    }
}

pub fn uuid(number: u16) -> String {
    format!("01020304-0506-4708-890a-0b0c0d0e{number:04x}")
}

pub fn mac(number: u16) -> String {
    format!("52:54:00:51:{:02x}:{:02x}", number >> 8, number & 0xff)
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{GROUP}/v1alpha1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

pub fn network(name: &str, cidr: &str, [gateway, start, end]: [&str; 3]) -> Value {
    let spec = json!({"cidr": cidr, "gateway": gateway, "start": start, "end": end, "nameservers": [gateway]});
    object("BareMetalNetwork", name, spec)
}

pub fn network_ref(name: &str) -> Value {
    json!({"group": GROUP, "kind": "BareMetalNetwork", "name": name})
}

/// Accepts server `number`. `fields` are merged over its spec.
pub fn hardware(number: u16, fields: Value) -> Value {
    let nics = json!([{"name": "eth0", "primary": true, "networkRef": network_ref("lan")}]);
    let mut spec =
        json!({"systemUUID": uuid(number), "canProvision": true, "rootDisk": {"serial": "FIRST"}, "nics": nics});
    json_patch::merge(&mut spec, &fields);
    object("BareMetalHardware", &format!("server-{number}"), spec)
}

/// The fields of a BareMetalHardware for a server's BMC.
pub fn bmc_of(server: &Server) -> Value {
    let (address, fingerprint) = (server.bmc_address(), server.certificate_sha256());
    json!({"bmc": {"address": address, "credentialsSecret": "bmc", "certificateSHA256": fingerprint}})
}

pub fn instance(name: &str, spec: Value) -> Value {
    object("BareMetalInstance", name, spec)
}

/// A MetalNodeClass and a NodePool, both named `metal`. The pool gives up its nodes as soon as it can.
pub fn class_and_pool() -> [Value; 2] {
    let node = json!({"nodeClassRef": {"group": "slipway.dev", "kind": "MetalNodeClass", "name": "metal"}, "requirements": []});
    let pool =
        json!({"template": {"spec": node}, "disruption": {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}});
    [("slipway.dev/v1alpha1", "MetalNodeClass", json!({})), ("karpenter.sh/v1", "NodePool", pool)]
        .map(|(version, kind, spec)| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "metal"}, "spec": spec}))
}
