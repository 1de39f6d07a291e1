//! `/healthz` says that the process answers, and `/readyz` that the management API serves it Slipway's kinds.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::api::ListParams;
use kube::{Api, Client};
use slipway_api::Provider;
use tokio::net::TcpListener;
use tokio::sync::watch;

const MOST_CONNECTIONS: usize = 64;
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, client: Client) {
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
    let service = hyper::service::service_fn(move |request: Request<_>| {
        let (status, text) = match request.uri().path() {
            "/readyz" if !*is_ready.borrow() => {
                (StatusCode::SERVICE_UNAVAILABLE, "Slipway's kinds are not served; see the log\n")
            }
            "/readyz" | "/healthz" => (StatusCode::OK, "ok\n"),
            _ => (StatusCode::NOT_FOUND, "there are only /healthz and /readyz\n"),
        };
        std::future::ready(Response::builder().status(status).body(text.to_owned()))
    });
    let answer = slipway_gateway::accept_each(listener, MOST_CONNECTIONS, |stream, _| {
        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service.clone())
    });
    tokio::join!(look, answer);
}
