//! `/healthz` says that the process answers, and `/readyz` that the management API serves it Slipway's kinds. Beside them
//! is `/metrics`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::api::ListParams;
use kube::{Api, Client};
use slipway_api::Provider;
use slipway_operator::metrics::{self, Meters};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, watch};

const MOST_CONNECTIONS: usize = 64;
const LARGEST_HEAD: usize = 16 << 10;
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// A scrape reads every cache. Those that come sooner than this wait their turn.
const BETWEEN_SCRAPES: Duration = Duration::from_millis(250);

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, client: Client, state_dir: Option<PathBuf>) {
    let (sender, is_ready) = watch::channel(false);
    let look = async {
        let (providers, one) = (Api::<Provider>::all(client), ListParams::default().limit(1));
        loop {
            let answers = tokio::time::timeout(ANSWER_LIMIT, providers.list_metadata(&one))
                .await
                .is_ok_and(|listed| listed.is_ok());
            sender.send_replace(answers);
            tokio::time::sleep(Duration::from_secs(if answers { 10 } else { 1 })).await;
        }
    };
    let _exposed = metrics::on_scrape(&[], move |meters| of_process(meters, state_dir.as_ref()));
    let next_scrape = Arc::new(Mutex::new(Instant::now()));
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let (path, is_ready, next_scrape) = (request.uri().path().to_owned(), *is_ready.borrow(), next_scrape.clone());
        async move {
            let (status, text) = match path.as_str() {
                "/metrics" => {
                    return Response::builder()
                        .header(CONTENT_TYPE, metrics::CONTENT_TYPE)
                        .body(scrape(&next_scrape).await);
                }
                "/readyz" if !is_ready => {
                    (StatusCode::SERVICE_UNAVAILABLE, "Slipway's kinds are not served; see the log\n")
                }
                "/readyz" | "/healthz" => (StatusCode::OK, "ok\n"),
                _ => (StatusCode::NOT_FOUND, "there are only /healthz, /readyz and /metrics\n"),
            };
            Response::builder().status(status).body(text.to_owned())
        }
    });
    let answer = slipway_gateway::accept_each(listener, MOST_CONNECTIONS, |stream, _| {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).max_buf_size(LARGEST_HEAD).serve_connection(TokioIo::new(stream), service.clone())
    });
    tokio::join!(look, answer);
}

async fn scrape(next: &Mutex<Instant>) -> String {
    let mut turn = next.lock().await;
    tokio::time::sleep_until((*turn).into()).await;
    *turn = Instant::now() + BETWEEN_SCRAPES;
    metrics::render()
}

fn of_process(meters: &Meters, state_dir: Option<&PathBuf>) {
    meters.gauge("slipway_build_info", "Always 1", &["version"]).with(&[env!("CARGO_PKG_VERSION")]).set(1.0);
    if let Some(bytes) = slipway_host::resident_bytes() {
        meters.gauge("process_resident_memory_bytes", "Of Slipway's own process", &[]).with(&[]).set(bytes as f64);
    }
    if let Some(bytes) = state_dir.and_then(|dir| slipway_host::free_bytes(dir)) {
        meters.gauge("slipway_state_disk_free_bytes", "Where the state directory is", &[]).with(&[]).set(bytes as f64);
    }
}
