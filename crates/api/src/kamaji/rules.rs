//! What the API server refuses in a TenantControlPlane, and the rest of its CRD.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinition, CustomResourceSubresourceScale, ValidationRule,
};
use kube::CustomResourceExt;

use super::{Hosted, TenantControlPlane};
use crate::names::{POD_RANGE, SERVICE_RANGE};
use crate::schema;

const COLUMNS: [(&str, &str, &str); 7] = [
    ("Version", "string", ".spec.kubernetes.version"),
    ("Installed Version", "string", ".status.kubernetesResources.version.version"),
    ("Status", "string", ".status.kubernetesResources.version.status"),
    ("Control-Plane endpoint", "string", ".status.controlPlaneEndpoint"),
    ("Kubeconfig", "string", ".status.kubeconfig.admin.secretName"),
    ("Datastore", "string", ".status.storage.dataStoreName"),
    ("Age", "date", ".metadata.creationTimestamp"),
];
const NETWORK: &[&str] = &["spec", "networkProfile"];

pub(crate) fn control_plane_crd(hosted: Hosted) -> CustomResourceDefinition {
    let mut crd = TenantControlPlane::crd();
    for version in &mut crd.spec.versions {
        let column = |(name, kind, path): (&str, &str, &str)| CustomResourceColumnDefinition {
            name: name.to_owned(),
            type_: kind.to_owned(),
            json_path: path.to_owned(),
            ..Default::default()
        };
        version.additional_printer_columns = Some(COLUMNS.map(column).into());
        version.subresources.get_or_insert_default().scale = Some(CustomResourceSubresourceScale {
            spec_replicas_path: ".spec.controlPlane.deployment.replicas".to_owned(),
            status_replicas_path: ".status.kubernetesResources.deployment.replicas".to_owned(),
            label_selector_path: Some(".status.kubernetesResources.deployment.selector".to_owned()),
        });
    }
    schema::drop_null_choice(&mut crd, &["spec", "kubernetes", "kubelet", "cgroupfs"]);
    schema::drop_null_choice(&mut crd, &["status", "storage", "driver"]);
    let advice =
        "metadata.name must have up to 63 lower-case letters, digits and inner dashes, and start with a letter";
    schema::restrict_names(&mut crd, "a-z", advice);
    refuse_downgrades(&mut crd, ".spec.kubernetes.version", "status.kubernetesResources.version.version");
    add_storage_rules(&mut crd);
    add_balancer_rules(&mut crd);
    add_range_rules(&mut crd);
    if hosted == Hosted::AsProcesses {
        add(&mut crd, NETWORK, ".port", "self.port == oldSelf.port", "cannot be changed");
        add(&mut crd, NETWORK, ".port", "self.port >= 1024", "must be at least 1024");
        for kind in ["pod", "service"] {
            let is_ipv4 = format!("{}.all(r, !r.contains(':'))", ranges("self", kind));
            add(&mut crd, NETWORK, &format!(".{kind}Cidrs"), &is_ipv4, "IPv6 needs hosting as pods");
        }
    }
    crd
}

/// It compares with the running version, so that a mistyped one can be taken back.
pub(crate) fn refuse_downgrades(crd: &mut CustomResourceDefinition, wanted: &str, running: &str) {
    let steps = Vec::from_iter(running.split('.'));
    let present = (1..=steps.len()).map(|length| format!("has(oldSelf.{})", steps[..length].join(".")));
    let (new, old) = (format!("self{wanted}"), format!("oldSelf.{running}"));
    let is_version = |text: &String| format!("{text}.matches('^v?1[.][0-9]{{1,4}}([.].*)?$')");
    let comparable = Vec::from_iter(present.chain([&new, &old].map(is_version))).join(" && ");
    let rule =
        format!("!({comparable}) || {new} == oldSelf{wanted} || int({new}.split('.')[1]) >= int({old}.split('.')[1])");
    add(crd, &[], wanted, &rule, "cannot go back to an earlier minor than the running one");
    for path in [&wanted[1..], running] {
        schema::edit(crd, &Vec::from_iter(path.split('.')), |version| version.max_length = Some(64));
    }
}

