//! MIME multiparts, as cloud-init and nodeadm read them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mailparse::{MailHeaderMap, ParsedContentType, parse_content_type, parse_headers};

use crate::text::is_name;
use crate::{BadUserData, Result};

pub const SCRIPT: &str = "text/x-shellscript";
pub const CLOUD_CONFIG: &str = "text/cloud-config";

const TYPE: &str = "Content-Type";
const ENCODING: &str = "Content-Transfer-Encoding";
const BOUNDARY: &str = "//";

pub struct Part {
    headers: Vec<(String, String)>,
    body: String,
}

impl Part {
    pub fn new(media_type: &str, body: impl Into<String>) -> Self {
        Self { headers: vec![(TYPE.to_owned(), media_type.to_owned())], body: body.into() }
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Its body, if it is of this type and not encoded.
    pub fn text_of(&self, media_type: &str) -> Option<&str> {
        (self.content_type()?.mimetype == media_type && !self.is_encoded()).then_some(&self.body)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (head, body) = match text.strip_prefix('\n') {
            Some(body) => ("", body),
            None => text.split_once("\n\n").unwrap_or((text, "")),
        };
        let is_header = |line: &str| line.split_once(':').is_some_and(|(name, _)| is_name(name, "-_"));
        if !head.lines().all(|line| is_header(line) || line.starts_with([' ', '\t'])) {
            return Err("a blank line must follow the headers".to_owned());
        }
        let (parsed, _) = parse_headers(head.as_bytes()).map_err(|_| "a header is indented")?;
        let raw = |name: String, value: &[u8]| (name, String::from_utf8_lossy(value).into_owned());
        let headers = parsed.iter().map(|header| raw(header.get_key(), header.get_value_raw())).collect();
        if parsed.get_all_headers(TYPE).len() > 1 {
            return Err(format!("there is more than one {TYPE}"));
        }
        Ok(Self { headers, body: body.to_owned() })
    }

    fn header(&self, wanted: &str) -> Option<&str> {
        self.headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    fn content_type(&self) -> Option<ParsedContentType> {
        self.header(TYPE).map(parse_content_type)
    }

    fn is_encoded(&self) -> bool {
        let is_encoding = |name: &str| ["base64", "quoted-printable"].iter().any(|one| one.eq_ignore_ascii_case(name));
        self.header(ENCODING).is_some_and(is_encoding)
    }

    fn write(mut self) -> String {
        // cloud-init garbles any character outside ASCII that is not encoded.
        let is_text = self.content_type().is_none_or(|kind| kind.mimetype.starts_with("text/"));
        if is_text && !self.body.is_ascii() && !self.is_encoded() {
            self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case(ENCODING));
            self = self.with_header(ENCODING, "base64");
            self.body = self.body.as_bytes().chunks(57).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        }
        let head: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\n")).collect();
        format!("{head}\n{}", self.body)
    }
}

/// The parts of the user's own text. One that is not MIME, nor marked by its first line, is of type `otherwise`.
pub fn parts(own: &str, otherwise: &str) -> Result<Vec<Part>> {
    let start = own.trim_start();
    let starts_with = |name: &str| start.get(..name.len()).is_some_and(|first| first.eq_ignore_ascii_case(name));
    if starts_with("MIME-Version:") || starts_with("Content-Type:") {
        return split(start).map_err(|cause| BadUserData::unreadable("MIME", cause));
    }
    let media_type = match own.lines().next().map(str::trim_end) {
        None => return Ok(Vec::new()),
        Some("#cloud-config") => CLOUD_CONFIG,
        Some(line) if line.starts_with("#!") => SCRIPT,
        Some(_) => otherwise,
    };
    Ok(vec![Part::new(media_type, own)])
}

/// Not with `mailparse`, which takes any line that starts like a boundary for one, and drops the rest of that line.
fn split(text: &str) -> Result<Vec<Part>, String> {
    let whole = Part::parse(text)?;
    let kind = whole.content_type().ok_or("it has no Content-Type")?;
    if !kind.mimetype.starts_with("multipart/") {
        return Ok(vec![whole]);
    }
    let boundary = kind.params.get("boundary").filter(|one| !one.is_empty()).ok_or("it names no boundary")?;
    let mut texts: Vec<Vec<&str>> = Vec::new();
    for line in whole.body.split('\n') {
        match line.trim_end().strip_prefix("--").and_then(|rest| rest.strip_prefix(boundary.as_str())) {
            Some("") => texts.push(Vec::new()),
            // Karpenter's own examples leave this last one out.
            Some("--") => break,
            _ => texts.last_mut().into_iter().for_each(|lines| lines.push(line)),
        }
    }
    if texts.is_empty() && whole.body.trim() != format!("--{boundary}--") {
        return Err(format!("no line is its boundary, --{boundary}"));
    }
    let texts = (1..).zip(texts).map(|(number, lines)| (number, lines.join("\n")));
    let parse = |(number, text): (u32, String)| Part::parse(&text).map_err(|cause| format!("part {number}: {cause}"));
    texts.filter(|(_, text)| !text.trim().is_empty()).map(parse).collect()
}

/// With a boundary that none of the parts has in it.
pub fn join(parts: Vec<Part>) -> String {
    let parts = Vec::from_iter(parts.into_iter().map(Part::write));
    let (mut boundary, mut tries) = (BOUNDARY.to_owned(), 0);
    while parts.iter().any(|part| part.contains(&format!("--{boundary}"))) {
        tries += 1;
        boundary = format!("{BOUNDARY}{tries}");
    }
    let body: String = parts.iter().map(|part| format!("--{boundary}\n{part}\n")).collect();
    format!("MIME-Version: 1.0\n{TYPE}: multipart/mixed; boundary=\"{boundary}\"\n\n{body}--{boundary}--\n")
}
