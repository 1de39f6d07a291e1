//! What a test's "host" is plugged into: a namespace with a name server and registries, and no way further.

use std::fs::{self, File};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use slipway_host::{NetNamespace, files};

use crate::tools::{Daemon, run, tool};
use crate::{Slipway, eventually, system, until};

/// Every name under `example` has this address.
pub const SERVERS: &str = "203.0.113.1";
pub const HOST: &str = "203.0.113.2";
/// The user `me` with the password `hunter2`.
const HTPASSWD: &str = "me:$2b$04$Eh3kvbQsI316cxTQJ3kCI.QLSDDvYHfqHH4DOHrKMVC/Ln1JDkVFa";

pub enum Login {
    None,
    Basic,
    /// With a token for `team/app`, from a service that wants the password.
    Token,
}

pub struct Internet {
    pub namespace: NetNamespace,
    /// As PEM. It has signed the certificate of `registry.example`.
    pub authority: String,
    dir: PathBuf,
    daemons: Vec<Daemon>,
}

impl Internet {
    /// The host resolves names through a stub on its loopback. `registry.example` answers HTTPS, and asks for no login.
    pub fn around(slipway: &Slipway) -> Self {
        NetNamespace::isolate_thread_mounts().unwrap();
        let dir = slipway.path("internet");
        let namespace = neighbour(&dir, "eth0", "203.0.113");
        system(&format!("ip route add default via {SERVERS}"));
        let mut internet = Self { namespace, authority: certify(&dir), dir, daemons: Vec::new() };

        internet.spawn("dns", dnsmasq(SERVERS).arg(format!("--address=/example/{SERVERS}")), 53);
        internet.daemons.push(resolver("127.0.0.53", &format!("--server={SERVERS}")));
        internet.use_resolvers("nameserver 127.0.0.53\n");
        system_mount(&internet.dir.join("resolv.conf"), "/etc/resolv.conf");
        internet.registry(443, Login::None);
        fs::write(internet.dir.join("index.html"), "the internet").unwrap();
        fs::write(internet.dir.join("httpd.conf"), "/token:me:hunter2\n").unwrap();
        internet.spawn("web", tool("busybox").args(["httpd", "-f", "-vv", "-c", "httpd.conf"]), 80);
        internet
    }

    pub fn use_resolvers(&self, config: &str) {
        fs::write(self.dir.join("resolv.conf"), config).unwrap();
    }

