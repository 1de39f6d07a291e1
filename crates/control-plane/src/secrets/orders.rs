//! What administrators ask for by annotating a Secret.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use time::OffsetDateTime;

use super::layout::Layout;
use crate::pki::Pki;

/// An empty value is an order. Once it has been followed, the value is the time.
const ROTATE: &str = "certs.kamaji.clastix.io/rotate";
pub const END_OVERLAP: &str = "slipway.dev/end-overlap";

/// Returns the orders that it has followed.
pub fn follow(layout: &Layout, secret: &Secret, pki: &mut Pki, now: OffsetDateTime) -> Result<Vec<&'static str>> {
    let mut followed = Vec::new();
    for order in [END_OVERLAP, ROTATE] {
        if secret.annotations().get(order).is_some_and(String::is_empty) && follow_one(order, layout, pki, now)? {
            followed.push(order);
        }
    }
    Ok(followed)
}

fn follow_one(order: &str, layout: &Layout, pki: &mut Pki, now: OffsetDateTime) -> Result<bool> {
    match (order, layout.files[0]) {
        (ROTATE, "sa.pub") => pki.announce_signing_key()?,
        (_, "sa.pub") => pki.forget_former_signing_keys(),
        (ROTATE, file @ ("ca.crt" | "front-proxy-ca.crt")) => {
            return pki.rotate_authority(file.trim_end_matches(".crt"), now);
        }
        (_, file @ ("ca.crt" | "front-proxy-ca.crt")) => pki.end_overlap(file.trim_end_matches(".crt")),
        (ROTATE, _) => pki.0.retain(|name, _| !layout.files.contains(&name.as_str())),
        _ => {}
    }
    Ok(true)
}
