//! Asks AWS what a class selects, and holds that against what the Provider allows.

use serde_json::Value;
use slipway_api::Cluster;
use slipway_api::condition::Finding;
use slipway_api::ec2::{
    AMIS_READY, ClassKind, EC2NodeClassStatus, INSTANCE_PROFILE_READY, NodeClass, READY, SECURITY_GROUPS_READY,
    SUBNETS_READY, SecurityGroupStatus, SubnetStatus, VALIDATION_SUCCEEDED,
};
use slipway_operator::Key;

use super::{Blueprint, EksCluster, checks, eks_of, images, profiles, selectors};
use crate::Ec2;
use crate::account::Link;

pub struct Resolver<'a> {
    pub ec2: &'a Ec2,
    pub link: &'a Link,
    pub cluster: &'a Cluster,
    pub cluster_id: &'a str,
    /// While a cluster is only observed, nothing is made for it.
    pub may_write: bool,
}

#[derive(Clone, PartialEq)]
pub struct Resolution {
    /// Without conditions.
    pub status: EC2NodeClassStatus,
    pub findings: Vec<(&'static str, Finding)>,
    pub hash: Option<String>,
    pub blueprint: Result<Blueprint, Finding>,
    /// AWS has not answered, which says nothing against an earlier resolution.
    pub is_in_doubt: bool,
}

pub struct Fault {
    finding: Finding,
    is_passing: bool,
}

impl Fault {
    pub fn passing(message: String) -> Self {
        Self { finding: Finding::no("NoAnswer", message), is_passing: true }
    }
}

impl From<Finding> for Fault {
    fn from(finding: Finding) -> Self {
        Self { finding, is_passing: false }
    }
}

impl From<slipway_aws::Error> for Fault {
    fn from(error: slipway_aws::Error) -> Self {
        match (error.is_denied(), error.is_refusal()) {
            (true, _) => Finding::no("CredentialsRefused", error.to_string()).into(),
            (_, true) => Finding::no("Refused", error.to_string()).into(),
            _ => Self::passing(error.to_string()),
        }
    }
}

impl Resolution {
    pub fn failed(kind: &'static str, fault: Fault) -> Self {
        let Fault { finding, is_passing } = fault;
        let findings = [kind, READY].into_iter().skip(usize::from(kind == READY)).map(|kind| (kind, finding.clone()));
        Self {
            status: Default::default(),
            findings: findings.collect(),
            hash: None,
            blueprint: Err(finding),
            is_in_doubt: is_passing,
        }
    }
}

impl Resolver<'_> {
    pub async fn resolve(&self, kind: ClassKind, spec: &Value) -> Resolution {
        let class = match NodeClass::read(kind, spec) {
            Ok(class) => class,
            Err(cause) => return Resolution::failed(VALIDATION_SUCCEEDED, Finding::no("Invalid", cause).into()),
        };
        let (eks, minor) = match self.target().await {
            Ok(target) => target,
            Err(fault) => return Resolution::failed(READY, fault),
        };
        if let Err(fault) = checks::check(&class, &self.link.settings.allow, eks.as_ref()) {
            return Resolution::failed(VALIDATION_SUCCEEDED, fault.into());
        }
        let (subnets, groups, images, profile) = tokio::join!(
            selectors::subnets(self.link, &class.spec),
            selectors::security_groups(self.link, &class.spec),
            images::of(self.link, &class, &minor),
            profiles::of(self, &class),
        );
        let mut tally =
            Tally { findings: vec![(VALIDATION_SUCCEEDED, Finding::yes(VALIDATION_SUCCEEDED))], is_in_doubt: false };
        let (subnets, groups) = (tally.note(SUBNETS_READY, subnets), tally.note(SECURITY_GROUPS_READY, groups));
        let free = subnets.iter().map(|subnet| (subnet.id.clone(), subnet.free_addresses.into()));
        self.ec2.launches.free_addresses.lock().extend(free);
        let status = EC2NodeClassStatus {
            subnets: subnets
                .into_iter()
                .map(|one| SubnetStatus { id: one.id, zone: one.zone, zone_id: Some(one.zone_id) })
                .collect(),
            security_groups: groups
                .into_iter()
                .map(|one| SecurityGroupStatus { id: one.id, name: Some(one.name) })
                .collect(),
            amis: tally.note(AMIS_READY, images),
            instance_profile: tally.note(INSTANCE_PROFILE_READY, profile),
            ..EC2NodeClassStatus::default()
        };

        let (Tally { mut findings, is_in_doubt }, hash) = (tally, Some(class.hash()));
        let fault = findings.iter().map(|(_, finding)| finding).find(|finding| !finding.holds).cloned();
        findings.push((READY, fault.clone().unwrap_or_else(|| Finding::yes(READY))));
        let blueprint = Blueprint {
            version: Blueprint::VERSION,
            subnets: status.subnets.clone(),
            security_groups: status.security_groups.iter().map(|group| group.id.clone()).collect(),
            images: status.amis.clone(),
            instance_profile: status.instance_profile.clone(),
            class,
            eks,
        };
        Resolution { status, findings, hash, blueprint: fault.map_or(Ok(blueprint), Err), is_in_doubt }
    }

    /// The EKS cluster, if it is one, and the minor version of Kubernetes.
    async fn target(&self) -> Result<(Option<EksCluster>, String), Fault> {
        let minor = |version: &str| Vec::from_iter(version.trim_start_matches('v').split('.').take(2)).join(".");
        if !self.cluster.spec.is_attached() {
            let running = self.cluster.status.as_ref().and_then(|status| status.version.as_ref());
            return Ok((None, minor(running.unwrap_or(&self.cluster.spec.version))));
        }
        let name = &eks_of(&self.link.settings, &Key::of(self.cluster).to_string())?.eks_cluster;
        let slipway_aws::EksCluster { name, endpoint, authority_base64, service_range, version } =
            self.link.aws.cluster(name).await?;
        Ok((Some(EksCluster { name, endpoint, authority: authority_base64, service_range }), minor(&version)))
    }
}

struct Tally {
    findings: Vec<(&'static str, Finding)>,
    is_in_doubt: bool,
}

impl Tally {
    fn note<T: Default>(&mut self, kind: &'static str, outcome: Result<T, Fault>) -> T {
        let (finding, value) = match outcome {
            Ok(value) => (Finding::yes(kind), value),
            Err(fault) => {
                self.is_in_doubt |= fault.is_passing;
                (fault.finding, T::default())
            }
        };
        self.findings.push((kind, finding));
        value
    }
}
