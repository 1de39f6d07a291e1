//! The one end-to-end test binary. Each test has a network namespace and a `slipway up` of its own, with real etcd,
//! Kubernetes, containerd and runc.

mod addons;
mod attached;
mod autoscaling;
mod availability;
mod aws_calls;
mod backups;
mod bad_input;
mod balancers;
// Tests start in the order of their names, and this has the longest.
mod bare_metal;
mod cgroup_v2;
mod cloud_contract;
mod cloud_controller;
mod control_planes;
mod disruption;
mod ec2;
mod generations;
mod helm;
mod images;
mod isolation;
mod joining;
mod leftovers;
mod manifests;
mod node_pools;
mod nutanix;
mod overlay;
mod plan;
mod production;
mod rehearsal;
mod restarts;
mod rootless;
mod scheduling;
mod simulated;
mod sites;
mod sleep;
mod storage;
mod supply;
mod upgrades;
mod users;
mod volumes;
mod way_out;
mod workloads;
mod workspaces;
