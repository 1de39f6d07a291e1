//! Ethernet addresses as text.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};

pub type Mac = [u8; 6];

pub fn text(mac: &Mac) -> String {
    mac.map(|byte| format!("{byte:02x}")).join(":")
}

pub fn parse(text: &str) -> Option<Mac> {
    let byte = |pair: &str| {
        let is_hex = pair.len() == 2 && pair.bytes().all(|digit| digit.is_ascii_hexdigit());
        u8::from_str_radix(pair, 16).ok().filter(|_| is_hex)
    };
    text.split(':').map(byte).collect::<Option<Vec<_>>>()?.try_into().ok()
}

pub fn serialize<S: Serializer>(mac: &Mac, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&text(mac))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Mac, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse(&text).ok_or_else(|| D::Error::custom(format!("{text:?} is not a MAC address")))
}
