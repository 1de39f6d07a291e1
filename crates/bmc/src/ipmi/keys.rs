//! The cryptography of cipher suites 17 and 3 (sections 13.28 to 13.32). Both encrypt with AES-128 in CBC mode.

use aes::Aes128;
use aes::cipher::block_padding::NoPadding;
use aes::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use subtle::ConstantTimeEq;

use crate::{Error, Result};

const BLOCK: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Suite {
    Sha256 = 17,
    Sha1 = 3,
}

impl Suite {
    /// The numbers of the algorithms for authentication, integrity and confidentiality.
    pub fn algorithms(self) -> [u8; 3] {
        match self {
            Self::Sha256 => [3, 4, 1],
            Self::Sha1 => [1, 1, 1],
        }
    }

    /// How much of an HMAC a packet carries.
    pub fn code_bytes(self) -> usize {
        match self {
            Self::Sha256 => 16,
            Self::Sha1 => 12,
        }
    }

    pub fn hmac(self, key: &[u8], parts: &[&[u8]]) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha256 => hmac::HMAC_SHA256,
            Self::Sha1 => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
        };
        hmac::sign(&hmac::Key::new(algorithm, key), &parts.concat()).as_ref().to_vec()
    }
}

pub struct Keys {
    pub suite: Suite,
    integrity: Vec<u8>,
    cipher: [u8; BLOCK],
}

impl Keys {
    pub fn derive(suite: Suite, session_key: &[u8]) -> Self {
        // The constants have 20 bytes whatever the hash.
        let [integrity, second] = [1, 2].map(|constant| suite.hmac(session_key, &[&[constant; 20]]));
        Self { suite, integrity, cipher: std::array::from_fn(|index| second[index]) }
    }

    pub fn sign(&self, bytes: &[u8]) -> Vec<u8> {
        let mut code = self.suite.hmac(&self.integrity, &[bytes]);
        code.truncate(self.suite.code_bytes());
        code
    }

    pub fn encrypt(&self, plain: &[u8], iv: [u8; BLOCK]) -> Vec<u8> {
        let padding = (BLOCK - 1 - plain.len() % BLOCK) as u8;
        let mut blocks: Vec<u8> = plain.iter().copied().chain(1..=padding).chain([padding]).collect();
        let mut encryptor = cbc::Encryptor::<Aes128>::new(&self.cipher.into(), &iv.into());
        for block in blocks.as_chunks_mut::<BLOCK>().0 {
            encryptor.encrypt_block(block.into());
        }
        [&iv[..], &blocks].concat()
    }

    pub fn decrypt(&self, payload: &[u8]) -> Option<Vec<u8>> {
        let (iv, blocks) = payload.split_first_chunk::<BLOCK>()?;
        let mut blocks = blocks.to_vec();
        let decryptor = cbc::Decryptor::<Aes128>::new(&self.cipher.into(), iv.into());
        let (padding, padded) = decryptor.decrypt_padded::<NoPadding>(&mut blocks).ok()?.split_last()?;
        Some(padded[..padded.len().checked_sub(usize::from(*padding))?].to_vec())
    }
}

/// In constant time.
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    one.ct_eq(other).into()
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map_err(|_| Error::Unreachable("this host has no random numbers".into()))?;
    Ok(bytes)
}
