//! Clusters are created, written to, scaled, put to sleep and deleted, while things break around them.
//!
//! The seed fixes which step has which wish and which fault. It cannot fix what the programs are doing at that moment.

mod audit;
mod faults;
mod tenants;

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;
use slipway_e2e::api::Api;
use slipway_e2e::ec2::Account;
use slipway_e2e::lan::{self, Lan};
use slipway_e2e::site::Site;
use slipway_e2e::{Slipway, host_or_skip};

use self::faults::Fault;
use self::tenants::{Diary, Kind, Tenant};
use crate::workspaces::{location, placement_in, within};

const FAULTS: usize = 200;
/// After this many, everything is mended and must come right.
const BETWEEN_AUDITS: usize = 20;
const AFTER_FAULT: Duration = Duration::from_secs(1);
const CALL_LIMIT: Duration = Duration::from_secs(2);

struct World {
    site: Site,
    account: Account,
    _lan: Lan,
    management: Api,
    hub: Slipway,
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
    let mut hub = host_or_skip!();
    hub.use_small_disk("2g");
    let seed = std::env::var("SLIPWAY_SOAK_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (mut world, mut random, began) = (World::start(hub), fastrand::Rng::with_seed(seed), Instant::now());
    let bare = audit::Traces::of(&world);

    let mut tenants = [Kind::Local, Kind::Ec2, Kind::Simulated, Kind::Remote].map(Tenant::new);
    let (mut diary, mut counts, mut settling) = (Diary::default(), BTreeMap::<String, usize>::new(), Vec::new());
    audit::settle(&mut world, &mut tenants, &diary);
    for round in 0..FAULTS / BETWEEN_AUDITS {
        let mut lasting = Vec::<(usize, Fault, usize)>::new();
        for step in 0.. {
            let mut random = random.fork();
            let fault = Fault::choose(&mut random);
            let wish = match tenants.iter_mut().find(|tenant| tenant.kind == Kind::Ec2) {
                Some(tenant) if fault.call().is_some() => tenant.call_for(fault.call(), &mut random),
                _ => tenants[random.usize(..4)].change_wish(&mut random),
            };
            for (_, fault, mark) in lasting.extract_if(.., |(end, ..)| *end <= step) {
                *counts.entry(fault.name()).or_default() += usize::from(fault.mend(&mut world, mark));
            }
            faults::restart_what_has_ended(&mut world);
            // Otherwise Slipway would be down for most of the time, and few faults would meet any work.
            if random.bool() && !lasting.iter().any(|(_, fault, _)| matches!(fault, Fault::FillDisk)) {
                faults::wait_until_ready(&mut world);
            }
            let pause = Duration::from_millis(if fault.call().is_some() { 0 } else { random.u64(..2500) });
            let mark =
                while_writing(&mut world, &mut tenants, &mut diary, pause, |world| fault.strike(world, &mut random));
            println!("{:.0?} {round}.{step}: {wish}; {fault:?}", began.elapsed());
            lasting.extend(mark.map(|mark| (step + random.usize(1..=3), fault, mark)));
            if counts.values().sum::<usize>() >= (round + 1) * BETWEEN_AUDITS {
                break;
            }
        }
        for (_, fault, mark) in lasting {
            *counts.entry(fault.name()).or_default() += usize::from(fault.mend(&mut world, mark));
        }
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

/// The tenants ask for their wishes, and write to the management API and to every cluster that is to be awake. After
/// `pause`, the fault strikes.
fn while_writing<T>(
    world: &mut World,
    tenants: &mut [Tenant],
    diary: &mut Diary,
    pause: Duration,
    strike: impl FnOnce(&mut World) -> T,
) -> T {
    let (management, end) = (&world.management.clone(), Instant::now() + pause + AFTER_FAULT);
    let repeat = |step: &mut dyn FnMut()| {
        while Instant::now() < end {
            step();
            sleep(Duration::from_millis(50));
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&mut || diary.write(management)));
        for tenant in tenants {
            scope.spawn(|| repeat(&mut || tenant.work(management)));
        }
        sleep(pause);
        strike(world)
    })
}
