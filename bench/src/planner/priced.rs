//! EC2's real catalogue, and workloads of plain Deployments. The files are not part of the repository.

use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::Value;
use slipway_catalog::{Catalog, ClassSettings, DEFAULT_REGION};

use super::scenario::{Scenario, Size, labels, pod};

pub const DAEMON: Size = Size { cpu_milli: 200, memory_mib: 256 };

#[derive(Clone)]
pub struct Deployment {
    pub name: String,
    pub size: Size,
    pub replicas: usize,
}

/// If the files are not there, says that `figure` is skipped.
pub fn is_absent(figure: &str) -> bool {
    let is_absent = !data_dir().is_dir();
    if is_absent {
        println!("SKIPPED: {figure}, which needs {}", data_dir().display());
    }
    is_absent
}

fn data_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data")
}

pub fn catalog_file() -> PathBuf {
    data_dir().join("catalog/ec2-us-east-1.csv")
}

/// Karpenter's general-purpose pool, and one DaemonSet.
pub fn scenario() -> Scenario {
    let catalog = Catalog::parse(&fs::read(catalog_file()).unwrap()).unwrap();
    let example = fs::read_to_string(data_dir().join("karpenter/examples/v1/general-purpose.yaml")).unwrap();
    let mut objects = serde_saphyr::from_multiple::<Value>(&example).unwrap().into_iter();
    Scenario {
        offerings: catalog.offerings(DEFAULT_REGION, &ClassSettings::default()),
        pool: serde_json::from_value(objects.find(|object| object["kind"] == "NodePool").unwrap()).unwrap(),
        daemon: Some(pod("agent".to_owned(), labels([("app", "agent")]), DAEMON)),
    }
}

pub fn deployments(file: &str) -> Vec<Deployment> {
    let rows = csv::Reader::from_path(data_dir().join("workloads").join(file)).unwrap().into_deserialize();
    let read =
        |(name, cpu_milli, memory_mib, replicas)| Deployment { name, size: Size { cpu_milli, memory_mib }, replicas };
    rows.map(|row| read(row.unwrap())).collect()
}

pub fn pods(deployments: Vec<Deployment>) -> impl Iterator<Item = Pod> {
    deployments.into_iter().flat_map(|deployment| (0..deployment.replicas).map(move |number| deployment.pod(number)))
}

/// The same Deployments, with `total` pods in about the same proportions.
pub fn with_more_replicas(mut deployments: Vec<Deployment>, total: usize) -> Vec<Deployment> {
    let (had, mut counted) = (deployments.iter().map(|deployment| deployment.replicas).sum::<usize>(), 0);
    for deployment in &mut deployments {
        let before = counted * total / had;
        counted += deployment.replicas;
        deployment.replicas = counted * total / had - before;
    }
    deployments
}

/// As many copies as make `total` pods. Their requests differ by up to a fifth, so that they cannot be merged.
pub fn with_more_workloads(deployments: &[Deployment], total: usize) -> Vec<Deployment> {
    let (mut rng, mut left) = (Rng::with_seed(1), total);
    let copy = |(index, original): (usize, &Deployment)| {
        let mut vary =
            |amount: i64| if index < deployments.len() { amount } else { amount * rng.i64(800..=1200) / 1000 };
        let size = Size { cpu_milli: vary(original.size.cpu_milli), memory_mib: vary(original.size.memory_mib) };
        let replicas = original.replicas.min(left);
        left -= replicas;
        (replicas > 0).then(|| Deployment { name: format!("app-{index}"), size, replicas })
    };
    deployments.iter().cycle().enumerate().map_while(copy).collect()
}

impl Deployment {
    pub fn pod(&self, number: usize) -> Pod {
        let mut pod = pod(format!("{}-{number}", self.name), labels([("app", &self.name)]), self.size);
        pod.metadata.owner_references = Some(vec![OwnerReference {
            api_version: "apps/v1".to_owned(),
            kind: "ReplicaSet".to_owned(),
            name: self.name.clone(),
            uid: self.name.clone(),
            controller: Some(true),
            ..Default::default()
        }]);
        pod
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_way_of_growing_reaches_the_total() {
        let given = [1, 2, 4].map(|replicas| Deployment { name: format!("app-{replicas}"), size: DAEMON, replicas });
        let replicas = |grown: Vec<Deployment>| Vec::from_iter(grown.iter().map(|deployment| deployment.replicas));
        assert_eq!(replicas(with_more_replicas(given.to_vec(), 71)), [10, 20, 41]);
        assert_eq!(replicas(with_more_workloads(&given, 12)), [1, 2, 4, 1, 2, 2]);
    }
}
