//! An imitation of AWS: moto, behind the proxy in `e2e/aws`, which checks every request and injects faults.

use std::time::Duration;

use serde_json::{Value, json};

use crate::Slipway;
use crate::imitation::{Imitation, python};

pub const REGION: &str = "us-east-1";
pub const ACCOUNT: &str = "123456789012";
pub const ACCESS_KEY_ID: &str = "not-a-real-key";
pub const SECRET_ACCESS_KEY: &str = "not-a-real-secret";

/// One account in [`REGION`], with moto's default VPC and no images. The instance types are those of
/// `e2e/aws/market.py`. Dropping it fails the test if a request broke the API model or was wrongly signed.
pub struct Cloud {
    endpoint: String,
    server: Imitation,
}

impl Cloud {
    /// The installation is proof that this thread has a network of its own.
    pub fn start(_host: &Slipway) -> Self {
        let mut command = python("python", "aws/main.py");
        command.args([ACCESS_KEY_ID, SECRET_ACCESS_KEY]);
        // Nobody's own AWS settings may reach it.
        command.envs([
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("MOTO_EC2_LOAD_DEFAULT_AMIS", "false"),
        ]);
        let (server, endpoint) = Imitation::start("AWS", command);
        Self { endpoint, server }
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
        self.server.order(json!(["call", service, operation, input]))
    }

    /// How often the product has called an action, whatever came of it. Each page counts.
    pub fn calls(&self, action: &str) -> usize {
        self.server.order(json!(["calls", action])).as_u64().unwrap() as usize
    }

    /// How many calls have been throttled.
    pub fn throttled(&self) -> usize {
        self.server.order(json!(["throttled"])).as_u64().unwrap() as usize
    }

    /// Why requests have failed the checks. Those that are taken do not fail the test.
    pub fn take_violations(&self) -> Vec<String> {
        self.server.take_violations()
    }

    /// The most items in a page of any list. Of DescribeInstances, those are reservations.
    pub fn set_page_size(&self, size: usize) {
        self.server.order(json!(["set_page_size", size]));
    }

    /// Gives each action that changes something a full bucket, with `refill` tokens a second.
    pub fn throttle(&self, burst: u32, refill: u32) {
        self.server.order(json!(["throttle", burst, refill]));
    }

    /// `capacity_type` is `spot` or `on-demand`. All three may have `*` in them.
    pub fn sell_out(&self, instance_type: &str, zone: &str, capacity_type: &str) {
        self.server.order(json!(["sell_out", instance_type, zone, capacity_type]));
    }

    pub fn restock(&self) {
        self.server.order(json!(["restock"]));
    }

    /// The next calls of the action have their effect, and then their connection is closed.
    pub fn lose_replies(&self, action: &str, count: usize) {
        self.server.order(json!(["lose_replies", action, count]));
    }

    /// DescribeInstances leaves out what fleets launch from now on, until it is this old.
    pub fn hide_new_instances(&self, time: Duration) {
        self.server.order(json!(["hide_new_instances", time.as_secs_f64()]));
    }

    pub fn refuse_credentials(&self, refuses: bool) {
        self.server.order(json!(["refuse_credentials", refuses]));
    }

    /// Withdraws the permission for an action, or gives it back.
    pub fn deny(&self, action: &str, denies: bool) {
        self.server.order(json!(["deny", action, denies]));
    }
}
