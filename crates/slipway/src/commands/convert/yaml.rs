//! YAML in which every text reads back as it was, and text of several lines stays readable.

use anyhow::Result;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::DoubleQuoted;

/// Without the last line's end.
pub fn document(object: &Value) -> Result<String> {
    let mut options = serde_saphyr::SerializerOptions::default();
    // A folded ARN or description is harder to search for.
    options.folded_wrap_chars = usize::MAX;
    let mut text = serde_saphyr::to_string_with_options(&ForKubectl(object), options)?;
    text.truncate(text.strip_suffix('\n').map_or(text.len(), str::len));
    Ok(text)
}

struct ForKubectl<'a>(&'a Value);

impl Serialize for ForKubectl<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            // Its parser refuses a block of text that starts with a tab.
            Value::String(text) if text.trim_start_matches('\n').starts_with('\t') => {
                DoubleQuoted(text).serialize(serializer)
            }
            Value::Array(items) => serializer.collect_seq(items.iter().map(Self)),
            Value::Object(fields) => serializer.collect_map(fields.iter().map(|(key, field)| (key, Self(field)))),
            scalar => scalar.serialize(serializer),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_reads_back_as_it_was(text in "(yes|~|<<|0x1|1e3|---|\\.\\.\\.|[-a0 :#'\"|\t\r\n\n\n\u{85}\u{feff}é]){0,8}") {
            let object = json!({"a": [{text.as_str(): text}, text], "z": text});
            let stream = format!("{0}\n---\n{0}\n", document(&object).unwrap());
            prop_assert_eq!(serde_saphyr::from_multiple::<Value>(&stream).unwrap(), [object.clone(), object]);
        }
    }
}
