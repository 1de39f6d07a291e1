//! The agent's calls, against a Slipway that each test plays step by step.

use std::os::unix::fs::PermissionsExt;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ring::digest::{SHA256, digest};
use slipway_metal_agent::Ending;
use slipway_metal_protocol::*;

use crate::bed::{Bed, MIB, OLD, eventually, install};
use crate::web::{Certificate, Request, Web, send, stall};

struct Slipway {
    web: Web,
    calls: Receiver<Request>,
    answers: Sender<(&'static str, Vec<u8>)>,
}

/// For another name, and long expired.
fn certificate() -> Certificate {
    let mut parameters = rcgen::CertificateParams::new(["elsewhere.invalid".to_owned()]).unwrap();
    parameters.not_after = rcgen::date_time_ymd(1999, 1, 1);
    let signing_key = rcgen::KeyPair::generate().unwrap();
    Certificate { cert: parameters.self_signed(&signing_key).unwrap(), signing_key }
}

impl Slipway {
    /// Boots the bed for itself.
    fn new(bed: &Bed) -> Self {
        let ((call, calls), (answers, answer)) = (mpsc::channel(), mpsc::channel::<(&str, Vec<u8>)>());
        let (certificate, answer) = (certificate(), Mutex::new(answer));
        let web = Web::new(Some(&certificate), move |request, out| {
            call.send(request.clone()).unwrap();
            answer.lock().unwrap().recv().map_or(Ok(()), |(status, body)| send(out, status, &body))
        });
        boot(bed, &web, certificate.cert.der());
        Self { web, calls, answers }
    }

    fn call(&self, path: &str, status: &'static str, answer: &[u8]) -> Request {
        let request = self.calls.recv_timeout(Duration::from_secs(30)).unwrap();
        assert_eq!(request.path, path);
        self.answers.send((status, answer.to_vec())).unwrap();
        request
    }

    fn hello(&self, status: &'static str) -> Hello {
        serde_json::from_slice(&self.call(HELLO_PATH, status, b"").body).unwrap()
    }

