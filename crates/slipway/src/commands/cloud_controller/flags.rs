//! The flags of a cloud-controller-manager, spelt as Go takes them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use jiff::SignedDuration;
use slipway_cloud_controller::stand_in::Settings;

use crate::BadInput;

const NODE: [&str; 2] = ["cloud-node-controller", "cloud-node"];
const LIFECYCLE: [&str; 2] = ["cloud-node-lifecycle-controller", "cloud-node-lifecycle"];
/// Nutanix's provider has no work for these.
const IDLE_CONTROLLERS: [&str; 4] = ["service-lb-controller", "service", "node-route-controller", "route"];

const IDLE_SWITCHES: [&str; 8] = [
    "allocate-node-cidrs",
    "allow-untagged-cloud",
    "authentication-skip-lookup",
    "authentication-tolerate-lookup-failure",
    "configure-cloud-routes",
    "contention-profiling",
    "profiling",
    "use-service-account-credentials",
];
const IDLE_VALUES: [&str; 25] = [
    "authentication-kubeconfig",
    "authorization-always-allow-paths",
    "authorization-kubeconfig",
    "bind-address",
    "cert-dir",
    "cluster-cidr",
    "cluster-name",
    "concurrent-node-status-updates",
    "concurrent-node-syncs",
    "concurrent-service-syncs",
    "controller-start-interval",
    "feature-gates",
    "kube-api-burst",
    "kube-api-content-type",
    "kube-api-qps",
    "logging-format",
    "min-resync-period",
    "route-reconciliation-period",
    "secure-port",
    "tls-cert-file",
    "tls-cipher-suites",
    "tls-min-version",
    "tls-private-key-file",
    "v",
    "webhook-secure-port",
];

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Options {
    /// The provider to stand in for
    #[arg(long, default_value = "nutanix", value_parser = ["nutanix"])]
    cloud_provider: String,
    /// Its configuration file
    #[arg(long, value_name = "FILE")]
    pub cloud_config: PathBuf,
    /// Which controllers run: * for all, a name for one, -name for not that one
    #[arg(long, value_name = "LIST", default_value = "*", value_delimiter = ',', allow_hyphen_values = true)]
    controllers: Vec<String>,
    /// How often the cloud is read while a Node is new or not Ready
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    node_monitor_period: Duration,
    /// How often it is read otherwise
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    node_status_update_frequency: Duration,
    /// Whether to work only while holding a Lease
    #[arg(long, value_name = "BOOL", default_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    #[arg(action = ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub leader_elect: bool,
    /// The Lease's name
    #[arg(long, value_name = "NAME", default_value = "cloud-controller-manager")]
    pub leader_elect_resource_name: String,
    /// The Lease's namespace
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system")]
    pub leader_elect_resource_namespace: String,
    /// How long others wait for a leader that has fallen silent
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub leader_elect_lease_duration: Duration,
    /// How long a leader goes on without renewing
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub leader_elect_renew_deadline: Duration,
    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub leader_elect_retry_period: Duration,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
    #[command(flatten)]
    pub idle: Idle,
}

/// The flags that were given and have no effect here.
pub struct Idle(pub Vec<&'static str>);

impl Options {
    pub fn settings(&self) -> Result<Settings> {
        for entry in self.controllers.iter().filter(|entry| *entry != "*") {
            let name = entry.strip_prefix('-').unwrap_or(entry);
            let is_known = [&NODE[..], &LIFECYCLE, &IDLE_CONTROLLERS].concat().contains(&name);
            ensure!(is_known, BadInput(format!("--controllers: there is none called {name:?}")));
        }
        ensure!(
            self.leader_elect_retry_period < self.leader_elect_renew_deadline
                && self.leader_elect_renew_deadline < self.leader_elect_lease_duration,
            BadInput(
                "--leader-elect-retry-period, -renew-deadline and -lease-duration must each be longer than the last"
                    .into()
            )
        );
        let is_listed =
            |sign: &str, names: &[&str]| names.iter().any(|name| self.controllers.contains(&format!("{sign}{name}")));
        let runs = |names: &[&str]| !is_listed("-", names) && (is_listed("", names) || is_listed("", &["*"]));
        Ok(Settings {
            monitor_period: self.node_monitor_period,
            update_period: self.node_status_update_frequency,
            initialises: runs(&NODE),
            follows_lifecycle: runs(&LIFECYCLE),
        })
    }
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let length =
        text.parse::<SignedDuration>().ok().filter(|length| length.is_positive() && length.as_hours() < 24 * 365);
    length.map(SignedDuration::unsigned_abs).ok_or("write a duration such as 500ms, 30s or 1m30s")
}

impl FromArgMatches for Idle {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self(IDLE_SWITCHES.into_iter().chain(IDLE_VALUES).filter(|name| matches.contains_id(name)).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl Args for Idle {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &'static str| Arg::new(name).long(name).short((name == "v").then_some('v')).hide(true);
        let switch = |name| flag(name).num_args(0..=1).require_equals(true).default_missing_value("true");
        command.args(IDLE_SWITCHES.map(switch)).args(IDLE_VALUES.map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::cli::{Cli, Command};

    fn parse(flags: &str) -> Options {
        let line = format!("slipway cloud-controller --cloud-config=file {flags}");
        let Command::CloudController(options) = Cli::parse_from(line.split_whitespace()).command else {
            unreachable!()
        };
        options
    }

    #[test]
    fn go_s_spellings_are_taken() {
        let elects =
            ["", "--leader-elect", "--leader-elect=true", "--leader-elect=false"].map(|flag| parse(flag).leader_elect);
        assert_eq!(elects, [true, true, true, false]);
        let options =
            parse("--profiling -v=2 --secure-port 0 --node-monitor-period=1m0.5s --configure-cloud-routes=false");
        assert_eq!(options.idle.0, ["configure-cloud-routes", "profiling", "secure-port", "v"]);
        assert_eq!(options.node_monitor_period, Duration::from_millis(60_500));
    }

    #[test]
    fn controllers_are_chosen_by_either_name() {
        let runs = |list: &str| {
            parse(&format!("--controllers={list}")).settings().map(|own| [own.initialises, own.follows_lifecycle])
        };
        assert_eq!(runs("*,-cloud-node-lifecycle,-route").unwrap(), [true, false]);
        assert_eq!(runs("cloud-node-lifecycle-controller").unwrap(), [false, true]);
        assert!(runs("nodes").is_err());
    }
}
