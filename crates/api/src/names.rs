//! Names that several controllers must agree on.

/// Slipway's own namespace in the management API: control planes, their Secrets, and Machines.
pub const SYSTEM_NAMESPACE: &str = "slipway-system";
/// The field manager and event source of everything that Slipway writes.
pub const MANAGER: &str = "slipway";
/// Holds an object until Slipway has released what stands behind it.
pub const FINALIZER: &str = "slipway.dev/cleanup";
pub const VOLUME_PROVISIONER: &str = "slipway.dev/local";

pub const POD_RANGE: &str = "10.244.0.0/16";
pub const SERVICE_RANGE: &str = "10.96.0.0/16";
pub const CLUSTER_DOMAIN: &str = "cluster.local";
/// The region and the zone of the nodes that share a host and a network with their control plane.
pub const HOST_ZONE: &str = "local";
/// The Provider whose nodes are on Slipway's own machine, where a privileged pod is root.
pub const HOST_PROVIDER: &str = "local";
/// The newest pinned Kubernetes version.
pub const DEFAULT_VERSION: &str = "v1.34.3";

pub mod label {
    /// The id of the Cluster that a TenantControlPlane or Machine belongs to. In an attached cluster it is also an
    /// annotation of each NodeClaim that has had a Machine.
    pub const CLUSTER_ID: &str = "slipway.dev/cluster-id";
    /// Marks an object as one that Slipway keeps; the value names the set that it is part of.
    pub const PART_OF: &str = "slipway.dev/part-of";
    /// Marks the pods of an add-on, which alone never launch or keep a node.
    pub const ADDON: &str = "slipway.dev/addon";
    /// On a Node that Slipway has cordoned until its own pods can have it.
    pub const HELD: &str = "slipway.dev/held";
    /// Marks the nodes of Provider `simulated`.
    pub const SIMULATED: &str = "slipway.dev/simulated";

    pub const ARCH: &str = "kubernetes.io/arch";
    pub const OS: &str = "kubernetes.io/os";
    pub const HOSTNAME: &str = "kubernetes.io/hostname";
    pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
    pub const REGION: &str = "topology.kubernetes.io/region";
    pub const ZONE: &str = "topology.kubernetes.io/zone";
    pub const EXCLUDE_FROM_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

    pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
    pub const NODE_POOL: &str = "karpenter.sh/nodepool";
    pub const PROVISIONER: &str = "karpenter.sh/provisioner-name";
    pub const REGISTERED: &str = "karpenter.sh/registered";
    pub const INITIALIZED: &str = "karpenter.sh/initialized";

    /// Deprecated labels, each with the label that replaced it.
    pub const DEPRECATED: [(&str, &str); 5] = [
        ("beta.kubernetes.io/arch", ARCH),
        ("beta.kubernetes.io/os", OS),
        ("beta.kubernetes.io/instance-type", INSTANCE_TYPE),
        ("failure-domain.beta.kubernetes.io/region", REGION),
        ("failure-domain.beta.kubernetes.io/zone", ZONE),
    ];
}

