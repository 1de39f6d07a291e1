//! What a download must hash to.

use sha2::{Digest, Sha256, Sha512};

#[derive(Clone)]
enum Hash {
    Sha256(Sha256),
    Sha512(Sha512),
}

#[derive(Clone)]
pub struct Checksum {
    hash: Hash,
    expected: Vec<u8>,
}

impl Checksum {
    pub fn parse(text: &str) -> Option<Self> {
        let (algorithm, digest) = text.split_once(':')?;
        let expected = hex::decode(digest).ok()?;
        let hash = match (algorithm, expected.len()) {
            ("sha256", 32) => Hash::Sha256(Sha256::new()),
            ("sha512", 64) => Hash::Sha512(Sha512::new()),
            _ => return None,
        };
        Some(Self { hash, expected })
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.hash {
            Hash::Sha256(hash) => hash.update(bytes),
            Hash::Sha512(hash) => hash.update(bytes),
        }
    }

    /// Both in hexadecimal.
    pub fn found_and_expected(self) -> [String; 2] {
        let found = match self.hash {
            Hash::Sha256(hash) => hex::encode(hash.finalize()),
            Hash::Sha512(hash) => hex::encode(hash.finalize()),
        };
        [found, hex::encode(self.expected)]
    }
}
