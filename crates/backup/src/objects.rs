//! What a restore and a clone keep of each object. Neither has the machines of the cluster that was backed up.

use anyhow::{Context, Result, ensure};
use ring::rand::{SystemRandom, generate};

use crate::Object;
use crate::protobuf::{edit, field, get, remove};

/// Keys, by how they start.
const OF_MACHINES: [&str; 12] = [
    "certificatesigningrequests/",
    "csinodes/",
    "karpenter.sh/nodeclaims/",
    "leases/kube-node-lease/",
    "leases/kube-system/apiserver-",
    "leases/kube-system/kube-controller-manager",
    "leases/kube-system/kube-scheduler",
    "masterleases/",
    "minions/",
    "peerserverleases/",
    "secrets/kube-system/bootstrap-token-",
    "volumeattachments/",
];
/// With these a clone could mount or delete the original's data, or would trust its authorities.
const OF_THE_ORIGINAL: [&str; 6] = [
    "configmaps/kube-system/extension-apiserver-authentication",
    "groupsnapshot.storage.k8s.io/volumegroupsnapshotcontents/",
    "groupsnapshot.storage.k8s.io/volumegroupsnapshots/",
    "persistentvolumes/",
    "snapshot.storage.k8s.io/volumesnapshotcontents/",
    "snapshot.storage.k8s.io/volumesnapshots/",
];
/// The annotations of a claim that is bound, by how they start.
const OF_A_BINDING: [&str; 2] = ["pv.kubernetes.io/", "volume.kubernetes.io/selected-node"];

/// How a built-in kind is stored: this, and then a message that has the object.
const PROTOBUF: &[u8] = b"k8s\0";
const ENCRYPTED: &[u8] = b"k8s:enc:";
const OBJECT: u32 = 2;
const UID: [u32; 2] = [1, 5];
const ANNOTATIONS: [u32; 2] = [1, 12];
const STATUS: u32 = 3;
const PHASE: u32 = 1;
const POD_NODE_NAME: [u32; 2] = [2, 10];
const POD_QOS_CLASS: u32 = 9;
const CLAIM_VOLUME_NAME: [u32; 2] = [2, 3];
const SECRET_DATA: u32 = 2;
const SECRET_TYPE: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Restore,
    Clone,
}

type Change = fn(&[u8]) -> Result<Vec<u8>>;

impl Purpose {
    /// `None` for an object that is left out.
    pub fn adapt(self, Object { key, value }: Object) -> Result<Option<Object>> {
        let (is_clone, is_under) = (self == Self::Clone, |start: &str| key.starts_with(start.as_bytes()));
        if OF_MACHINES.into_iter().any(is_under) || (is_clone && OF_THE_ORIGINAL.into_iter().any(is_under)) {
            return Ok(None);
        }
        let change: Option<Change> = match () {
            () if is_under("pods/") => Some(unschedule),
            () if is_clone && is_under("persistentvolumeclaims/") => Some(|claim| unbind(&with_new_uid(claim)?)),
            () if is_clone && is_under("services/specs/") => Some(|service| remove(&with_new_uid(service)?, &[STATUS])),
            () if is_clone && key == b"namespaces/kube-system" => Some(with_new_uid),
            () if is_clone && is_under("secrets/") => Some(forget_token),
            () => None,
        };
        let adapted = match (change, value.strip_prefix(PROTOBUF)) {
            (Some(change), Some(envelope)) => {
                edit(envelope, &[OBJECT], &|object| change(object).map(Some)).map(|new| [PROTOBUF, &new].concat())
            }
            _ => {
                let is_opaque = change.is_some() || value.starts_with(ENCRYPTED);
                ensure!(
                    !(is_clone && is_opaque),
                    "{} is encrypted, so the cluster cannot be cloned",
                    key.escape_ascii()
                );
                Ok(value)
            }
        };
        let value = adapted.with_context(|| format!("{} cannot be read", key.escape_ascii()))?;
        Ok(Some(Object { key, value }))
    }
}

/// It waits for a node again. Otherwise it would be collected, and one without a controller would be lost.
fn unschedule(pod: &[u8]) -> Result<Vec<u8>> {
    let has_ended = matches!(get(pod, &[STATUS, PHASE])?, b"Succeeded" | b"Failed");
    if has_ended || get(pod, &POD_NODE_NAME)?.is_empty() {
        return Ok(pod.to_vec());
    }
    let status = [field(PHASE, b"Pending"), field(POD_QOS_CLASS, get(pod, &[STATUS, POD_QOS_CLASS])?)].concat();
    Ok([remove(&remove(pod, &POD_NODE_NAME)?, &[STATUS])?, field(STATUS, &status)].concat())
}