pub mod annotation {
    /// `namespace/name` of the Cluster that a TenantControlPlane was made for.
    pub const CLUSTER: &str = "slipway.dev/cluster";
    /// The UID of that Cluster.
    pub const CLUSTER_UID: &str = "slipway.dev/cluster-uid";
    /// On a Cluster or TenantControlPlane: the host port that its API server should answer on.
    pub const GATEWAY_PORT: &str = "slipway.dev/gateway-port";
    /// On a TenantControlPlane: its Cluster's deletion policy, for when that Cluster is gone.
    pub const DELETION_POLICY: &str = "slipway.dev/deletion-policy";
    /// On a TenantControlPlane: its Cluster brings its own pod network, also when it is recovered.
    pub const OWN_POD_NETWORK: &str = "slipway.dev/own-pod-network";
    /// On a TenantControlPlane: since when it has been stopped, and has only held its data.
    pub const RETAINED: &str = "slipway.dev/retained";
    /// On a new Cluster: the id of the retained data that it takes over.
    pub const RECOVER: &str = "slipway.dev/recover";
    /// On a TenantControlPlane: it is stopped, because its Cluster sleeps.
    pub const ASLEEP: &str = "slipway.dev/asleep";
    /// On a TenantControlPlane: it has been started for a Cluster that is yet to come.
    pub const SPARE: &str = "slipway.dev/spare";
    /// On such a spare: it is ready to be taken.
    pub const STOCKED: &str = "slipway.dev/stocked";
    /// On a Cluster: what has been staged to become its objects and keys.
    pub const RESTORE: &str = "slipway.dev/restore";
    /// On a Cluster: it falls asleep this once, whatever speaks against that.
    pub const FORCE_SLEEP: &str = "slipway.dev/force-sleep";
    /// On a Cluster that sleeps by itself: the time until which a gateway vouches that it is in use.
    pub const IN_USE_UNTIL: &str = "slipway.dev/in-use-until";
    /// On a Cluster: it is restored elsewhere, or deleted, without waiting for the Site of this name.
    pub const ABANDON_SITE: &str = "slipway.dev/abandon-site";
    /// On a Cluster that a hub has placed here: the id of that hub.
    pub const HUB: &str = "slipway.dev/hub";
    /// On such a copy: `namespace/name` and the UID of the hub's Cluster.
    pub const HUB_CLUSTER: &str = "slipway.dev/hub-cluster";
    pub const HUB_CLUSTER_UID: &str = "slipway.dev/hub-cluster-uid";
    /// On such a copy: the Providers that the hub has granted it, with commas between them.
    pub const HUB_PROVIDERS: &str = "slipway.dev/hub-providers";
    /// On such a copy: the last of the hub's restores that it was given.
    pub const HUB_RESTORE: &str = "slipway.dev/hub-restore";
    /// On such a copy: nothing wakes it, because of the move that began at this time.
    pub const HELD: &str = "slipway.dev/held";
    /// On a hub's Cluster: whether it was to sleep when its copy last agreed, which tells whose wish is the newer.
    pub const AGREED_SLEEP: &str = "slipway.dev/agreed-sleep";
    /// On what has been made for a Workspace: its `namespace/name`.
    pub const WORKSPACE: &str = "slipway.dev/workspace";
    /// On a Workspace's home: its UID.
    pub const WORKSPACE_UID: &str = "slipway.dev/workspace-uid";
    /// On a Workspace, as `true`: deleting it deletes its Clusters, and those of the workspaces below it.
    pub const DELETE_CLUSTERS: &str = "slipway.dev/delete-clusters";
    /// On a simulated Machine: its Node has been made, and is not made again.
    pub const REGISTERED: &str = "slipway.dev/registered";
    /// On a simulated Node: while it is `true`, the node behaves as if its kubelet had died.
    pub const SILENT: &str = "slipway.dev/silent";
    /// On a Machine: the attached Cluster that it was launched for, and which it outlives.
    pub const ATTACHED_TO: &str = "slipway.dev/attached-to";
    /// On a Machine: why its provider is about to take it away.
    pub const INTERRUPTED: &str = "slipway.dev/interrupted";
    /// On a Node: its kubelet's `--node-ip`.
    pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";
    /// Starts those in which flannel says how to reach a Node.
    pub const FLANNEL: &str = "flannel.alpha.coreos.com/";
    /// On a Service: the AddressPool that its addresses come from.
    pub const ADDRESS_POOL: &str = "slipway.dev/address-pool";
    /// On a Service: the addresses that it wants, at most one of each family, with a comma between them.
    pub const ADDRESSES: &str = "slipway.dev/addresses";
    /// On a Service: `IPv4`, `IPv6` or both, whatever the cluster itself has.
    pub const IP_FAMILIES: &str = "slipway.dev/ip-families";
    /// On a Service: `v1` or `v2`, the header with which connections reach its pods.
    pub const PROXY_PROTOCOL: &str = "slipway.dev/proxy-protocol";
    pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
    pub const STORAGE_PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
    pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
    /// What older manifests say instead, on pods and on nodes.
    pub const DO_NOT_EVICT: &str = "karpenter.sh/do-not-evict";
    pub const DO_NOT_CONSOLIDATE: &str = "karpenter.sh/do-not-consolidate";
}

pub mod taint {
    pub const UNINITIALIZED: &str = "node.cloudprovider.kubernetes.io/uninitialized";
    pub const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";
    pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
    pub const DISRUPTED: &str = "karpenter.sh/disrupted";
    /// Those of a node that has not finished starting.
    pub const STARTING: [&str; 3] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", UNINITIALIZED];
}

/// The Secret beside a Cluster that holds its kubeconfig, under [`KUBECONFIG_KEY`].
pub fn kubeconfig_secret(cluster: &str) -> String {
    format!("{cluster}-kubeconfig")
}

pub const KUBECONFIG_KEY: &str = "value";

/// The name of a Cluster's context in kubeconfigs. No two have the same, so that all can be merged.
pub fn context(namespace: &str, cluster: &str) -> String {
    if namespace == "default" { format!("slipway-{cluster}") } else { format!("slipway-{cluster}.{namespace}") }
}

/// Stands for the management API of `slipway up` wherever a cluster's id does.
pub const MANAGEMENT_ID: &str = "management";

/// The name in a cluster's serving certificate that stays the same wherever the cluster runs.
pub fn server_name(cluster_id: &str) -> String {
    format!("{cluster_id}.clusters.slipway.invalid")
}

/// Checks that `name` is a DNS label, as the name of a Cluster or a namespace must be.
pub fn check_label(name: &str) -> Result<(), String> {
    let fault = if name.is_empty() {
        "it is empty".to_owned()
    } else if let Some(bad) = name.chars().find(|c| !matches!(c, 'a'..='z' | '0'..='9' | '-')) {
        format!("it contains {bad:?}")
    } else if name.len() > 63 {
        format!("it has {} characters", name.len())
    } else if name.starts_with('-') || name.ends_with('-') {
        "it starts or ends with '-'".to_owned()
    } else {
        return Ok(());
    };
    Err(format!("{fault}; use up to 63 lower-case letters, digits and inner dashes, such as team-a"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_name_is_refused_with_its_cause() {
        let long = "a".repeat(64);
        for (name, cause) in [
            ("", "empty"),
            ("Demo", "'D'"),
            ("a.b", "'.'"),
            ("../x", "'.'"),
            ("-a", "starts"),
            (&long, "64 characters"),
        ] {
            assert!(check_label(name).unwrap_err().contains(cause), "{name}");
        }
        for name in ["a", "7", "team-a", &long[1..]] {
            assert_eq!(check_label(name), Ok(()));
        }
    }
}
