//! Machines that only speak the agent's protocol, from behind a relay that is not there.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use reqwest::blocking::Client;
use serde_json::{Value, json};
use slipway_metal_protocol::*;
use slipway_rack::Device;

use super::{HTTP_PORT, mac, uuid};
use crate::lan::HOST;
use crate::system;

pub const SUBNET: &str = "10.200.0.0/16";

/// The settings with which Slipway answers them.
pub fn settings() -> Value {
    json!({"dhcp": "External", "subnets": [{"cidr": SUBNET}]})
}

pub(super) fn make_room() {
    system(&format!("ip route add local {SUBNET} dev lo"));
}

#[derive(Clone)]
pub struct Identity {
    pub uuid: String,
    pub inventory: Inventory,
    pub address: Ipv4Addr,
}

impl Identity {
    /// With two CPUs, two NICs and a disk.
    pub fn of(number: u16) -> Self {
        let nic = |name: &str, mac: String| Nic { name: name.into(), mac, megabits: 10_000 };
        let inventory = Inventory {
            architecture: "amd64".into(),
            cpus: 2,
            memory_bytes: 4 << 30,
            disks: vec![Disk { name: "sda".into(), bytes: 100 << 30, serial: "FIRST".into(), ..Disk::default() }],
            nics: vec![nic("eth0", mac(number)), nic("eth1", mac(number | 0x8000))],
            ..Inventory::default()
        };
        Self { uuid: uuid(number), inventory, address: Ipv4Addr::new(10, 200, 1 + (number >> 8) as u8, number as u8) }
    }

    pub fn client(&self) -> Client {
        slipway_programs::tls_provider();
        let builder = Client::builder().no_proxy().local_address(IpAddr::V4(self.address));
        builder.tls_danger_accept_invalid_certs(true).build().unwrap()
    }

    pub fn script(&self) -> Result<String, (u16, String)> {
        let query = format!("systemUUID={}&mac={}", self.uuid, self.inventory.nics[0].mac);
        answer(self.client().get(format!("http://{HOST}:{HTTP_PORT}/ipxe/boot?{query}")).send())
    }

    /// As it is before its hello. `None` if the script says to boot from the disk.
    pub fn load_agent(&self) -> Option<Agent> {
        let script = crate::eventually("a boot script is served", || self.script());
        let argument =
            |name: &str| script.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let (ticket, key) = (argument(argument::TICKET)?.to_owned(), format!("{:064x}", fastrand::u128(..)));
        let hello = Hello { ticket, key, uuid: self.uuid.clone(), inventory: self.inventory.clone() };
        Some(Agent { client: self.client(), server: argument(argument::SERVER)?.to_owned(), hello })
    }

    #[track_caller]
    pub fn boot(&self) -> Agent {
        let agent = self.load_agent().expect("it is told to boot from its disk");
        agent.say_hello().unwrap();
        agent
    }
}

#[derive(Clone)]
pub struct Agent {
    pub client: Client,
    server: String,
    pub hello: Hello,
}

impl Agent {
    pub fn say_hello(&self) -> Result<String, (u16, String)> {
        answer(self.client.post(format!("{}{HELLO_PATH}", self.server)).body(json!(self.hello).to_string()).send())
    }

    pub fn report(&self, job: Option<JobReport>) -> Result<Order, (u16, String)> {
        let report = json!(Report { uuid: self.hello.uuid.clone(), job }).to_string();
        let request = self.client.post(format!("{}{REPORT_PATH}", self.server)).bearer_auth(&self.hello.key);
        answer(request.body(report).send()).map(|text| serde_json::from_str(&text).unwrap())
    }

    #[track_caller]
    pub fn next_job(&self) -> Job {
        crate::eventually("the agent gets a job", || match self.report(None)? {
            Order::Start(job) => Ok(job),
            _ => Err((200, "no job".to_owned())),
        })
    }

    /// Returns the order that ends the job.
    #[track_caller]
    pub fn finish(&self, job: &Job, outcome: Outcome) -> Order {
        let report = JobReport { id: job.id.clone(), done_bytes: 1, total_bytes: 1, outcome: Some(outcome) };
        let answer =
            || self.report(Some(report.clone())).map(|order| Some(order).filter(|one| *one != Order::Continue));
        crate::eventually("the outcome is taken", || answer()?.ok_or((200, "no order".to_owned())))
    }
}

/// The status is zero if there was no answer.
fn answer(sent: reqwest::Result<reqwest::blocking::Response>) -> Result<String, (u16, String)> {
    let response = sent.map_err(|error| (0, error.to_string()))?;
    let (status, text) = (response.status(), response.text().map_err(|error| (0, error.to_string()))?);
    if status.is_success() { Ok(text) } else { Err((status.as_u16(), text)) }
}

type Work = dyn Fn(&Agent, &Job) + Send + Sync;

/// A machine whose agent does every job at once, or as long as its `work` takes.
#[derive(Clone)]
pub struct Pretender {
    identity: Identity,
    work: Arc<Work>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// The number of the boot that is running.
    running: Option<usize>,
    boots: Vec<Device>,
    tasks: Vec<Task>,
}

impl Pretender {
    pub fn new(identity: Identity, work: impl Fn(&Agent, &Job) + Send + Sync + 'static) -> Self {
        Self { identity, work: Arc::new(work), state: Arc::default() }
    }

    pub fn boots(&self) -> Vec<Device> {
        self.state.lock().unwrap().boots.clone()
    }

    /// Those that it has finished.
    pub fn tasks(&self) -> Vec<Task> {
        self.state.lock().unwrap().tasks.clone()
    }

    fn obey(&self, boot: usize) -> Option<()> {
        let (agent, mut done) = (self.identity.load_agent()?, None);
        crate::eventually("the hello is taken", || agent.say_hello());
        let mut failures = 0;
        while failures < 60 {
            let order = agent.report(done.clone());
            (self.state.lock().unwrap().running == Some(boot)).then_some(())?;
            match order {
                Ok(Order::Start(job)) => {
                    (self.work)(&agent, &job);
                    self.state.lock().unwrap().tasks.push(job.task);
                    done = Some(JobReport { id: job.id, done_bytes: 1, total_bytes: 1, outcome: Some(Outcome::Done) });
                }
                Ok(Order::Continue) => {}
                Ok(Order::Idle) => done = None,
                Ok(_) | Err((401, _)) => break,
                Err(_) => {
                    failures += 1;
                    std::thread::sleep(Duration::from_millis(500));
                }
            }
        }
        None
    }
}

impl slipway_rack::Machine for Pretender {
    fn is_on(&self) -> bool {
        self.state.lock().unwrap().running.is_some()
    }

    fn power_on(&self, device: Device) {
        let mut state = self.state.lock().unwrap();
        if state.running.is_none() {
            let (machine, boot) = (self.clone(), state.boots.len());
            state.running = Some(boot);
            state.boots.push(device);
            if device == Device::Network {
                std::thread::spawn(move || machine.obey(boot));
            }
        }
    }

    fn cut_power(&self) {
        self.state.lock().unwrap().running = None;
    }
}
