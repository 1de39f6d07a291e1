//! A load balancer that the replicas serve. No provider has real machines here, so this publishes it as the leader
//! would. The management cluster's router stands for a client on the nodes' link, and for the machine behind it.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_host::{Network, files};

use super::Production;
use crate::api::poll;

const ANSWER_LIMIT: Duration = Duration::from_millis(100);

impl Production {
    /// Makes a pool with the `nth` address from the end of the nodes' subnet.
    pub fn pool(&self, name: &str, nth: usize) -> Ipv4Addr {
        let address = self.network().subnet.hosts().nth_back(nth).unwrap();
        let spec = json!({"addresses": [format!("{address}/32")], "interface": "eth0"});
        self.hub.apply(&json!({"apiVersion": "slipway.dev/v1alpha1", "kind": "AddressPool", "metadata": {"name": name}, "spec": spec}));
        address
    }

    /// For how long a balancer does not answer after the death of the replica that holds its address.
    pub fn lose_the_holder(&self) -> Duration {
        let (site, address) = (self.network(), self.pool("own", 0));
        let machine = site.namespace.within(|| TcpListener::bind((site.router(), 0))).unwrap();
        let allocation = json!({"address": address, "clusterId": "own", "balancer": "own", "service": "default/own"});
        self.hub.patch("addresspool own --subresource=status", json!({"status": {"allocations": [allocation]}}));
        let balancer = json!({
            "name": "own", "cluster": "default/own", "service": "default/own", "allowedSources": [],
            "ports": [{"protocol": "Tcp", "port": 80, "nodePort": machine.local_addr().unwrap().port()}],
            "backends": [{"address": site.router(), "isOnHost": false}],
        });
        let data =
            json!({"v1.json": json!({"clusterId": "own", "balancer": balancer, "addresses": [address]}).to_string()});
        let metadata = json!({"namespace": SYSTEM_NAMESPACE, "name": "own", "labels": {"slipway.dev/balancer": "own"}});
        self.hub.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}));
        std::thread::spawn(move || {
            machine.incoming().flatten().for_each(|mut client| drop(client.write_all(b"served")))
        });
        poll("the balancer forwards", || is_served(&site, address));

        // A stopped process is a dead one that is not started again, and whose host still answers for the address.
        let holder = self.holder("slipway-addresses");
        let (process, began) = (Pid::from_raw(self.process_of(&holder).cast_signed()).unwrap(), Instant::now());
        kill_process(process, Signal::STOP).unwrap();
        poll("it has stopped", || has_stopped(process));
        poll("another replica forwards", || is_served(&site, address));
        let outage = began.elapsed();
        assert_ne!(self.holder("slipway-addresses")["spec"]["nodeName"], holder["spec"]["nodeName"]);
        kill_process(process, Signal::KILL).unwrap();
        outage
    }
}

fn has_stopped(process: Pid) -> bool {
    let threads = files::entries(format!("/proc/{}/task", process.as_raw_pid()).as_ref()).unwrap();
    threads.iter().all(|thread| fs::read_to_string(thread.join("status")).is_ok_and(|own| own.contains("(stopped)")))
}

fn is_served(site: &Network, address: Ipv4Addr) -> bool {
    let (mut reply, server) = (String::new(), (address, 80).into());
    let stream = site.namespace.within(|| TcpStream::connect_timeout(&server, ANSWER_LIMIT));
    let read = stream
        .and_then(|mut stream| stream.set_read_timeout(Some(ANSWER_LIMIT)).and(stream.read_to_string(&mut reply)));
    read.is_ok() && reply == "served"
}
