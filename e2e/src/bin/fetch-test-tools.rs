//! Downloads the tests' own programs, which they cannot do themselves, since they have no way out.
//!
//! With the argument `go`, it downloads Go instead, and prints its root.

use slipway_e2e::tools::{GO, HELM, KUBEADM, cache};

fn main() {
    let tools = slipway_programs::Programs { mirror: std::env::var("SLIPWAY_MIRROR").ok(), ..cache() };
    if std::env::args().nth(1).is_some_and(|tool| tool == "go") {
        tools.install(&GO).unwrap();
        println!("{}", tools.package_dir(&GO).join("go").display());
    } else {
        tools.install(&HELM).unwrap();
        tools.install(&KUBEADM).unwrap();
    }
}
