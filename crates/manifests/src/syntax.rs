//! Parses one input as a stream of documents.

use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::Deserialize;
use serde_saphyr::options::NonFiniteFloatPolicy;

use crate::document::Document;
use crate::{BadManifest, MAX_DEPTH, sink};

/// How far to look for the sign of JSON, `{` and then `"`.
const SNIFFED_BYTES: u64 = 256;

pub fn read(name: &str, input: impl Read) -> Result<(), BadManifest> {
    sink::start_file(name);
    let text = DecodeReaderBytesBuilder::new().strip_bom(true).build(input);
    // The parsers wrap a fault of ours in words of their own.
    documents(BufReader::new(Metered(text))).map_err(|cause| sink::fault().unwrap_or(BadManifest::new(name, cause)))
}

/// JSON is YAML too, but has a much faster parser, and its documents may follow each other without `---`.
fn documents(mut text: impl BufRead) -> Result<(), String> {
    let mut start = Vec::new();
    text.by_ref().take(SNIFFED_BYTES).read_to_end(&mut start).map_err(|error| error.to_string())?;
    let marks = start.iter().filter(|byte| !byte.is_ascii_whitespace()).skip_while(|byte| **byte == b'[');
    let mut is_json = marks.take(2).eq(b"{\"");
    let mut text = Lines { text: start.chain(text), breaks: 0 };
    while is_json {
        Document::deserialize(&mut serde_json::Deserializer::from_reader(&mut text)).map_err(|error| {
            let (message, place) = (error.to_string(), format!(" at line {} column {}", error.line(), error.column()));
            format!("line {}: {}", text.breaks + 1, message.strip_suffix(&place).unwrap_or(&message))
        })?;
        is_json = matches!(text.skip_space().map_err(|error| error.to_string())?, Some(b'{' | b'['));
    }
    // Blank lines stand in for what has been read, so that errors name the right line.
    let mut rest = io::repeat(b'\n').take(text.breaks).chain(text.text);
    let mut documents = serde_saphyr::read_with_options::<_, Document>(&mut rest, yaml_options());
    documents.try_for_each(|document| document.map(drop)).map_err(|error| error.to_string())
}

/// The library's budgets are for a document, which may be a List of any length. Ours are for each object, and only
/// those on what anchors retain stay as they are.
fn yaml_options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_reader_input_bytes = None;
    budget.max_depth = MAX_DEPTH + 4;
    budget.enforce_alias_anchor_ratio = false;
    for most in [
        &mut budget.max_events,
        &mut budget.max_nodes,
        &mut budget.max_aliases,
        &mut budget.max_merge_keys,
        &mut budget.max_total_scalar_bytes,
    ] {
        *most = usize::MAX;
    }
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = 100_000_000;
    options.legacy_octal_numbers = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options.emit_comments = false;
    // The lines around a fault may be a Secret's.
    options.with_snippet = false;
    options
}

struct Metered<R>(R);

impl<R: Read> Read for Metered<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        sink::count_input(length).map_err(io::Error::other)?;
        Ok(length)
    }
}

struct Lines<R> {
    text: R,
    breaks: u64,
}

impl<R: BufRead> Lines<R> {
    /// Returns the next byte that is not white space, and leaves it unread.
    fn skip_space(&mut self) -> io::Result<Option<u8>> {
        loop {
            match self.text.fill_buf()?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => self.read_exact(&mut [0])?,
                next => return Ok(next),
            }
        }
    }
}

impl<R: Read> Read for Lines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        self.breaks += buffer[..length].iter().filter(|byte| **byte == b'\n').count() as u64;
        Ok(length)
    }
}
