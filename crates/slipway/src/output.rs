//! Results go to standard output, and progress to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use comfy_table::Table;
use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use serde_json::Value;
use slipway_api::quantity::{self, CLUSTERS, CPU, MEMORY, Resources};

#[derive(Args)]
pub struct Output {
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Output {
    pub fn print(&self, text: impl Display, json: Value) -> Result<()> {
        self.print_either(|| text, &json)
    }

    /// For a result so large that the form that is not wanted should not be made.
    pub fn print_either<T: Display>(&self, text: impl FnOnce() -> T, json: &impl Serialize) -> Result<()> {
        match self.output {
            Format::Text => result(text()),
            Format::Json => result(serde_json::to_string_pretty(json)?),
        }
    }
}

/// A reader that has had enough, such as `head`, is no error.
pub fn result(text: impl Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

pub fn note(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{}", crate::logging::line(text.to_string()));
}

/// Messages can hold a tenant's text, which must not be able to steer the terminal.
pub fn plain(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { ' ' } else { c }).collect()
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

/// Clusters, cpu and memory, each as `used/most`, or as `used` where there is no most.
pub fn shares(used: &Resources, most: &Resources) -> [String; 3] {
    [CLUSTERS, CPU, MEMORY].map(|name| {
        let most = most.0.get(name).map(|most| format!("/{}", quantity::format(name, *most)));
        quantity::format(name, used.get(name)) + &most.unwrap_or_default()
    })
}

pub fn age(object: &impl ResourceExt) -> String {
    let seconds =
        object.creation_timestamp().map_or(0, |created| Timestamp::now().duration_since(created.0).as_secs().max(0));
    match seconds {
        0..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
