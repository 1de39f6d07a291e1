//! Replaces a certificate authority or the signing key, without a moment in which anyone is locked out.
//!
//! The former authority signs the new one, and each new certificate carries that signature. So those who know only the
//! former accept the new certificates, while the API server trusts both.

use anyhow::Result;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use time::{Duration, OffsetDateTime};

use super::{Pki, keys};

/// Time for every node to be replaced.
const ROTATE_BEFORE: Duration = Duration::days(180);
const NEXT_SIGNING_KEY: &str = "sa-next.key";

impl Pki {
    /// When the authority `name` replaced one that is still trusted.
    pub fn rotated_at(&self, name: &str) -> Option<OffsetDateTime> {
        self.0.get(&format!("{name}-cross.crt"))?;
        Some(self.authority(name).ok()?.issued_at())
    }

    pub fn is_near_its_end(&self, name: &str, now: OffsetDateTime) -> bool {
        self.authority(name).is_ok_and(|authority| authority.ends_at() < now + ROTATE_BEFORE)
    }

    /// Does nothing, and says so, while an earlier rotation's overlap lasts: some may still know only the one before.
    pub fn rotate_authority(&mut self, name: &str, now: OffsetDateTime) -> Result<bool> {
        if self.rotated_at(name).is_some() {
            return Ok(false);
        }
        let former = self.authority(name)?;
        let (pair, cross) = former.successor(&format!("{name}-{}", now.unix_timestamp()), now)?;
        self.0.insert(format!("{name}-bundle.crt"), pair.certificate.clone() + &former.certificate);
        self.0.insert(format!("{name}-cross.crt"), cross);
        self.set_pair(name, pair);
        Ok(true)
    }

    pub fn end_overlap(&mut self, name: &str) {
        self.0.remove(&format!("{name}-cross.crt"));
    }

    /// The new key is only trusted so far. It signs once [`Self::promote_signing_key`] has been called.
    pub fn announce_signing_key(&mut self) -> Result<()> {
        if !self.0.contains_key(NEXT_SIGNING_KEY) {
            self.0.insert(NEXT_SIGNING_KEY.to_owned(), KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?.serialize_pem());
        }
        Ok(())
    }

    /// For when every replica trusts the announced key.
    pub fn promote_signing_key(&mut self) {
        if let Some(next) = self.0.remove(NEXT_SIGNING_KEY) {
            self.0.insert("sa.key".to_owned(), next);
        }
    }

    pub fn forget_former_signing_keys(&mut self) {
        self.0.remove("sa.pub");
    }

    pub fn complete_signing_keys(&mut self) -> Result<()> {
        if !self.0.contains_key("sa.key") {
            self.0.insert("sa.key".to_owned(), KeyPair::generate()?.serialize_pem());
        }
        let mut trusted = self.0.get("sa.pub").cloned().unwrap_or_default();
        for (file, text) in ["sa.key", NEXT_SIGNING_KEY].iter().filter_map(|file| Some((file, self.0.get(*file)?))) {
            let public =
                keys::read(text).map_err(|error| error.context(format!("{file} cannot be used")))?.public_key_pem();
            if !trusted.contains(public.trim()) {
                trusted = public + &trusted;
            }
        }
        self.0.insert("sa.pub".to_owned(), trusted);
        Ok(())
    }
}
