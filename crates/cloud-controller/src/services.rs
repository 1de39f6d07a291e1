//! The Service controller: a load balancer for each Service of type LoadBalancer that names no class.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::{Node, Service, ServicePort};
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::names::label;
use slipway_operator::{Cache, Next, Pass, describe};
use slipway_provider::{Balancer, BalancerPort, Balancers, Ingress, Protocol, Provider, Scope};

const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";
const RETRY: Duration = Duration::from_secs(5);

pub struct Services {
    scope: Arc<Scope>,
    services: Cache<Service>,
    /// By balancer name: what the provider last accepted, and where that answers.
    ensured: HashMap<String, (Balancer, Ingress)>,
}

#[async_trait]
impl Pass for Services {
    async fn pass(&mut self) -> Result<Next> {
        let scope = self.scope.clone();
        self.services.fresh().await?;
        scope.tenant.nodes().fresh().await?;
        scope.management.fresh().await?;
        let provider = crate::balancing_provider(&scope)?;
        let (balancers, machine_of) = (provider.and_then(Provider::balancers), scope.machine_finder());
        let (wanted, others): (Vec<_>, Vec<_>) = self.services.list().into_iter().partition(|service| is_ours(service));

        // First, so that a Service that replaces another can have its address.
        if let Some(balancers) = balancers {
            for name in balancers.names(&scope.id).await? {
                if !wanted.iter().any(|service| balancer_name(service) == name) {
                    balancers.delete(&scope.id, &name).await?;
                    self.ensured.remove(&name);
                }
            }
        }
        let mut outcome = Ok(Next::OnChange);
        for service in others
            .iter()
            .filter(|service| has_no_class(service) && service.finalizers().iter().any(|held| held == FINALIZER))
        {
            outcome = self.let_go(service).await.and(outcome);
        }
        let machines = scope.tenant.nodes().select(takes_traffic).into_iter().filter_map(|node| machine_of(&node));
        let serving = machines.filter(|machine| {
            machine.metadata.deletion_timestamp.is_none()
                && provider.is_some_and(|own| own.name() == machine.spec.provider)
        });
        let backends: Vec<IpAddr> = serving.filter_map(|machine| machine.addresses().first().copied()).collect();
        for service in &wanted {
            match self.ensure(balancers, service, &backends).await {
                Ok(()) => {}
                Err(error) if slipway_operator::status_code(&error).is_some() => outcome = Err(error),
                Err(error) => {
                    scope.tenant.events.warning(&**service, "SyncLoadBalancerFailed", &describe(&error));
                    outcome = outcome.map(|_| Next::After(RETRY));
                }
            }
        }
        outcome
    }
}

impl Services {
    pub fn new(scope: Arc<Scope>) -> Self {
        Self { services: scope.tenant.services(), scope, ensured: HashMap::new() }
    }

    async fn ensure(
        &mut self,
        balancers: Option<&dyn Balancers>,
        service: &Service,
        backends: &[IpAddr],
    ) -> Result<()> {
        let balancers =
            balancers.context("no Provider that this cluster can use has load balancers; see `slipway describe`")?;
        let (balancer, events) = (balancer_for(service, backends)?, &self.scope.tenant.events);
        if !service.finalizers().iter().any(|held| held == FINALIZER) {
            events.normal(service, "EnsuringLoadBalancer", "creating the load balancer");
        }
        // Before the balancer exists, so that a crash cannot leak it.
        let service = &self.services.add_finalizer(service, FINALIZER).await?;

        let address = match self.ensured.get(&balancer.name) {
            Some((same, address)) if *same == balancer => address.clone(),
            _ => {
                let before = self.ensured.remove(&balancer.name).map(|(before, _)| before.backends);
                let address = balancers.ensure(&self.scope.id, &balancer).await?;
                match before.filter(|before| *before != balancer.backends) {
                    Some(_) if backends.is_empty() => {
                        events.warning(service, "UnAvailableLoadBalancer", "the cluster has no nodes")
                    }
                    Some(_) => events.normal(
                        service,
                        "UpdatedLoadBalancer",
                        &format!("it now uses {} node(s)", backends.len()),
                    ),
                    None => {}
                }
                self.ensured.insert(balancer.name.clone(), (balancer, address.clone()));
                address
            }
        };
        let (ingress, address) = match address {
            // `Proxy` keeps kube-proxy from taking the address over inside the cluster.
            Ingress::Address(address) => (json!([{"ip": address, "ipMode": "Proxy"}]), address.to_string()),
            Ingress::Name(name) => (json!([{"hostname": name}]), name),
        };
        if ingress_of(service).as_ref() != Some(&ingress) {
            self.services.patch_status(service, json!({"loadBalancer": {"ingress": ingress}})).await?;
            events.normal(service, "EnsuredLoadBalancer", &format!("it answers at {address}"));
        }
        Ok(())
    }

    /// For a Service whose balancer has just been deleted.
    async fn let_go(&self, service: &Service) -> Result<()> {
        if ingress_of(service).is_some() {
            let emptied = self.services.patch_status(service, json!({"loadBalancer": {"ingress": null}})).await?;
            self.services.remove_finalizer(&emptied, FINALIZER).await?;
        } else {
            self.services.remove_finalizer(service, FINALIZER).await?;
        }
        self.scope.tenant.events.normal(service, "DeletedLoadBalancer", "deleted the load balancer");
        Ok(())
    }
}

