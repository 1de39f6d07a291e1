//! Another Slipway, in a network namespace of its own on the [`Lan`].

use std::fs;
use std::net::Ipv4Addr;

use slipway_host::NetNamespace;

use crate::lan::Lan;
use crate::{Slipway, system};

pub struct Site {
    slipway: Slipway,
    network: NetNamespace,
    pub gateway: String,
}

impl Site {
    /// Starts it at that last byte of the LAN, and adds it to the hub with its name as its label `region`.
    pub fn join(hub: &Slipway, lan: &Lan, name: &str, byte: u8) -> Self {
        let address = Ipv4Addr::new(198, 51, 100, byte);
        let network = lan.plug_in(&hub.path(&format!("{name}.network")), address);
        let mut site = Self { slipway: Slipway::on_this_host(), network, gateway: format!("{address}:8443") };
        let Self { slipway, network, gateway } = &mut site;
        let start = || {
            slipway.spawn(&format!("up --offline --gateway {gateway}"));
            slipway.wait_for_output("ready");
            Ok(slipway.run(&format!("kubeconfig --server {gateway}")))
        };
        fs::write(hub.path(name), network.within(start).unwrap()).unwrap();
        hub.run_here(&format!("site add {name} --from {name} --label region={name}"));
        site
    }

    /// Works on its own machine.
    pub fn there<T>(&self, work: impl FnOnce(&Slipway) -> T) -> T {
        self.network.within(|| Ok(work(&self.slipway))).unwrap()
    }

    /// The same, for work that starts or stops it.
    pub fn work_on<T>(&mut self, work: impl FnOnce(&mut Slipway) -> T) -> T {
        self.network.within(|| Ok(work(&mut self.slipway))).unwrap()
    }

    /// The names of the Clusters that it has.
    pub fn clusters(&self) -> Vec<String> {
        let all = self.there(|slipway| crate::eventually("the Site answers", || slipway.attempt("list -o json")));
        let all: serde_json::Value = serde_json::from_str(&all).unwrap();
        all["items"].as_array().unwrap().iter().map(|one| one["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    pub fn plug(&self, is_in: bool) {
        self.there(|_| system(if is_in { "ip link set eth0 up" } else { "ip link set eth0 down" }));
    }
}
