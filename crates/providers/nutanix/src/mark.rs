//! How Slipway knows its own in Prism: by descriptions, which come with a VM's creation and show in every list.

use slipway_nutanix::{Category, Vm};

/// The key of the category that a cluster's VMs share. Its value is the cluster's id.
pub const CLUSTER_KEY: &str = "SlipwayCluster";

pub fn of_installation(installation: &str) -> String {
    format!("slipway.dev/v1 installation={installation}")
}

pub fn of_machine(installation: &str, cluster_id: &str, machine: &str) -> String {
    format!("{} cluster={cluster_id} machine={machine}", of_installation(installation))
}

/// A clone has its original's description, but not its name.
pub fn is_own_vm(installation: &str, vm: &Vm) -> bool {
    let rest =
        vm.description.strip_prefix(&of_installation(installation)).and_then(|rest| rest.strip_prefix(" cluster="));
    rest.and_then(|rest| rest.split_once(" machine=")).is_some_and(|(_, machine)| machine == vm.name)
}

pub fn is_own_category(installation: &str, category: &Category) -> bool {
    category.key == CLUSTER_KEY && category.description == of_installation(installation)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_clone_nor_another_installation_s_vm_is_ours() {
        let is_own = |installation, name: &str| {
            let description = "slipway.dev/v1 installation=ab cluster=c machine=c-1".to_owned();
            assert_eq!(description, of_machine("ab", "c", "c-1"));
            is_own_vm(installation, &Vm { name: name.into(), description, ..Vm::default() })
        };
        assert_eq!([is_own("ab", "c-1"), is_own("ab", "c-1-copy"), is_own("a", "c-1")], [true, false, false]);
    }
}
