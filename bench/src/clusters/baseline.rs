//! B: the same kube-apiserver with no Slipway around it, from spawn to `/readyz`, on an empty prefix of a running etcd.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rcgen::{CertificateParams, DnType, KeyPair};
use slipway_e2e::Slipway;
use slipway_e2e::api::{Api, poll};
use slipway_e2e::tools::Daemon;

pub struct Baseline {
    dir: tempfile::TempDir,
    api_server: PathBuf,
    api: Api,
    _etcd: Daemon,
}

fn start(program: &Path, dir: &Path, flags: &str) -> Daemon {
    let mut command = Command::new(program);
    command.args(flags.split_whitespace()).current_dir(dir).stdout(Stdio::null()).stderr(Stdio::null());
    Daemon(command.spawn().unwrap())
}

impl Baseline {
    pub fn new(slipway: &Slipway) -> Self {
        let (dir, key) = (tempfile::tempdir_in(slipway.path("")).unwrap(), KeyPair::generate().unwrap());
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let certificate = params.self_signed(&key).unwrap().pem();
        for (name, pem) in [("crt", &certificate), ("key", &key.serialize_pem()), ("pub", &key.public_key_pem())] {
            fs::write(dir.path().join(name), pem).unwrap();
        }
        let etcd = slipway.record()["etcd"].as_str().map_or_else(|| slipway.program("etcd"), PathBuf::from);
        let etcd = start(&etcd, dir.path(), "--data-dir=data");
        poll("etcd listens", || TcpStream::connect("127.0.0.1:2379").is_ok());
        let identity = certificate.clone() + &key.serialize_pem();
        let api = Api::new("https://127.0.0.1:6443", certificate.as_bytes(), identity.as_bytes());
        Self { dir, api_server: slipway.program("kube-apiserver"), api, _etcd: etcd }
    }

    pub fn cold_start(&self, round: usize) -> Duration {
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:2379 --etcd-prefix=/round{round} --service-cluster-ip-range=10.96.0.0/16
             --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
             --client-ca-file=crt --tls-cert-file=crt --tls-private-key-file=key --authorization-mode=Node,RBAC
             --service-account-key-file=pub --service-account-signing-key-file=key --service-account-issuer=bench"
        );
        let began = Instant::now();
        let _server = start(&self.api_server, self.dir.path(), &flags);
        poll("the bare API server is ready", || self.api.get("/readyz").is_some());
        began.elapsed()
    }
}
