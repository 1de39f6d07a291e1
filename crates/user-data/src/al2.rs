//! Amazon Linux 2: the user's parts, and then a script that calls the image's `bootstrap.sh`.

use crate::mime::{self, Part, SCRIPT};
use crate::{Eks, Node, Result, kubelet};

pub fn render(cluster: &Eks, node: &Node, own: &str) -> Result<String> {
    let dns_address = kubelet::first_dns_address(node).or(cluster.dns_address()?);
    let flags = kubelet::flags("AL2", node)?;
    let arguments = [
        Some(format!("/etc/eks/bootstrap.sh '{}'", cluster.name)),
        Some(format!("--apiserver-endpoint '{}'", cluster.endpoint)),
        Some(format!("--b64-cluster-ca '{}'", cluster.authority_base64)),
        dns_address.filter(|address| address.is_ipv6()).map(|_| "--ip-family ipv6".to_owned()),
        dns_address.map(|address| format!("--dns-cluster-ip '{address}'")),
        node.kubelet.contains_key(kubelet::MAX_PODS).then(|| "--use-max-pods false".to_owned()),
        (!flags.is_empty()).then(|| format!("--kubelet-extra-args '{flags}'")),
        node.raid0.then(|| "--local-disks raid0".to_owned()),
    ];
    let call = Vec::from_iter(arguments.into_iter().flatten()).join(" \\\n  ");
    let mut parts = mime::parts(own, SCRIPT)?;
    parts.push(Part::new(SCRIPT, format!("#!/bin/bash\n{call}\n")));
    Ok(mime::join(parts))
}
