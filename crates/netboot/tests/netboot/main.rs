//! Against busybox, curl and dnsmasq, in network namespaces with no way out.
#![cfg(test)]

mod bed;
mod binding;
mod client;
mod proxy;
mod server;
mod tftp;
