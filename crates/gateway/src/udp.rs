//! Each client's address and port is a flow, with a socket of its own towards one backend.

use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sendto};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::time::MissedTickBehavior;
use tokio_util::task::AbortOnDropHandle;

use crate::Backends;
use crate::backends::Lease;

/// A flow ends when neither side has sent anything for this long.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// How soon a flow leaves a backend that is no longer to be used.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// For how long that backend's replies are still passed on.
const LINGER: Duration = Duration::from_secs(2);
const MOST_FLOWS: usize = 1024;
const LARGEST_DATAGRAM: usize = 64 << 10;

thread_local! {
    static REPLY: RefCell<Vec<u8>> = RefCell::new(vec![0; LARGEST_DATAGRAM]);
}

struct Flows {
    front: Arc<UdpSocket>,
    backends: Arc<Backends>,
    current: HashMap<SocketAddr, Flow>,
    /// Each with the time at which it was left, oldest first.
    lingering: VecDeque<(Instant, Flow)>,
}

struct Flow {
    back: Arc<Back>,
    lease: Lease,
    replies: AbortOnDropHandle<()>,
}

struct Back {
    socket: UdpSocket,
    last_use: Mutex<Instant>,
}

pub(crate) async fn serve(front: UdpSocket, backends: Arc<Backends>) {
    let mut flows = Flows { front: Arc::new(front), backends, current: HashMap::new(), lingering: VecDeque::new() };
    let (mut buffer, mut reviews) = (vec![0; LARGEST_DATAGRAM], tokio::time::interval(REVIEW_PERIOD));
    reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            received = flows.front.recv_from(&mut buffer) => {
                if let Ok((length, client)) = received {
                    flows.forward(client, &buffer[..length]);
                }
            }
            _ = reviews.tick(), if !flows.current.is_empty() || !flows.lingering.is_empty() => flows.review(),
        }
    }
}

impl Flows {
    /// What a full socket cannot take is lost, as on any network.
    fn forward(&mut self, client: SocketAddr, datagram: &[u8]) {
        if self.current.get(&client).is_none_or(|flow| flow.replies.is_finished()) {
            let Some(flow) = self.open(client) else {
                // A port scan's are empty.
                let doorbell = self.backends.doorbell(client.ip()).filter(|_| !datagram.is_empty());
                return doorbell.iter().for_each(|doorbell| doorbell.ring());
            };
            self.make_room();
            self.current.insert(client, flow);
        }
        let back = &self.current[&client].back;
        *back.last_use.lock() = Instant::now();
        if send(&back.socket, datagram, SendFlags::empty()).is_err_and(|error| error != Errno::AGAIN) {
            self.current.remove(&client);
        }
    }

    fn open(&self, client: SocketAddr) -> Option<Flow> {
        let lease = self.backends.lease(client.ip(), &[])?;
        let back = Arc::new(Back { socket: lease.endpoint.connect_udp().ok()?, last_use: Mutex::new(Instant::now()) });
        let replies = tokio::spawn(relay_replies(back.clone(), Arc::downgrade(&self.front), client));
        Some(Flow { back, lease, replies: AbortOnDropHandle::new(replies) })
    }

    /// Resolvers use a new port for each query, so the flows that have been quiet longest give way.
    fn make_room(&mut self) {
        if self.current.len() >= MOST_FLOWS {
            let mut uses = Vec::from_iter(self.current.values().map(|flow| *flow.back.last_use.lock()));
            let threshold = *uses.select_nth_unstable(MOST_FLOWS / 8).1;
            self.current.retain(|_, flow| *flow.back.last_use.lock() > threshold);
        }
    }

    fn review(&mut self) {
        let (now, may_stay) = (Instant::now(), self.backends.judge());
        self.current.retain(|_, flow| now - *flow.back.last_use.lock() < IDLE_LIMIT);
        let left = self.current.extract_if(|client, flow| !may_stay(client.ip(), flow.lease.endpoint.address));
        self.lingering.extend(left.map(|(_, flow)| (now, flow)));
        while self.lingering.len() > MOST_FLOWS
            || self.lingering.front().is_some_and(|(since, _)| now - *since > LINGER)
        {
            self.lingering.pop_front();
        }
    }
}

/// Ends when the backend refuses, so that the client's next datagram tries another.
async fn relay_replies(back: Arc<Back>, front: Weak<UdpSocket>, client: SocketAddr) {
    let relay_one = || {
        REPLY.with_borrow_mut(|buffer| {
            let (length, _) = recv(&back.socket, &mut buffer[..], RecvFlags::empty())?;
            if let Some(front) = front.upgrade() {
                let _ = sendto(&*front, &buffer[..length], SendFlags::empty(), &client);
            }
            Ok(())
        })
    };
    while back.socket.async_io(Interest::READABLE | Interest::ERROR, relay_one).await.is_ok() {
        *back.last_use.lock() = Instant::now();
    }
}
