//! A bucket in moto's server, which checks no signature.

use std::process::{Command, Stdio};

use reqwest::Method;
use reqwest::blocking::Client;

use crate::tools::{Daemon, cache};
use crate::{Slipway, eventually};

pub const ENDPOINT: &str = "http://127.0.0.1:9000";
pub const NAME: &str = "backups";

pub struct Bucket {
    client: Client,
    _server: Daemon,
}

impl Bucket {
    /// The installation is proof that this thread has a network of its own.
    pub fn start(_host: &Slipway) -> Self {
        slipway_programs::tls_provider();
        let mut server = Command::new(cache().cache_dir.join("python/bin/python"));
        server.args(["-B", "-m", "moto.server", "--host", "127.0.0.1", "--port", "9000"]).env_clear();
        let _server = Daemon(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        let bucket = Self { client: Client::builder().no_proxy().build().unwrap(), _server };
        eventually("the bucket is made", || bucket.call(Method::PUT, ""));
        bucket
    }

    pub fn keys(&self) -> Vec<String> {
        let listing = String::from_utf8(self.call(Method::GET, "?list-type=2").unwrap()).unwrap();
        listing.split("<Key>").skip(1).map(|rest| rest.split('<').next().unwrap().to_owned()).collect()
    }

    pub fn get(&self, key: &str) -> Vec<u8> {
        self.call(Method::GET, &format!("/{key}")).unwrap()
    }

    fn call(&self, method: Method, rest: &str) -> reqwest::Result<Vec<u8>> {
        let request = self.client.request(method, format!("{ENDPOINT}/{NAME}{rest}"));
        let owner =
            "AWS4-HMAC-SHA256 Credential=any/20260101/us-east-1/s3/aws4_request, SignedHeaders=host, Signature=0";
        Ok(request.header("authorization", owner).send()?.error_for_status()?.bytes()?.to_vec())
    }
}