    /// Debian's docker-registry. All of them have the same images, and all but the one on port 443 speak plain HTTP.
    pub fn registry(&mut self, port: u16, login: Login) {
        let mut config = json!({
            "version": "0.1",
            "log": {"level": "error"},
            "storage": {"filesystem": {"rootdirectory": self.dir.join("storage")}},
            "http": {"addr": format!(":{port}"), "secret": "none"},
        });
        if port == 443 {
            config["http"]["tls"] = json!({"certificate": "server.crt", "key": "server.key"});
        }
        match login {
            Login::None => {}
            Login::Basic => {
                fs::write(self.dir.join("htpasswd"), HTPASSWD).unwrap();
                config["auth"] = json!({"htpasswd": {"realm": "test", "path": "htpasswd"}});
            }
            Login::Token => {
                let realm = "http://login.example/token";
                config["auth"] =
                    json!({"token": {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": "ca.crt"}});
            }
        }
        fs::write(self.dir.join(format!("{port}.json")), config.to_string()).unwrap();
        self.spawn(&port.to_string(), tool("docker-registry").args(["serve", &format!("{port}.json")]), port);
    }

    pub fn proxy(&mut self, port: u16) {
        fs::write(self.dir.join("proxy.conf"), format!("Port {port}\nListen {SERVERS}\nLogLevel Connect\n")).unwrap();
        fs::write(self.dir.join("hosts"), format!("127.0.0.1 localhost\n{SERVERS} registry.example\n")).unwrap();
        // The host's stub is out of its reach.
        system_mount(&self.dir.join("hosts"), "/etc/hosts");
        self.spawn("proxy", tool("tinyproxy").args(["-d", "-c", "proxy.conf"]), port);
    }

    /// Copies an OCI archive to `registry.example/<name>`.
    pub fn push(&self, archive: &Path, name: &str) {
        let (from, to) = (format!("oci-archive:{}", archive.display()), format!("docker://registry.example/{name}"));
        run(skopeo_copy().arg("--dest-tls-verify=false").args([from, to]));
    }

    /// What a server has printed. A registry's is named after its port.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(format!("{name}.log"))).unwrap()
    }

    fn spawn(&mut self, name: &str, command: &mut Command, port: u16) {
        let log = File::options().append(true).create(true).open(self.dir.join(format!("{name}.log"))).unwrap();
        command.current_dir(&self.dir).stdout(log.try_clone().unwrap()).stderr(log);
        self.daemons.push(Daemon(self.namespace.within(|| command.spawn()).unwrap()));
        eventually(&format!("{name} listens"), || TcpStream::connect((SERVERS, port)).map_err(|_| self.log(name)));
    }
}

impl Drop for Internet {
    fn drop(&mut self) {
        let _ = NetNamespace::remove(&self.dir);
    }
}

/// A namespace with the address `<network>.1` and a route to the host, whose end of the link is `<network>.2`.
pub fn neighbour(dir: &Path, link: &str, network: &str) -> NetNamespace {
    let namespace = NetNamespace::ensure(dir).unwrap();
    run(tool("ip")
        .args(["link", "add", link, "type", "veth", "peer", "name", link, "netns"])
        .arg(dir.join("namespace")));
    let bring_up = |last: u8| {
        // Without IPv6, nothing about the link changes by itself later.
        files::unless_absent(fs::write(format!("/proc/sys/net/ipv6/conf/{link}/disable_ipv6"), "1")).unwrap();
        system(&format!("ip address add {network}.{last}/24 dev {link}"));
        system(&format!("ip link set {link} up"));
    };
    bring_up(2);
    let inside = || {
        bring_up(1);
        system("ip link set lo up");
        Ok(system(&format!("ip route add default via {network}.2")))
    };
    namespace.within(inside).unwrap();
    until("the link is up", || system(&format!("ip link show {link}")), |shown| shown.contains("state UP"));
    namespace
}

/// A dnsmasq on the host's loopback.
pub fn resolver(address: &str, setting: &str) -> Daemon {
    let daemon = Daemon(dnsmasq(address).arg(setting).spawn().unwrap());
    eventually("the resolver listens", || TcpStream::connect((address, 53)));
    daemon
}

pub fn skopeo_copy() -> Command {
    let mut command = tool("skopeo");
    command.args(["--insecure-policy", "copy", "--quiet"]).env("NO_PROXY", "*");
    // So that it keeps its cache in memory, not in /var/lib.
    command.env("_CONTAINERS_ROOTLESS_UID", "1").env("XDG_DATA_HOME", "/dev/null");
    command
}

/// Only this thread, and what it starts, sees it.
pub fn system_mount(from: &Path, at: &str) {
    rustix::mount::mount_bind(from, at).unwrap();
}

fn dnsmasq(address: &str) -> Command {
    let mut command = tool("dnsmasq");
    command.args(
        "--keep-in-foreground --conf-file= --pid-file= --no-resolv --no-hosts --bind-interfaces --user=root".split(' '),
    );
    command.args(["--log-facility=-", &format!("--listen-address={address}")]);
    command
}

/// Writes the registries' keys, and the token that they accept. Returns the authority.
fn certify(dir: &Path) -> String {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "the test's authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let server = CertificateParams::new(["registry.example".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();

    let encode = |part: Value| URL_SAFE_NO_PAD.encode(part.to_string());
    let access = json!([{"type": "repository", "name": "team/app", "actions": ["pull"]}]);
    let signed = [
        encode(json!({"typ": "JWT", "alg": "ES256", "x5c": [STANDARD.encode(server.der())]})),
        encode(json!({"iss": "test", "sub": "me", "aud": "test", "exp": u32::MAX, "access": access})),
    ]
    .join(".");
    let random = ring::rand::SystemRandom::new();
    let signer = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &key.serialize_der(), &random).unwrap();
    let token = format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signer.sign(&random, signed.as_bytes()).unwrap()));

    let token = json!({"token": token}).to_string();
    for (name, content) in [
        ("ca.crt", authority.pem()),
        ("server.crt", server.pem()),
        ("server.key", key.serialize_pem()),
        ("token", token),
    ] {
        fs::write(dir.join(name), content).unwrap();
    }
    authority.pem()
}
