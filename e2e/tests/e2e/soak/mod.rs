//! Clusters are created, written to, scaled, put to sleep and deleted, while things break around them.
//!
//! The seed fixes which step has which wish and which fault. It cannot fix what the programs are doing at that moment.

mod audit;
mod faults;
mod tenants;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use slipway_e2e::api::Api;
use slipway_e2e::ec2::Account;
use slipway_e2e::lan::{self, Lan};
use slipway_e2e::site::Site;
use slipway_e2e::tools::{run, tool};
use slipway_e2e::{Slipway, host_or_skip};
use slipway_host::NetNamespace;

use self::faults::Fault;
use self::tenants::{Diary, Kind, Tenant};
use crate::workspaces::{location, placement_in, within};

const FAULTS: usize = 200;
/// After this many, everything is mended and must come right.
const BETWEEN_AUDITS: usize = 20;
const CALL_LIMIT: Duration = Duration::from_secs(2);

struct World {
    site: Site,
    account: Account,
    _lan: Lan,
    management: Api,
    hub: Slipway,
}

/// So that a failure leaves no mount.
struct SmallDisk(std::path::PathBuf);

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = tool("umount").arg("--lazy").arg(&self.0).status();
    }
}

impl World {
    fn start(mut hub: Slipway) -> Self {
        let lan = Lan::around(&hub);
        hub.use_site_address(lan::HOST);
        hub.up();
        let (site, account, management) = (Site::join(&hub, &lan, "east", 11), Account::open(&hub), hub.management());
        management.run("label site local region=hub");
        for region in ["hub", "east"] {
            hub.run(&format!("workspace create {region} --providers local,ec2,simulated"));
            management.apply(&location(region));
            management.apply(&within(&format!("ws-{region}"), placement_in(&[region])));
        }
        let management = Api::from_kubeconfig(&hub.json("kubeconfig")).within(CALL_LIMIT);
        management.post(tenants::MAPS, &json!({"metadata": {"name": "first"}}));
        Self { site, account, _lan: lan, management, hub }
    }
}

#[test]
#[ignore = "slow: run by `cargo xtask test --full`"]
fn two_hundred_faults_lose_no_write_and_leak_or_double_nothing() {
    let hub = host_or_skip!();
    NetNamespace::isolate_thread_mounts().unwrap();
    std::fs::create_dir(hub.state_dir()).unwrap();
    run(tool("mount").args(["-t", "tmpfs", "-o", "size=2g", "small"]).arg(hub.state_dir()));
    let seed = std::env::var("SLIPWAY_SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut world, mut random, began) = (World::start(hub), fastrand::Rng::with_seed(seed), Instant::now());
    let (_disk, bare) = (SmallDisk(world.hub.state_dir()), audit::Traces::of(&world));

    let mut tenants = [Kind::Local, Kind::Ec2, Kind::Simulated, Kind::Remote].map(Tenant::new);
    let (mut diary, mut counts, mut settling) = (Diary::default(), BTreeMap::<String, usize>::new(), Vec::new());
    audit::settle(&mut world, &mut tenants, &diary);
    for round in 0..FAULTS / BETWEEN_AUDITS {
        let (mut lasting, mut struck) = (Vec::<(usize, Fault)>::new(), 0);
        for step in 0.. {
            let mut random = random.fork();
            let (tenant, fault) = (&mut tenants[random.usize(..4)], Fault::choose(&mut random));
            let wish = tenant.change_wish(&mut random);
            lasting.extract_if(.., |(end, _)| *end <= step).for_each(|(_, fault)| fault.mend(&mut world));
            faults::restart_what_has_ended(&mut world);
            tenants.iter_mut().for_each(|tenant| drop(tenant.pursue(&world.management)));
            let has_struck = while_writing(&mut world, &mut tenants, &mut diary, |world| {
                sleep(Duration::from_millis(random.u64(..2500)));
                let has_struck = fault.strike(world, &mut random);
                sleep(Duration::from_millis(500));
                has_struck
            });
            println!(
                "{:.0?} {round}.{step}: {wish}; {fault:?}{}",
                began.elapsed(),
                if has_struck { "" } else { " misses" }
            );
            lasting.push((step + random.usize(1..=3), fault));
            *counts.entry(format!("{fault:?}")).or_default() += usize::from(has_struck);
            struck += usize::from(has_struck);
            if struck == BETWEEN_AUDITS {
                break;
            }
        }
        lasting.into_iter().for_each(|(_, fault)| fault.mend(&mut world));
        settling.push(audit::settle(&mut world, &mut tenants, &diary));
        println!("settled in {:.0?}", settling[round]);
    }
    audit::expect_no_writes(&world);
    tenants.iter_mut().for_each(Tenant::retire);
    audit::settle(&mut world, &mut tenants, &diary);
    bare.expect_again(&world);

    settling.sort();
    let (writes, clusters) = tenants.iter().fold((diary.acknowledged(), 0), |(writes, clusters), tenant| {
        (writes + tenant.verified_writes(), clusters + tenant.incarnations())
    });
    let summary = format!(
        "soak with seed {seed}, {:.0?}: {counts:?}; {clusters} clusters, {} instances on EC2, {writes} writes read back; settling {settling:.0?}\n",
        began.elapsed(),
        world.account.instances_in(&["terminated"]).len(),
    );
    // Not `println`, which the test runner would hide.
    std::io::Write::write_all(&mut std::io::stderr(), summary.as_bytes()).unwrap();
}

/// Clients write to the management API and to every cluster that is to be awake, for as long as `work` takes.
fn while_writing<T>(
    world: &mut World,
    tenants: &mut [Tenant],
    diary: &mut Diary,
    work: impl FnOnce(&mut World) -> T,
) -> T {
    let (management, is_over) = (world.management.clone(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for (api, diary) in tenants.iter_mut().filter_map(Tenant::writer).chain([(management, diary)]) {
            let is_over = &is_over;
            scope.spawn(move || {
                // Also if `work` panics.
                let began = Instant::now();
                while !is_over.load(SeqCst) && began.elapsed() < Duration::from_secs(30) {
                    diary.write(&api);
                    sleep(Duration::from_millis(50));
                }
            });
        }
        (work(world), is_over.store(true, SeqCst)).0
    })
}