/// Clouds name a volume after its claim's UID, a balancer after its Service's, and a cluster after that of `kube-system`.
/// Asked for one of a name that they have, they answer with the original's.
fn with_new_uid(object: &[u8]) -> Result<Vec<u8>> {
    let random = generate(&SystemRandom::new()).map_err(anyhow::Error::msg)?.expose();
    edit(object, &UID, &|_| Ok(Some(uuid::Builder::from_random_bytes(random).into_uuid().to_string().into())))
}

/// It gets a new volume, which is empty.
fn unbind(claim: &[u8]) -> Result<Vec<u8>> {
    let claim = edit(claim, &ANNOTATIONS, &|annotation| {
        let name = get(annotation, &[1])?;
        Ok(OF_A_BINDING.iter().all(|start| !name.starts_with(start.as_bytes())).then(|| annotation.to_vec()))
    })?;
    Ok([remove(&remove(&claim, &CLAIM_VOLUME_NAME)?, &[STATUS])?, field(STATUS, &field(PHASE, b"Pending"))].concat())
}

/// A token that the original has signed is good there. The clone's controller manager makes another.
fn forget_token(secret: &[u8]) -> Result<Vec<u8>> {
    match get(secret, &[SECRET_TYPE])? {
        b"kubernetes.io/service-account-token" => remove(secret, &[SECRET_DATA]),
        _ => Ok(secret.to_vec()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a restore and a clone do with it.
    fn fates(key: &str, value: &[u8]) -> [&'static str; 2] {
        [Purpose::Restore, Purpose::Clone].map(|purpose| {
            match purpose.adapt(Object { key: key.into(), value: value.into() }) {
                Ok(Some(object)) if object.value == value => "kept",
                Ok(Some(_)) => "changed",
                Ok(None) => "dropped",
                Err(_) => "refused",
            }
        })
    }

    fn stored(fields: &[Vec<u8>]) -> Vec<u8> {
        [PROTOBUF, &field(OBJECT, &fields.concat())].concat()
    }

    #[test]
    fn machines_are_left_out_of_both_and_the_original_s_volumes_and_tokens_out_of_a_clone() {
        let pod =
            |phase: &str| stored(&[field(2, &field(10, b"node")), field(STATUS, &field(PHASE, phase.as_bytes()))]);
        let secret = |kind: &str| stored(&[field(SECRET_DATA, b""), field(SECRET_TYPE, kind.as_bytes())]);
        for (key, value, expected) in [
            ("minions/a", vec![], ["dropped", "dropped"]),
            ("karpenter.sh/nodeclaims/a", vec![], ["dropped", "dropped"]),
            ("karpenter.sh/nodepools/a", b"{}".into(), ["kept", "kept"]),
            ("secrets/kube-system/bootstrap-token-abcdef", vec![], ["dropped", "dropped"]),
            ("persistentvolumes/a", vec![], ["kept", "dropped"]),
            ("snapshot.storage.k8s.io/volumesnapshotcontents/a", vec![], ["kept", "dropped"]),
            ("snapshot.storage.k8s.io/volumesnapshotclasses/a", vec![], ["kept", "kept"]),
            ("persistentvolumeclaims/a/b", stored(&[field(2, &field(3, b"volume"))]), ["kept", "changed"]),
            ("namespaces/kube-system", stored(&[field(1, &field(5, b"uid"))]), ["kept", "changed"]),
            ("namespaces/kube-system-too", stored(&[field(1, &field(5, b"uid"))]), ["kept", "kept"]),
            ("services/specs/a/b", stored(&[field(1, &field(5, b"uid"))]), ["kept", "changed"]),
            ("pods/a/running", pod("Running"), ["changed", "changed"]),
            ("pods/a/done", pod("Succeeded"), ["kept", "kept"]),
            ("secrets/a/token", secret("kubernetes.io/service-account-token"), ["kept", "changed"]),
            ("secrets/a/own", secret("Opaque"), ["kept", "kept"]),
            ("configmaps/a/b", b"k8s:enc:aescbc:v1:".into(), ["kept", "refused"]),
            ("pods/a/torn", b"k8s\0\x12\x7f".into(), ["refused", "refused"]),
        ] {
            assert_eq!(fates(key, &value), expected, "{key}");
        }
    }
}
