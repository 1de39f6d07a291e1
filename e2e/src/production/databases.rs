//! Debian's PostgreSQL and MariaDB, on the management cluster's router, where its pods reach them.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::{Value, json};
use slipway_host::{Network, files};

use super::{Production, images};
use crate::tools::{self, Daemon, run, tool};
use crate::{outcome, until};

const PASSWORD: &str = "a password/with:odd@characters";

/// It has a DataStore of its name. It must be dropped before its [`Production`].
pub struct Database {
    network: Network,
    client: PathBuf,
    _server: Daemon,
}

impl Database {
    /// It takes only connections with TLS, a client certificate and a password.
    pub fn postgres(production: &Production) -> Self {
        let (dir, network) = prepare(production, "postgres");
        let programs = files::entries(&unpacked("usr/lib/postgresql")).unwrap().remove(0).join("bin");
        // It refuses to run as root.
        let unprivileged = |program: &str| {
            let mut command = tool("unshare");
            command.args(["--user", "--map-user=65534"]).arg(programs.join(program)).current_dir(&dir);
            command
        };
        fs::write(dir.join("password"), PASSWORD).unwrap();
        run(unprivileged("initdb").args([
            "--no-sync",
            "--locale=C",
            "--encoding=UTF8",
            "--username=postgres",
            "--pwfile=password",
            "data",
        ]));
        let tls = write_certificates(&dir.join("data"), network.router());
        let rules = "hostssl all all all scram-sha-256 clientcert=verify-ca\nhost all postgres 127.0.0.1/32 trust\n";
        fs::write(dir.join("data/pg_hba.conf"), rules).unwrap();
        let settings =
            ["--listen_addresses=*", "--unix_socket_directories=", "--ssl=on", "--ssl_ca_file=ca.crt", "--jit=off"];
        let server = start(&network, &dir, unprivileged("postgres").args(["-D", "data"]).args(settings));
        register(production, "postgres", json!({"driver": "PostgreSQL", "tlsConfig": tls}), "postgres", &network, 5432);
        Self { network, client: programs.join("psql"), _server: server }
    }

    pub fn mariadb(production: &Production) -> Self {
        let (dir, network) = prepare(production, "mariadb");
        let base = format!("--basedir={}", unpacked("usr").display());
        let options = ["--no-defaults", &base, "--datadir=./data", "--user=root", "--skip-name-resolve"];
        run(Command::new(unpacked("usr/bin/mariadb-install-db")).args(options).arg("--skip-test-db").current_dir(&dir));
        let admin =
            format!("CREATE USER admin IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO admin WITH GRANT OPTION;\n");
        fs::write(dir.join("data/admin.sql"), admin).unwrap();
        let mut server = Command::new(unpacked("usr/sbin/mariadbd"));
        server.args(options).arg(format!("--datadir={}", dir.join("data").display()));
        let server = start(&network, &dir, server.args(["--socket=./socket", "--init-file=admin.sql"]));
        register(production, "mariadb", json!({"driver": "MySQL"}), "admin", &network, 3306);
        Self { network, client: unpacked("usr/bin/mariadb"), _server: server }
    }

    /// As the administrator, or as a user with that password. In PostgreSQL, that is the database of the user's name.
    pub fn ask(&self, login: Option<[&str; 2]>, statement: &str) -> Result<String, String> {
        let mut client = Command::new(&self.client);
        if self.client.ends_with("psql") {
            client.env("PGDATABASE", login.map_or("postgres", |[user, _]| user)).args([
                "--host=127.0.0.1",
                "--username=postgres",
                "--tuples-only",
                "--no-align",
                "--command",
                statement,
            ]);
        } else {
            let [user, password] = login.unwrap_or(["admin", PASSWORD]);
            client.args([
                "--no-defaults",
                "--host=127.0.0.1",
                "--skip-column-names",
                "--user",
                user,
                "--execute",
                statement,
            ]);
            client.env("MYSQL_PWD", password);
        }
        outcome(self.network.namespace.within(|| client.output()).unwrap()).map_err(|(_, complaint)| complaint)
    }
}

fn unpacked(path: &str) -> PathBuf {
    let path = tools::cache().cache_dir.join("databases").join(path);
    assert!(path.exists(), "{} is missing; run `cargo xtask test --full`", path.display());
    path
}

fn prepare(production: &Production, name: &str) -> (PathBuf, Network) {
    let dir = production.outer.path(name);
    fs::create_dir(&dir).unwrap();
    production.load([images::kine()]);
    (dir, production.network())
}

/// In a namespace of processes, so that its children end with it.
fn start(network: &Network, dir: &Path, server: &mut Command) -> Daemon {
    let (mut command, log) = (tool("unshare"), File::create(dir.join("log")).unwrap());
    command.args(["--pid", "--kill-child", "--mount-proc", "sh", "-c", "\"$@\" & wait", "sh"]);
    command
        .arg(server.get_program())
        .args(server.get_args())
        .current_dir(dir)
        .stdout(log.try_clone().unwrap())
        .stderr(log);
    Daemon(network.namespace.within(|| command.spawn()).unwrap())
}

fn content(text: &str) -> Value {
    json!({"content": BASE64_STANDARD.encode(text)})
}

fn register(production: &Production, name: &str, mut spec: Value, user: &str, network: &Network, port: u16) {
    let hub = &production.hub;
    hub.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": PASSWORD}}));
    let password = json!({"secretReference": {"namespace": "default", "name": name, "keyPath": "password"}});
    spec["basicAuth"] = json!({"username": content(user), "password": password});
    spec["endpoints"] = json!([format!("{}:{port}", network.router())]);
    hub.apply(&json!({"apiVersion": "kamaji.clastix.io/v1alpha1", "kind": "DataStore", "metadata": {"name": name}, "spec": spec}));
    until(
        "the DataStore is ready",
        || hub.get(&format!("datastore {name}"))["status"].take(),
        |status| status["ready"] == true,
    );
}

/// Returns a DataStore's `tlsConfig`.
fn write_certificates(dir: &Path, server: Ipv4Addr) -> Value {
    let (mut own, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    own.distinguished_name.push(DnType::CommonName, "authority");
    let (authority, issuer) = (own.self_signed(&key).unwrap().pem(), Issuer::new(own, key));
    let issue = |hosts: Vec<String>| {
        let key = KeyPair::generate().unwrap();
        (CertificateParams::new(hosts).unwrap().signed_by(&key, &issuer).unwrap().pem(), key.serialize_pem())
    };
    let ((certificate, key), client) = (issue(vec![server.to_string()]), issue(Vec::new()));
    for (name, text) in [("ca.crt", &authority), ("server.crt", &certificate), ("server.key", &key)] {
        fs::write(dir.join(name), text).unwrap();
        fs::set_permissions(dir.join(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    json!({
        "certificateAuthority": {"certificate": content(&authority)},
        "clientCertificate": {"certificate": content(&client.0), "privateKey": content(&client.1)},
    })
}
