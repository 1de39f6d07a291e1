use std::fs::{self, File};

use rustix::process::{Pid, Signal, kill_process};

use super::World;
use crate::leftovers::Footprint;

const CALLS: [&str; 3] = ["CreateFleet", "TerminateInstances", "DescribeInstances"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillSlipway,
    KillSite,
    KillEtcd,
    KillApiServer,
    KillNode,
    CutLink,
    RefuseCalls,
    LoseReplies,
    FillDisk,
}

impl Fault {
    pub fn choose(random: &mut fastrand::Rng) -> Self {
        use Fault::*;
        let all = [KillSlipway, KillSlipway, KillSite, KillEtcd, KillApiServer, KillApiServer, KillNode, KillNode];
        let all = [&all[..], &[CutLink, RefuseCalls, LoseReplies, FillDisk]].concat();
        all[random.usize(..all.len())]
    }

    /// Says whether there was anything to strike.
    pub fn strike(self, world: &mut World, random: &mut fastrand::Rng) -> bool {
        let (cloud, call) = (&world.account.cloud, CALLS[random.usize(..CALLS.len())]);
        match self {
            Self::KillSlipway => return world.hub.kill(),
            Self::KillSite => return world.site.work_on(slipway_e2e::Slipway::kill),
            Self::KillEtcd => return kill_one(world, &["etcd"], random),
            Self::KillApiServer => return kill_one(world, &["kube-apiserver"], random),
            Self::KillNode => return kill_node(world, random),
            Self::CutLink => world.site.plug(false),
            Self::RefuseCalls => cloud.deny(call, true),
            Self::LoseReplies => cloud.lose_replies(call, 1000),
            Self::FillDisk => {
                let filler = File::options().create(true).append(true).open(world.hub.state_dir().join("filler"));
                std::io::copy(
                    &mut std::io::repeat(0),
                    &mut std::io::BufWriter::with_capacity(1 << 20, filler.unwrap()),
                )
                .unwrap_err();
            }
        }
        true
    }

    pub fn mend(self, world: &mut World) {
        match self {
            Self::CutLink => world.site.plug(true),
            Self::RefuseCalls => CALLS.iter().for_each(|call| world.account.cloud.deny(call, false)),
            Self::LoseReplies => CALLS.iter().for_each(|call| world.account.cloud.lose_replies(call, 0)),
            Self::FillDisk => drop(fs::remove_file(world.hub.state_dir().join("filler"))),
            _ => {}
        }
    }
}

/// As systemd would. On a full disk, `up` may fail by itself.
pub fn restart_what_has_ended(world: &mut World) {
    world.hub.respawn_if_ended();
    world.site.work_on(slipway_e2e::Slipway::respawn_if_ended);
}

fn kill(pid: i32) -> bool {
    Pid::from_raw(pid).is_some_and(|pid| kill_process(pid, Signal::KILL).is_ok())
}

fn kill_one(world: &World, names: &[&str], random: &mut fastrand::Rng) -> bool {
    let running = Footprint::of(&world.hub).processes.into_iter().filter(|(_, name)| names.contains(&name.as_str()));
    random.choice(Vec::from_iter(running)).is_some_and(|(pid, _)| kill(pid.cast_signed()))
}

/// Its kubelet, its containerd, or the whole of it.
fn kill_node(world: &World, random: &mut fastrand::Rng) -> bool {
    if random.bool() {
        return kill_one(world, &["kubelet", "containerd"], random);
    }
    let machines = slipway_host::files::entries(&world.hub.state_dir().join("machines")).unwrap();
    let holder = |dir| slipway_host::Process::holding(&std::path::Path::join(dir, "node.pid")).ok().flatten();
    random.choice(&machines).and_then(|dir| holder(dir)).is_some_and(|init| kill(init.pid()))
}