    /// Returns the report that the order answers.
    fn order(&self, order: &Order) -> Option<JobReport> {
        let request = self.call(REPORT_PATH, "200 OK", &serde_json::to_vec(order).unwrap());
        serde_json::from_slice::<Report>(&request.body).unwrap().job
    }
}

fn boot(bed: &Bed, web: &Web, certificate: &[u8]) {
    let pin = hex::encode(digest(&SHA256, certificate));
    bed.put("proc/cmdline", format!("quiet slipway.server={} slipway.certificate={pin} slipway.ticket=T\n", web.url));
}

fn start(bed: &Bed) -> JoinHandle<Ending> {
    let machine = bed.machine.clone();
    std::thread::spawn(move || machine.obey().unwrap())
}

#[test]
fn without_kernel_arguments_nothing_is_done() {
    let bed = Bed::new();
    bed.put("proc/cmdline", "root=/dev/sda1 quiet\n");
    assert!(bed.machine.obey().unwrap_err().to_string().contains("no argument slipway.server"));
    assert!(!bed.path("run").exists());
}

#[test]
fn an_agent_greets_works_and_goes_on_after_a_restart() {
    let bed = Bed::new();
    let disk = bed.disk("vda", "S1", MIB);
    let slipway = Slipway::new(&bed);
    let agent = start(&bed);
    let (first, hello) = (slipway.hello("503 Starting"), slipway.hello("204 No Content"));
    assert!(first == hello && hello.key.len() == 64 && hello.inventory.disks == [disk.clone()]);
    assert_eq!((&*hello.ticket, &*hello.uuid), ("T", "00000000-0000-0000-0000-000000000000"));
    assert_eq!(bed.path("run/slipway-metal-agent.key").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let wipe = Order::Start(Job { id: "1".into(), task: Task::Wipe { disks: vec![disk], level: WipeLevel::Full } });
    assert_eq!(slipway.order(&wipe), None);
    slipway.call(REPORT_PATH, "500 Oops", b"");
    slipway.call(REPORT_PATH, "200 OK", b"no order");
    let done = Some(JobReport { id: "1".into(), done_bytes: MIB, total_bytes: MIB, outcome: Some(Outcome::Done) });
    eventually(|| slipway.order(&Order::Continue) == done);

    bed.put("dev/vda", vec![OLD; MIB as usize]);
    assert_eq!([&wipe, &Order::Idle, &Order::PowerOff].map(|it| slipway.order(it)), [done.clone(), done, None]);
    assert_eq!(agent.join().unwrap(), Ending::PowerOff);
    assert!(bed.is_all(OLD, "dev/vda", 0, MIB), "the job was done twice");

    let agent = start(&bed);
    assert_eq!(slipway.order(&Order::Reboot), None);
    assert_eq!(agent.join().unwrap(), Ending::Reboot);
    let bearer = format!("Bearer {}", hello.key);
    assert!(slipway.web.requests()[2..].iter().all(|request| request.headers["authorization"] == bearer));
}

#[test]
fn an_outcome_is_reported_at_once_and_a_401_stops_the_job() {
    let bed = Bed::new();
    let disk = bed.disk("vda", "S1", 70 * MIB);
    let (release, released) = mpsc::channel();
    let released = Mutex::new(released);
    let images = Web::new(None, move |request, out| match &*request.path {
        "/missing" => released.lock().unwrap().recv().map_or(Ok(()), |()| send(out, "404 Not Found", b"")),
        _ => stall(out, b"x"),
    });
    let job = |id: &str| Order::Start(Job { id: id.into(), task: install(&disk, &images.at(id), None) });
    let slipway = Slipway::new(&bed);
    let agent = start(&bed);
    slipway.hello("204 No Content");
    slipway.order(&job("stalled"));
    assert_eq!(slipway.order(&job("missing")).unwrap().id, "stalled");
    eventually(|| images.requests().iter().any(|request| request.path == "/missing"));
    assert_eq!(slipway.order(&Order::Continue).map(|job| (job.id, job.outcome)), Some(("missing".into(), None)));

    let ended = Instant::now();
    release.send(()).unwrap();
    let outcome = slipway.order(&job("stalled-again")).unwrap().outcome;
    assert!(matches!(outcome, Some(Outcome::Failed { fault: Fault::DownloadFailed, .. })), "{outcome:?}");
    assert!(ended.elapsed() < REPORT_INTERVAL * 3 / 4);

    let refused = Instant::now();
    slipway.call(REPORT_PATH, "401 Unauthorized", br#"{"error": "another boot has begun"}"#);
    assert_eq!(agent.join().unwrap(), Ending::Reboot);
    assert!((bed.machine.pause_after_refusal..Duration::from_secs(10)).contains(&refused.elapsed()));
}

#[test]
fn a_spent_ticket_ends_the_boot_unless_it_bought_this_key() {
    for (status, ending) in [("401 Unauthorized", Ending::Reboot), ("200 OK", Ending::PowerOff)] {
        let bed = Bed::new();
        bed.disk("vda", "S1", MIB);
        let slipway = Slipway::new(&bed);
        let agent = start(&bed);
        slipway.hello("401 Unauthorized");
        slipway.call(REPORT_PATH, status, &serde_json::to_vec(&Order::PowerOff).unwrap());
        assert_eq!(agent.join().unwrap(), ending);
    }
}

#[test]
fn only_the_holder_of_the_pinned_certificate_hears_the_ticket() {
    let pinned = certificate();
    let without_its_key = Certificate { cert: pinned.cert.clone(), signing_key: certificate().signing_key };
    for served in [certificate(), without_its_key] {
        let bed = Bed::new();
        bed.disk("vda", "S1", MIB);
        let web = Web::new(Some(&served), |_, out| send(out, "204 No Content", b""));
        boot(&bed, &web, pinned.cert.der());
        let agent = start(&bed);
        eventually(|| web.connections() >= 2);
        assert!(web.requests().is_empty() && !agent.is_finished());
    }
}
