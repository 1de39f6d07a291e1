//! The log, on standard error.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

static IS_JSON: AtomicBool = AtomicBool::new(false);

#[derive(Args)]
#[group(id = "logging")]
#[command(next_help_heading = "Log")]
pub struct Options {
    /// How to write the log, progress and errors. SLIPWAY_LOG=slipway=debug says more
    #[arg(long, global = true, env = "SLIPWAY_LOG_FORMAT", value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    log_format: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn start(options: &Options) {
    let filter = EnvFilter::try_from_env("SLIPWAY_LOG").unwrap_or_else(|_| EnvFilter::new("slipway=info"));
    let log = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false);
    IS_JSON.store(options.log_format == Format::Json, Relaxed);
    match options.log_format {
        Format::Text => log.with_target(false).init(),
        Format::Json => log.json().flatten_event(true).with_current_span(false).with_span_list(false).init(),
    }
}

/// A line for the user, in the log's format. No filter holds it back.
pub fn line(text: String) -> String {
    if !IS_JSON.load(Relaxed) {
        return text;
    }
    let mut levels = [("error: ", "ERROR"), ("warning: ", "WARN")].into_iter();
    let marked = levels.find_map(|(start, level)| Some((level, text.strip_prefix(start)?)));
    let (level, message) = marked.unwrap_or(("INFO", &text));
    serde_json::json!({"timestamp": jiff::Timestamp::now(), "level": level, "message": message, "target": "slipway"})
        .to_string()
}
