//! The same for one machine, as one cloud-config, for platforms that take no multipart.
//!
//! Our files are put into the text of the user's cloud-config. Reading it and writing it anew would change what YAML 1.1
//! makes of `0644` or `yes`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{File, Hosted, JOIN_SCRIPT, check_cloud_config, head};
use crate::mime::{self, CLOUD_CONFIG, SCRIPT};
use crate::text::{self, is_name, require};
use crate::{BadUserData, Node, Result};

/// Where cloud-init puts a multipart's scripts, and runs them from.
const SCRIPTS: &str = "/var/lib/cloud/instance/scripts";
const KEY: &str = "write_files:";

pub fn render(cluster: &Hosted, name: &str, node: &Node, own: &str) -> Result<String> {
    let is_node_name = name.len() <= 253 && is_name(name, "-.") && name == name.to_lowercase();
    require(is_node_name, "the node's name", "must be a DNS name in lower case")?;
    let mut files = cluster.files(node)?;
    files.push(File::new("/etc/slipway/node-name", "0644", name));
    files.push(File::new(&format!("{SCRIPTS}/{JOIN_SCRIPT}"), "0700", include_str!("join.sh")));
    let item = |file: &File| json!({"path": file.path, "permissions": file.mode, "content": file.content});
    let (mut items, mut config) = (Vec::from_iter(files.iter().map(item)), None);

    for (number, part) in (1..).zip(mime::parts(own, SCRIPT)?) {
        if let Some(script) = part.text_of(SCRIPT).filter(|script| script.starts_with("#!")) {
            let (path, content) = (format!("{SCRIPTS}/part-{number:03}"), BASE64_STANDARD.encode(script));
            items.push(json!({"path": path, "permissions": "0700", "encoding": "b64", "content": content}));
        } else if let Some(text) = part.text_of(CLOUD_CONFIG).filter(|_| config.is_none()) {
            config = Some(text.to_owned());
        } else {
            let cause = "only scripts that start with #!, and one #cloud-config, can be merged, none of them encoded";
            return Err(BadUserData::setting("userData", format!("part {number}: {cause}")));
        }
    }
    merge(&config.unwrap_or_default(), &items)
}

fn merge(own: &str, items: &[Value]) -> Result<String> {
    // cloud-init would refuse the whole, our files included.
    let is_printable = own.chars().all(|one| !one.is_control() || "\n\t".contains(one));
    require(is_printable, "userData", "a cloud-config cannot have control characters")?;
    check_cloud_config(own)?;
    let (before, merged) = (count_files(own)?, head() + &splice(own, items));
    let is_whole = check_cloud_config(&merged).is_ok() && count_files(&merged) == Ok(before + items.len());
    require(is_whole, "userData", "write the cloud-config in block style, with `write_files:` at the start of a line")?;
    Ok(merged)
}

fn count_files(config: &str) -> Result<usize> {
    #[derive(Deserialize)]
    struct Config {
        write_files: Option<Vec<IgnoredAny>>,
    }
    let config = text::from_yaml::<Option<Config>>("cloud-config", config)?;
    Ok(config.and_then(|config| config.write_files).map_or(0, |files| files.len()))
}

/// Puts `items` at the start of `write_files`. It knows only the usual layouts, so the result must be checked.
fn splice(own: &str, items: &[Value]) -> String {
    let is_content = |line: &&str| !line.trim().is_empty() && !line.trim_start().starts_with('#') && *line != "---";
    let indent_of = |line: &str| " ".repeat(line.len() - line.trim_start_matches(' ').len());
    let mut lines = Vec::from_iter(own.lines().map(str::to_owned));
    let margin = own.lines().find(is_content).map(indent_of).unwrap_or_default();
    let key = format!("{margin}{KEY}");
    let place = lines.iter().position(|line| line.starts_with(&key)).unwrap_or_else(|| {
        lines.push(key.clone());
        lines.len() - 1
    });

    if let Some(theirs) = lines[place][key.len()..].trim_start().strip_prefix('[') {
        let ours: String = items.iter().map(|item| format!("{item}, ")).collect();
        lines[place] = format!("{key} [{ours}{theirs}");
    } else {
        let next = own.lines().skip(place + 1).find(is_content);
        let indent = next.filter(|line| line.trim_start().starts_with('-')).map_or(margin, indent_of);
        lines[place].extend(items.iter().map(|item| format!("\n{indent}- {item}")));
    }
    lines.join("\n") + "\n"
}
