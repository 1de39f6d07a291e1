//! Downloads the tests' own programs, which they cannot do themselves, since they have no way out.
//!
//! With the argument `go`, it downloads Go instead, and prints its root. With `flannel FILE`, it writes that image.

use slipway_e2e::tools::{GO, HELM, KUBEADM, cache};

fn main() {
    let tools = slipway_programs::Programs { mirror: std::env::var("SLIPWAY_MIRROR").ok(), ..cache() };
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [_, archive] = &arguments[..] {
        slipway_e2e::flannel::write_image(archive.as_ref());
    } else if arguments == ["go"] {
        tools.install(&GO).unwrap();
        println!("{}", tools.package_dir(&GO).join("go").display());
    } else {
        tools.install(&HELM).unwrap();
        tools.install(&KUBEADM).unwrap();
    }
}
