//! Checks this machine and what the management API says, and tells how to mend what is wrong. It changes nothing.

mod host;
mod management;

use std::fmt::Display;

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::Reported;
use crate::output::{Output, plain};
use crate::places::Places;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Ok,
    /// It is not in use, or cannot be checked from here.
    Skipped,
    Warning,
    Failed,
}

#[derive(Debug, Serialize)]
struct Check {
    subject: String,
    verdict: Verdict,
    finding: String,
    remedy: Option<String>,
}

impl Check {
    fn ok(subject: &str, finding: impl Display) -> Self {
        Self { subject: subject.to_owned(), verdict: Verdict::Ok, finding: finding.to_string(), remedy: None }
    }

    fn skipped(subject: &str, finding: impl Display) -> Self {
        Self { verdict: Verdict::Skipped, ..Self::ok(subject, finding) }
    }

    fn warning(subject: &str, finding: impl Display, remedy: impl Display) -> Self {
        Self { verdict: Verdict::Warning, remedy: Some(remedy.to_string()), ..Self::ok(subject, finding) }
    }

    fn failed(subject: &str, finding: impl Display, remedy: impl Display) -> Self {
        Self { verdict: Verdict::Failed, ..Self::warning(subject, finding, remedy) }
    }
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let elsewhere = management::checks(places).await;
    let mut checks = if elsewhere.is_on_this_host { host::checks(places) } else { Vec::new() };
    checks.extend(elsewhere.checks);
    let has_failed = checks.iter().any(|check| check.verdict == Verdict::Failed);
    options.output.print(render(&checks), json!({"healthy": !has_failed, "checks": checks}))?;
    if has_failed { Err(Reported(1).into()) } else { Ok(()) }
}

fn render(checks: &[Check]) -> String {
    let width = checks.iter().map(|check| check.subject.len()).max().unwrap_or_default() + 2;
    let lines = checks.iter().flat_map(|Check { subject, verdict, finding, remedy }| {
        let mark = ["ok", "-", "WARNING", "FAILED"][*verdict as usize];
        let remedy = remedy.as_ref().map(|remedy| format!("{:9}{:width$}to mend it: {}", "", "", plain(remedy)));
        [format!("{mark:9}{subject:width$}{}", plain(finding))].into_iter().chain(remedy)
    });
    Vec::from_iter(lines).join("\n")
}
