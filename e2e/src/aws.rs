//! An imitation of AWS: moto, behind the proxy in `e2e/aws`, which checks every request and injects faults.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use crate::Slipway;
use crate::tools::{Daemon, cache};

pub const REGION: &str = "us-east-1";
pub const ACCOUNT: &str = "123456789012";
pub const ACCESS_KEY_ID: &str = "not-a-real-key";
pub const SECRET_ACCESS_KEY: &str = "not-a-real-secret";

/// One account in [`REGION`], with moto's default VPC and no images. The instance types are those of
/// `e2e/aws/market.py`. Dropping it fails the test if a request broke the API model or was wrongly signed.
pub struct Cloud {
    endpoint: String,
    server: Mutex<Daemon>,
}

impl Cloud {
    /// The installation is proof that this thread has a network of its own.
    pub fn start(_host: &Slipway) -> Self {
        let python = cache().cache_dir.join("python/bin/python");
        assert!(python.is_file(), "moto is missing; run `cargo xtask test`");
        let mut command = Command::new(python);
        command.args(["-B", concat!(env!("CARGO_MANIFEST_DIR"), "/aws/main.py"), ACCESS_KEY_ID, SECRET_ACCESS_KEY]);
        // Nobody's own AWS settings may reach it.
        command.env_clear().envs([
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false"),
        ]);
        let mut server = Daemon(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        Self { endpoint: read_line(&mut server), server: server.into() }
    }

    /// The URL of every service.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Has boto3 call moto, past the counts and the faults: `call("elbv2", "DescribeListeners", json!({...}))`.
    ///
    /// `PutParameter` may write under `/aws/service/`. In `RegisterImage`, an `ImageLocation` of `amazon/x` or
    /// `111122223333/x` sets the owner.
    #[track_caller]
    pub fn call(&self, service: &str, operation: &str, input: Value) -> Value {
        self.order(json!(["call", service, operation, input]))
    }

    /// An error starts with its code.
    pub fn try_call(&self, service: &str, operation: &str, input: Value) -> Result<Value, String> {
        self.try_order(json!(["call", service, operation, input]))
    }

    /// How often the product has called an action, whatever came of it. Each page counts.
    pub fn calls(&self, action: &str) -> usize {
        self.order(json!(["calls", action])).as_u64().unwrap() as usize
    }

    /// What it sent each time, in boto3's terms.
    pub fn inputs(&self, action: &str) -> Vec<Value> {
        serde_json::from_value(self.order(json!(["inputs", action]))).unwrap()
    }

    /// How many calls have been throttled.
    pub fn throttled(&self) -> usize {
        self.order(json!(["throttled"])).as_u64().unwrap() as usize
    }

    /// Why requests have failed the checks. Those that are taken do not fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        serde_json::from_value(self.order(json!(["take_violations"]))).unwrap()
    }

    /// The most items in a page of any list. Of DescribeInstances, those are reservations.
    pub fn set_page_size(&self, size: usize) {
        self.order(json!(["set_page_size", size]));
    }

    /// Gives each action that changes something a full bucket, with `refill` tokens a second.
    pub fn throttle(&self, burst: u32, refill: u32) {
        self.order(json!(["throttle", burst, refill]));
    }

    /// `capacity_type` is `spot` or `on-demand`. All three may have `*` in them.
    pub fn sell_out(&self, instance_type: &str, zone: &str, capacity_type: &str) {
        self.order(json!(["sell_out", instance_type, zone, capacity_type]));
    }

    pub fn restock(&self) {
        self.order(json!(["restock"]));
    }

    /// The next calls of the action have their effect, and then their connection is closed.
    pub fn lose_replies(&self, action: &str, count: usize) {
        self.order(json!(["lose_replies", action, count]));
    }

    /// DescribeInstances leaves out what fleets launch from now on, until it is this old.
    pub fn hide_new_instances(&self, time: Duration) {
        self.order(json!(["hide_new_instances", time.as_secs_f64()]));
    }

    pub fn refuse_credentials(&self, refuses: bool) {
        self.order(json!(["refuse_credentials", refuses]));
    }

    /// Withdraws the permission for an action, or gives it back.
    pub fn deny(&self, action: &str, denies: bool) {
        self.order(json!(["deny", action, denies]));
    }

    #[track_caller]
    fn order(&self, order: Value) -> Value {
        match self.try_order(order.clone()) {
            Ok(answer) => answer,
            Err(error) => panic!("{order} failed: {error}"),
        }
    }

    fn try_order(&self, order: Value) -> Result<Value, String> {
        let mut server = self.server.lock().unwrap();
        server.0.stdin.as_mut().unwrap().write_all(format!("{order}\n").as_bytes()).unwrap();
        let mut answer: Value = serde_json::from_str(&read_line(&mut server)).unwrap();
        answer["error"].as_str().map(str::to_owned).map_or_else(|| Ok(answer["ok"].take()), Err)
    }
}

impl Drop for Cloud {
    fn drop(&mut self) {
        if self.server.is_poisoned() || self.server.get_mut().unwrap().0.try_wait().unwrap().is_some() {
            return assert!(std::thread::panicking(), "moto has ended");
        }
        let violations = self.take_violations().join("\n");
        if std::thread::panicking() {
            eprintln!("--- requests that AWS would refuse\n{violations}");
        } else {
            assert!(violations.is_empty(), "AWS would refuse these requests:\n{violations}");
        }
    }
}

/// It prints one line for each order, so nothing is left in the buffer.
fn read_line(server: &mut Daemon) -> String {
    let line = BufReader::new(server.0.stdout.as_mut().unwrap()).lines().next();
    line.expect("moto has ended").unwrap()
}
