//! Asks kube-proxy on each node whether the node should get traffic.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use slipway_host::Endpoint;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const ANSWER_LIMIT: Duration = Duration::from_secs(2);

/// Which backends answer 200 at `/healthz`. Many forwarders can share one.
pub struct Health {
    /// Otherwise backends that fail are a last resort.
    pub(crate) is_required: bool,
    period: Duration,
    probes: Mutex<BTreeMap<IpAddr, Probe>>,
}

struct Probe {
    port: u16,
    passes: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

impl Health {
    /// For a check that says whether a node has a pod of the Service.
    pub fn required() -> Arc<Self> {
        Arc::new(Self { is_required: true, period: Duration::from_millis(500), probes: Mutex::default() })
    }

    /// For a check of the node itself, which a cluster without kube-proxy never passes.
    pub fn preferred() -> Arc<Self> {
        Arc::new(Self { is_required: false, period: Duration::from_secs(2), probes: Mutex::default() })
    }

    /// From now on, probes exactly these. A new one counts as failing until it has answered.
    pub fn follow(&self, endpoints: Vec<Endpoint>) {
        let probes = &mut *self.probes.lock();
        let mut before = std::mem::take(probes);
        for endpoint in endpoints {
            let (backend, port) = (endpoint.address.ip(), endpoint.address.port());
            let probe = before.remove(&backend).filter(|probe| probe.port == port).unwrap_or_else(|| {
                let passes = Arc::new(AtomicBool::new(false));
                let task = tokio::spawn(probe_forever(endpoint, self.period, passes.clone()));
                Probe { port, passes, _task: AbortOnDropHandle::new(task) }
            });
            probes.insert(backend, probe);
        }
    }

    pub(crate) fn passes(&self, backend: IpAddr) -> bool {
        self.probes.lock().get(&backend).is_some_and(|probe| probe.passes.load(Ordering::Relaxed))
    }
}

async fn probe_forever(endpoint: Endpoint, period: Duration, passes: Arc<AtomicBool>) {
    loop {
        let answer = timeout(ANSWER_LIMIT, is_healthy(&endpoint)).await;
        passes.store(matches!(answer, Ok(Ok(true))), Ordering::Relaxed);
        sleep(period).await;
    }
}

async fn is_healthy(endpoint: &Endpoint) -> io::Result<bool> {
    let mut stream = endpoint.connect().await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut status_line = [0; "HTTP/1.0 200".len()];
    stream.read_exact(&mut status_line).await?;
    Ok(status_line.ends_with(b" 200"))
}