fn is_ours(service: &Service) -> bool {
    let is_balanced = service.spec.as_ref().is_some_and(|spec| spec.type_.as_deref() == Some("LoadBalancer"));
    is_balanced && has_no_class(service) && service.metadata.deletion_timestamp.is_none()
}

fn has_no_class(service: &Service) -> bool {
    service.spec.as_ref().is_none_or(|spec| spec.load_balancer_class.is_none())
}

fn ingress_of(service: &Service) -> Option<Value> {
    let ingress = service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?;
    (!ingress.is_empty()).then(|| json!(ingress))
}

/// By UID, so that a new Service of an old name gets a new balancer.
fn balancer_name(service: &Service) -> String {
    format!("a{}", service.uid().unwrap_or_default().replace('-', "")).chars().take(32).collect()
}

/// Cordoned and unready nodes stay in, as upstream: their pods may be serving.
fn takes_traffic(node: &Node) -> bool {
    let is_false = |value: &String| ["0", "f", "F", "false", "False", "FALSE"].contains(&value.as_str());
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    node.metadata.deletion_timestamp.is_none()
        && node.labels().get(label::EXCLUDE_FROM_BALANCERS).is_none_or(is_false)
        && !taints.any(|taint| taint.key == "ToBeDeletedByClusterAutoscaler")
}

fn balancer_for(service: &Service, backends: &[IpAddr]) -> Result<Balancer> {
    let spec = service.spec.as_ref().context("the Service has no spec")?;
    let annotated = service.annotations().get(SOURCE_RANGES).map(|list| list.split(',').map(str::to_owned).collect());
    let ranges: Vec<String> =
        spec.load_balancer_source_ranges.clone().filter(|ranges| !ranges.is_empty()).or(annotated).unwrap_or_default();
    let range = |text: &String| text.trim().parse().with_context(|| format!("source range {text:?} is not a CIDR"));
    let address =
        |text: &String| text.parse().with_context(|| format!("spec.loadBalancerIP {text:?} is not an address"));
    Ok(Balancer {
        name: balancer_name(service),
        requested_address: spec.load_balancer_ip.as_ref().map(address).transpose()?,
        ports: spec.ports.iter().flatten().map(port_for).collect::<Result<_>>()?,
        backends: backends.to_vec(),
        allowed_sources: ranges.iter().filter(|text| !text.trim().is_empty()).map(range).collect::<Result<_>>()?,
        sticky: spec.session_affinity.as_deref() == Some("ClientIP"),
        health_port: spec.health_check_node_port.map(u16::try_from).transpose()?,
    })
}

fn port_for(port: &ServicePort) -> Result<BalancerPort> {
    let protocol = match port.protocol.as_deref().unwrap_or("TCP") {
        "TCP" => Protocol::Tcp,
        "UDP" => Protocol::Udp,
        other => bail!("port {} uses {other}; load balancers forward TCP and UDP", port.port),
    };
    let node_port = port
        .node_port
        .with_context(|| format!("port {} has no node port; set allocateLoadBalancerNodePorts", port.port))?;
    Ok(BalancerPort { protocol, port: port.port.try_into()?, node_port: node_port.try_into()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn service(annotations: Value, spec: Value) -> Service {
        let metadata = json!({"uid": "01234567-89ab-cdef-0123-456789abcdef", "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn a_service_becomes_a_balancer() {
        let spec = json!({
            "ports": [{"port": 53, "nodePort": 30053, "protocol": "UDP"}],
            "sessionAffinity": "ClientIP",
            "healthCheckNodePort": 30999,
            "loadBalancerIP": "127.9.0.9",
        });
        let expected = Balancer {
            name: "a0123456789abcdef0123456789abcde".to_owned(),
            requested_address: Some([127, 9, 0, 9].into()),
            ports: vec![BalancerPort { protocol: Protocol::Udp, port: 53, node_port: 30053 }],
            backends: vec![],
            allowed_sources: vec!["127.0.0.0/8".parse().unwrap(), "10.0.0.0/8".parse().unwrap()],
            sticky: true,
            health_port: Some(30999),
        };
        assert_eq!(
            balancer_for(&service(json!({SOURCE_RANGES: "127.0.0.0/8, 10.0.0.0/8"}), spec), &[]).unwrap(),
            expected
        );
    }

    #[test]
    fn what_cannot_be_forwarded_is_named() {
        for (spec, cause) in [
            (json!({"ports": [{"port": 9, "nodePort": 30009, "protocol": "SCTP"}]}), "port 9 uses SCTP"),
            (json!({"ports": [{"port": 9}]}), "allocateLoadBalancerNodePorts"),
            (json!({"loadBalancerIP": "soon"}), "spec.loadBalancerIP \"soon\""),
        ] {
            assert!(balancer_for(&service(json!({}), spec), &[]).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }

    #[test]
    fn only_false_lifts_the_exclusion_label() {
        for (value, takes) in [("", false), ("karpenter", false), ("false", true)] {
            let node = json!({"metadata": {"labels": {label::EXCLUDE_FROM_BALANCERS: value}}, "spec": {"unschedulable": true}});
            assert_eq!(takes_traffic(&serde_json::from_value(node).unwrap()), takes, "{value:?}");
        }
    }
}
