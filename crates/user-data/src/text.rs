//! Small jobs on text that the formats share.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{BadUserData, Result};

/// Without what an editor or a YAML block leaves: a BOM, carriage returns, and blank lines before a `#!`.
pub fn tidy(own: &str) -> String {
    let own = own.trim_start_matches('\u{feff}').replace('\r', "");
    own.split_inclusive('\n').skip_while(|line| line.trim().is_empty()).collect()
}

/// Whether it has only ASCII letters, digits and `others`.
pub fn is_made_of(text: &str, others: &str) -> bool {
    text.chars().all(|one| one.is_ascii_alphanumeric() || others.contains(one))
}

/// Whether it is made of those, and starts and ends with a letter or digit.
pub fn is_name(text: &str, others: &str) -> bool {
    let is_plain = |one: char| one.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.ends_with(is_plain) && is_made_of(text, others)
}

pub fn is_https_address(text: &str) -> bool {
    text.strip_prefix("https://").is_some_and(|rest| !rest.is_empty() && is_made_of(rest, "-._:/[]"))
}

pub fn require(holds: bool, field: &str, cause: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(BadUserData::setting(field, cause)) }
}

/// In printable ASCII, which every MIME and YAML reader leaves as it is.
pub fn json(mut value: Value) -> String {
    value.sort_all_objects();
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..0x7f) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    format!("{value:#}\n").encode_utf16().map(escape).collect()
}

pub fn from_yaml<T: DeserializeOwned>(syntax: &'static str, text: &str) -> Result<T> {
    // Later lines of the error quote the text.
    let first_line = |error: serde_saphyr::Error| {
        error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    };
    serde_saphyr::from_str(text).map_err(|error| BadUserData::unreadable(syntax, first_line(error)))
}
