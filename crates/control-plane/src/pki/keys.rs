//! Private keys as other tools write them. kubeadm and Helm use the formats from before PKCS #8.

use anyhow::{Context, Result};
use rcgen::KeyPair;
use yasna::models::ObjectIdentifier;

const RSA: &[u64] = &[1, 2, 840, 113_549, 1, 1, 1];
const ELLIPTIC: &[u64] = &[1, 2, 840, 10045, 2, 1];
const CURVES: [&[u64]; 2] = [&[1, 2, 840, 10045, 3, 1, 7], &[1, 3, 132, 0, 34]];

pub fn read(text: &str) -> Result<KeyPair> {
    let blocks = pem::parse_many(text).unwrap_or_default();
    let block = blocks.iter().find(|block| block.tag().ends_with("PRIVATE KEY")).context("the key is not in PEM")?;
    let candidates = match block.tag() {
        "RSA PRIVATE KEY" => vec![wrap(RSA, None, block.contents())],
        "EC PRIVATE KEY" => CURVES.map(|curve| wrap(ELLIPTIC, Some(curve), block.contents())).into(),
        _ => vec![block.contents().to_vec()],
    };
    let key = candidates.into_iter().find_map(|der| KeyPair::try_from(der).ok());
    key.context("the key is not an unencrypted one of RSA with 2048 bits or more, P-256, P-384 or Ed25519")
}

fn wrap(algorithm: &[u64], curve: Option<&[u64]>, key: &[u8]) -> Vec<u8> {
    yasna::construct_der(|writer| {
        writer.write_sequence(|info| {
            info.next().write_u8(0);
            info.next().write_sequence(|identifier| {
                identifier.next().write_oid(&ObjectIdentifier::from_slice(algorithm));
                match curve {
                    Some(curve) => identifier.next().write_oid(&ObjectIdentifier::from_slice(curve)),
                    None => identifier.next().write_null(),
                }
            });
            info.next().write_bytes(key);
        });
    })
}
