//! TFTP's packets (RFC 1350), with options (RFC 2347).

const READ: u8 = 1;
const WRITE: u8 = 2;
const DATA: u8 = 3;
const ACK: u8 = 4;
const ERROR: u8 = 5;
const OPTIONS_ACK: u8 = 6;

/// What a client sends.
#[derive(Debug, PartialEq)]
pub enum Packet<'a> {
    Read(Read<'a>),
    Write,
    Ack(u16),
    Error,
}

#[derive(Debug, PartialEq)]
pub struct Read<'a> {
    pub name: &'a [u8],
    pub mode: &'a [u8],
    options: Vec<&'a [u8]>,
}

impl<'a> Packet<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        match packet {
            [0, READ, fields @ .., 0] => {
                let mut fields = fields.split(|byte| *byte == 0);
                Some(Self::Read(Read { name: fields.next()?, mode: fields.next()?, options: fields.collect() }))
            }
            [0, WRITE, .., 0] => Some(Self::Write),
            [0, ACK, high, low, ..] => Some(Self::Ack(u16::from_be_bytes([*high, *low]))),
            [0, ERROR, _, _, ..] => Some(Self::Error),
            _ => None,
        }
    }
}

impl Read<'_> {
    /// `None` also when it is not a number: a server may leave out any option.
    pub fn option(&self, name: &str) -> Option<usize> {
        let pair = self.options.chunks_exact(2).find(|pair| pair[0].eq_ignore_ascii_case(name.as_bytes()))?;
        str::from_utf8(pair[1]).ok()?.parse().ok()
    }
}

pub fn data(block: u16, bytes: &[u8]) -> Vec<u8> {
    [&[0, DATA], &block.to_be_bytes(), bytes].concat()
}

pub fn options_ack(options: &[(&str, usize)]) -> Vec<u8> {
    let fields = options.iter().flat_map(|(name, value)| format!("{name}\0{value}\0").into_bytes());
    [0, OPTIONS_ACK].into_iter().chain(fields).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NotFound,
    ReadOnly,
    UnknownNetwork,
    NotBinary,
}

impl Refusal {
    pub fn packet(self) -> Vec<u8> {
        let (code, text) = match self {
            Self::NotFound => (1, "no such file"),
            Self::ReadOnly => (2, "read-only"),
            Self::UnknownNetwork => (2, "unknown subnet"),
            Self::NotBinary => (4, "octet mode only"),
        };
        [&[0, ERROR, 0, code], text.as_bytes(), &[0]].concat()
    }
}