fn add_storage_rules(crd: &mut CustomResourceDefinition) {
    add(crd, &["spec"], ".dataStore", "has(self.dataStore) || !has(oldSelf.dataStore)", "cannot be removed");
    for name in ["dataStoreSchema", "dataStoreUsername"] {
        let same = format!("!has(oldSelf.{name}) || (has(self.{name}) && self.{name} == oldSelf.{name})");
        add(crd, &["spec"], &format!(".{name}"), &same, "cannot be changed");
    }
    let once = "self.all(one, self.exists_one(other, other.resource == one.resource))";
    schema::add_rule(crd, &["spec", "dataStoreOverrides"], once, "a resource can be overridden only once");
}

fn add_balancer_rules(crd: &mut CustomResourceDefinition) {
    let is_balancer = |spec: &str| format!("{spec}.controlPlane.service.serviceType == 'LoadBalancer'");
    let (class, ranges) = (".networkProfile.loadBalancerClass", ".networkProfile.loadBalancerSourceRanges");
    let node_ports = ".controlPlane.service.allocateLoadBalancerNodePorts";
    for (field, is_set) in [
        (class, format!("has(self{class})")),
        (ranges, format!("has(self{ranges}) && size(self{ranges}) > 0")),
        (node_ports, format!("has(self{node_ports})")),
    ] {
        add(
            crd,
            &["spec"],
            field,
            &format!("!({is_set}) || {}", is_balancer("self")),
            "needs serviceType LoadBalancer",
        );
    }
    let same =
        format!("has(self{class}) == has(oldSelf{class}) && (!has(self{class}) || self{class} == oldSelf{class})");
    let rule = format!("!({} && {}) || ({same})", is_balancer("self"), is_balancer("oldSelf"));
    add(crd, &["spec"], class, &rule, "cannot be changed");
}

fn add_range_rules(crd: &mut CustomResourceDefinition) {
    add(crd, NETWORK, ".clusterDomain", "self.clusterDomain == oldSelf.clusterDomain", "cannot be changed");
    for kind in ["pod", "service"] {
        let (field, now, before) = (format!(".{kind}Cidrs"), ranges("self", kind), ranges("oldSelf", kind));
        let extended = format!("{now}[0] == {before}[0] && {before}.all(r, r in {now})");
        add(crd, NETWORK, &field, &extended, "cannot be changed; only a second range can be added");
        let families = format!("size({now}) == 1 || {now}[0].contains(':') != {now}[1].contains(':')");
        add(crd, NETWORK, &field, &families, "two ranges must be of different families");
    }
    let (pods, services) = (ranges("self", "pod"), ranges("self", "service"));
    let apart = "!isCIDR(p) || !isCIDR(s) || !(cidr(p).containsCIDR(s) || cidr(s).containsCIDR(p))";
    add(
        crd,
        NETWORK,
        ".podCidrs",
        &format!("{pods}.all(p, {services}.all(s, {apart}))"),
        "must not overlap serviceCidrs",
    );
    let inside = format!("{services}.exists(s, !isCIDR(s) || !isIP(a) || cidr(s).containsIP(a))");
    let rule = format!("!has(self.dnsServiceIPs) || self.dnsServiceIPs.all(a, {inside})");
    add(crd, NETWORK, ".dnsServiceIPs", &rule, "must lie within serviceCidrs");
}

/// The expression for what [`super::NetworkProfile::pod_ranges`] and its sibling give.
fn ranges(profile: &str, kind: &str) -> String {
    let (one, usual) = (format!("{profile}.{kind}Cidr"), if kind == "pod" { POD_RANGE } else { SERVICE_RANGE });
    format!("(has({one}s) ? {one}s : [{one} == '' ? '{usual}' : {one}])")
}

/// A rule on the object at `path`, whose failure is blamed on `field` below it.
fn add(crd: &mut CustomResourceDefinition, path: &[&str], field: &str, expression: &str, message: &str) {
    let rules = schema::rule(expression, message).into_iter();
    let rules = Vec::from_iter(rules.map(|rule| ValidationRule { field_path: Some(field.to_owned()), ..rule }));
    schema::edit(crd, path, |object| object.x_kubernetes_validations.get_or_insert_default().extend(rules.clone()));
}
