//! Downloads the tests' own programs, which they cannot do themselves, since they have no way out.
//!
//! With the argument `go`, it downloads Go instead, and prints its root; `cargo-deny` is alike. With `flannel FILE`, it
//! writes that image.

use slipway_e2e::tools::{CARGO_DENY, GO, HELM, KUBEADM, cache};

fn main() {
    let tools = slipway_programs::Programs { mirror: std::env::var("SLIPWAY_MIRROR").ok(), ..cache() };
    let arguments = Vec::from_iter(std::env::args().skip(1));
    if let [_, archive] = &arguments[..] {
        slipway_e2e::flannel::write_image(archive.as_ref());
    } else if arguments == ["go"] {
        tools.install(&GO).unwrap();
        println!("{}", tools.package_dir(&GO).join("go").display());
    } else if arguments == ["cargo-deny"] {
        tools.install(&CARGO_DENY).unwrap();
        println!("{}", tools.package_dir(&CARGO_DENY).join(CARGO_DENY.files[0]).display());
    } else {
        tools.install(&HELM).unwrap();
        tools.install(&KUBEADM).unwrap();
    }
}
