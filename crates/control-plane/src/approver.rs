//! Approves a kubelet's serving certificate when it names only what the kubelet's Machine really has.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use slipway_api::Machine;
use slipway_operator::{Cache, Next, Pass, Selection, Tenant, Wake, run_passes};
use tokio_util::task::AbortOnDropHandle;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::ParsedExtension;
use x509_parser::pem::parse_x509_pem;
use x509_parser::prelude::FromDer;
use x509_parser::x509::AttributeTypeAndValue;

use crate::pki::host_of;

pub fn start(id: &str, tenant: Arc<Tenant>, machines: Cache<Machine>) -> AbortOnDropHandle<()> {
    let serving =
        Selection { fields: "spec.signerName=kubernetes.io/kubelet-serving".to_owned(), ..Selection::default() };
    let (requests, owner) = (Cache::start(&tenant.client, (), serving), id.to_owned());
    let wake = Wake::default().on(&requests).on_some(&machines, move |machine| machine.spec.cluster_id == owner);
    let approver = Approver { id: id.to_owned(), tenant, requests, machines };
    AbortOnDropHandle::new(tokio::spawn(run_passes(format!("approver of {id}"), wake, approver)))
}

struct Approver {
    id: String,
    tenant: Arc<Tenant>,
    requests: Cache<CertificateSigningRequest>,
    machines: Cache<Machine>,
}

#[async_trait]
impl Pass for Approver {
    async fn pass(&mut self) -> Result<Next> {
        self.requests.fresh().await?;
        let undecided = |request: &CertificateSigningRequest| {
            request.status.as_ref().and_then(|status| status.conditions.as_ref()).is_none_or(Vec::is_empty)
        };
        for request in self.requests.select(undecided) {
            // A node that is not one of our Machines is left for the cluster's administrator to judge.
            let node = request.spec.username.as_deref().and_then(|user| user.strip_prefix("system:node:"));
            let machine =
                self.machines.select(|one| one.spec.cluster_id == self.id && Some(one.node_name()) == node).pop();
            let Some(machine) = machine.filter(|one| !one.addresses().is_empty()) else { continue };
            let (verdict, message) = match check(&request.spec, &machine) {
                Ok(()) => ("Approved", "its names are those of the Machine".to_owned()),
                Err(fault) => ("Denied", fault),
            };
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": request.resource_version()},
                "status": {"conditions": [{"type": verdict, "status": "True", "reason": "SlipwayMachine", "message": message}]},
            }));
            let api = Api::<CertificateSigningRequest>::all(self.tenant.client.clone());
            api.patch_approval(&request.name_any(), &PatchParams::default(), &patch).await?;
        }
        Ok(Next::OnChange)
    }
}

fn check(spec: &CertificateSigningRequestSpec, machine: &Machine) -> Result<(), String> {
    let node = machine.node_name().to_owned();
    let allowed_usages = ["digital signature", "key encipherment", "server auth"];
    if let Some(usage) = spec.usages.iter().flatten().find(|usage| !allowed_usages.contains(&usage.as_str())) {
        return Err(format!("a serving certificate cannot be for {usage}"));
    }
    let (_, pem) = parse_x509_pem(&spec.request.0).map_err(|_| "the request is not PEM")?;
    let (_, request) = X509CertificationRequest::from_der(&pem.contents).map_err(|_| "the request cannot be read")?;
    let subject = &request.certification_request_info.subject;
    let text = |value: &AttributeTypeAndValue| value.as_str().unwrap_or_default().to_owned();
    if !subject.iter_common_name().map(text).eq([format!("system:node:{node}")])
        || !subject.iter_organization().map(text).eq(["system:nodes"])
    {
        return Err(format!("the subject must be O=system:nodes, CN=system:node:{node}"));
    }
    let own: Vec<String> = machine.addresses().iter().map(ToString::to_string).chain([node]).collect();
    for extension in request.requested_extensions().into_iter().flatten() {
        if let ParsedExtension::SubjectAlternativeName(names) = extension
            && let Some(name) =
                names.general_names.iter().find(|name| host_of(name).is_none_or(|host| !own.contains(&host)))
        {
            return Err(format!(
                "{} does not belong to the Machine",
                host_of(name).unwrap_or_else(|| name.to_string())
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DnType, KeyPair};
    use slipway_api::machine::{MachineSpec, MachineStatus};

    use super::*;

    fn verdict(name: &str, hosts: &[&str], usage: &str) -> Result<(), String> {
        let mut params =
            CertificateParams::new(hosts.iter().map(|host| (*host).to_owned()).collect::<Vec<_>>()).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        let request = params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let spec = CertificateSigningRequestSpec {
            request: k8s_openapi::ByteString(request.into_bytes()),
            usages: Some(vec![usage.to_owned()]),
            ..Default::default()
        };
        let status = MachineStatus { addresses: vec![[10, 77, 0, 2].into()], ..MachineStatus::default() };
        check(&spec, &Machine { status: Some(status), ..Machine::new("a", MachineSpec::default()) })
    }

    #[test]
    fn a_kubelet_gets_only_its_own_names() {
        assert_eq!(verdict("system:node:a", &["a", "10.77.0.2"], "server auth"), Ok(()));
        for (name, host, usage, fault) in [
            ("system:node:a", "10.77.0.1", "server auth", "10.77.0.1 does not belong"),
            ("system:node:a", "kubernetes", "server auth", "kubernetes does not belong"),
            ("system:node:b", "a", "server auth", "the subject must be"),
            ("system:node:a", "a", "client auth", "cannot be for client auth"),
        ] {
            assert!(verdict(name, &["a", host], usage).unwrap_err().contains(fault), "{fault}");
        }
    }
}
