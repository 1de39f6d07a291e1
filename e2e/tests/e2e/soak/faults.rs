use std::fs::{self, File};
use std::io::BufWriter;

use rustix::process::{Pid, Signal, kill_process};
use slipway_e2e::{Slipway, eventually};

use super::World;
use crate::leftovers::Footprint;

pub const LAUNCH: &str = "CreateFleet";
const CALLS: [&str; 2] = [LAUNCH, "TerminateInstances"];

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    KillSlipway,
    KillSite,
    KillEtcd,
    KillApiServer,
    KillNode,
    CutLink,
    RefuseCalls(&'static str),
    LoseReplies(&'static str),
    FillDisk,
}

impl Fault {
    pub fn choose(random: &mut fastrand::Rng) -> Self {
        use Fault::*;
        let all = [KillSlipway, KillSlipway, KillSite, KillEtcd, KillApiServer, KillApiServer, KillNode, KillNode];
        let call = CALLS[random.usize(..CALLS.len())];
        let all = [&all[..], &[CutLink, RefuseCalls(call), LoseReplies(call), FillDisk]].concat();
        all[random.usize(..all.len())]
    }

    pub fn name(self) -> String {
        format!("{self:?}").split('(').next().unwrap().to_owned()
    }

    /// Of those to EC2, the one that fails.
    pub fn call(self) -> Option<&'static str> {
        match self {
            Self::RefuseCalls(call) | Self::LoseReplies(call) => Some(call),
            _ => None,
        }
    }

    /// If there was anything to strike, it returns what [`Self::mend`] needs.
    pub fn strike(self, world: &mut World, random: &mut fastrand::Rng) -> Option<usize> {
        let cloud = &world.account.cloud;
        match self {
            Self::KillSlipway => return world.hub.kill().then_some(0),
            Self::KillSite => return world.site.work_on(Slipway::kill).then_some(0),
            Self::KillEtcd => return kill_one(world, &["etcd"], random).then_some(0),
            Self::KillApiServer => return kill_one(world, &["kube-apiserver"], random).then_some(0),
            Self::KillNode => return kill_node(world, random).then_some(0),
            Self::CutLink => world.site.plug(false),
            Self::RefuseCalls(call) => cloud.deny(call, true),
            Self::LoseReplies(call) => cloud.lose_replies(call, 1000),
            Self::FillDisk => {
                let filler = File::options().create(true).append(true).open(world.hub.state_dir().join("filler"));
                let mut filler = BufWriter::with_capacity(1 << 20, filler.unwrap());
                std::io::copy(&mut std::io::repeat(0), &mut filler).unwrap_err();
            }
        }
        Some(self.call().map_or(0, |call| cloud.calls(call)))
    }

    /// Says whether it counts, which a provider's fault does only if a call has met it.
    pub fn mend(self, world: &mut World, earlier_calls: usize) -> bool {
        let cloud = &world.account.cloud;
        let was_met = self.call().is_none_or(|call| cloud.calls(call) > earlier_calls);
        match self {
            Self::CutLink => world.site.plug(true),
            Self::RefuseCalls(call) => cloud.deny(call, false),
            Self::LoseReplies(call) => cloud.lose_replies(call, 0),
            Self::FillDisk => drop(fs::remove_file(world.hub.state_dir().join("filler"))),
            _ => {}
        }
        was_met
    }
}

pub fn wait_until_ready(world: &mut World) {
    eventually("the hub is ready", || {
        restart_what_has_ended(world);
        fs::read_to_string(world.hub.path("output")).unwrap().contains("ready").then_some(()).ok_or(())
    });
}

/// As systemd would. On a full disk, `up` may fail by itself.
pub fn restart_what_has_ended(world: &mut World) {
    world.hub.respawn_if_ended();
    world.site.work_on(Slipway::respawn_if_ended);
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
    let machines = slipway_host::files::names(&world.hub.state_dir().join("machines")).unwrap();
    let init = random.choice(machines).and_then(|name| world.hub.process_of(&format!("machines/{name}/node")));
    init.is_some_and(|init| kill(init.as_raw_pid()))
}
