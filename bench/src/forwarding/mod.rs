//! The gateway against HAProxy in TCP mode, each as a process of its own between the same clients and server.

mod load;
mod proxies;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use slipway_e2e::system;
use slipway_host::NetNamespace;

use self::load::{Load, Server};
pub use self::proxies::serve_gateway;
use self::proxies::{Kind, Proxy};
use crate::measure::{mebibytes, median, report};

const ROUNDS: usize = 9;
const TURN: Duration = Duration::from_millis(1200);
const LEAST_RATIO: f64 = 0.95;
const IDLE_CONNECTIONS: u64 = 10_000;
/// The gateway is held against whichever of HAProxy's two ways does better.
const KINDS: [Kind; 3] = [Kind::Gateway, Kind::HaproxyCopying, Kind::HaproxySplicing];

pub fn run() -> ExitCode {
    NetNamespace::isolate_thread().expect("the benchmark needs root");
    system("ip link set lo up");
    let maximum = getrlimit(Resource::Nofile).maximum;
    let descriptors = maximum.unwrap_or(u64::MAX).min(1 << 20);
    setrlimit(Resource::Nofile, Rlimit { current: Some(descriptors), maximum }).unwrap();
    // The gateway gives one port's connections a quarter of the limit, at two descriptors each.
    let shares = IDLE_CONNECTIONS.div_ceil(descriptors / 4);
    let share = IDLE_CONNECTIONS.div_ceil(shares);

    let server = Server::start();
    println!("{}", proxies::haproxy_version());
    let proxies = KINDS.map(|kind| Proxy::start(kind, server.address, share));
    compare("throughput", "MB/s", Load::Bulk, &server, &proxies);
    compare("connections", "a second", Load::Connections, &server, &proxies);
    drop(proxies);

    println!("{IDLE_CONNECTIONS} idle connections, as {shares} x {share} under a limit of {descriptors} descriptors");
    let [own, copying, splicing] = KINDS.map(|kind| {
        let sizes = Vec::from_iter((0..shares).map(|_| idle_memory(kind, &server, share)));
        let growth: f64 = sizes.iter().map(|(before, after)| after - before).sum();
        println!("    {kind}: {growth:.2} MiB more than the {:.2} MiB that it starts with", sizes[0].0);
        growth
    });
    report("their memory", own / copying.min(splicing), 1.0, "times HAProxy's");
    ExitCode::SUCCESS
}

/// They take turns in a changing order, so that a busy spell of the machine hits all alike.
fn compare(what: &str, unit: &str, load: Load, server: &Server, proxies: &[Proxy; 3]) {
    let mut rates = [const { Vec::new() }; 3];
    for round in 0..ROUNDS {
        for place in (round..round + proxies.len()).map(|step| step % proxies.len()) {
            rates[place].push(load.rate(proxies[place].address, TURN));
        }
    }
    println!("{what}\n    with no proxy: {:.0} {unit}", load.rate(server.address, TURN));
    for (kind, rates) in KINDS.iter().zip(&rates) {
        let (least, most) = rates.iter().fold((f64::MAX, 0.0), |(least, most), rate| (rate.min(least), rate.max(most)));
        println!("    {kind}: median {:.0} {unit} ({least:.0} to {most:.0})", median(rates));
    }
    let [own, copying, splicing] = rates.map(|rates| median(&rates));
    let ratio = own / copying.max(splicing);
    let verdict = if ratio >= LEAST_RATIO { "met" } else { "MISSED" };
    println!("    {ratio:.3} times HAProxy's; at least {LEAST_RATIO}: {verdict}");
}

/// The resident set of a new process, before and with connections that have each carried a request and its reply.
fn idle_memory(kind: Kind, server: &Server, count: u64) -> (f64, f64) {
    let proxy = Proxy::start(kind, server.address, count);
    let at_rest = || {
        sleep(Duration::from_secs(1));
        mebibytes(proxy.pid(), "VmRSS")
    };
    let before = at_rest();
    let connections = Vec::from_iter((0..count).map(|_| load::open(proxy.address).unwrap()));
    let after = at_rest();
    connections.iter().for_each(|connection| load::exchange(connection).expect("an idle connection was lost"));
    (before, after)
}
