//! The web console. It runs on its user's machine with their kubeconfig, and so can do nothing that they cannot.
//!
//! Pages are made here, where all text is escaped unless it is a literal, and are sent again whenever they change. The
//! script in the browser only puts them in place and posts forms.

mod actions;
mod door;
mod fleet;
mod inside;
mod live;
mod pages;
mod routes;

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use kube::Client;
use slipway_autoscaler::Advice;
use slipway_operator::Key;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

pub use self::door::Door;
use self::fleet::Fleet;

const MOST_CONNECTIONS: usize = 128;
const MOST_OPEN_PAGES: usize = 16;
const LARGEST_HEAD: usize = 16 << 10;

/// What the command line does for a cluster too.
#[async_trait]
pub trait Commands: Send + Sync {
    async fn kubeconfig(&self, cluster: &Key) -> Result<String>;
    async fn client(&self, cluster: &Key) -> Result<Client>;
    /// It reads the cluster with `client`.
    async fn plan(&self, cluster: &Key, client: &Client) -> Result<Advice>;
}

pub struct Console {
    door: Door,
    fleet: Fleet,
    commands: Arc<dyn Commands>,
    open_pages: Arc<Semaphore>,
}

impl Console {
    /// With a `namespace`, it shows only the Clusters of that.
    pub async fn open(
        client: &Client,
        namespace: Option<String>,
        commands: Arc<dyn Commands>,
        door: Door,
    ) -> Result<Self> {
        let fleet = Fleet::watch(client, namespace).await?;
        Ok(Self { door, fleet, commands, open_pages: Arc::new(Semaphore::new(MOST_OPEN_PAGES)) })
    }

    /// Runs until it is dropped.
    pub async fn serve(self, listener: TcpListener) {
        let console = Arc::new(self);
        slipway_gateway::accept_each(listener, MOST_CONNECTIONS, |stream, _| {
            let console = console.clone();
            let service = hyper::service::service_fn(move |request| routes::answer(console.clone(), request));
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).max_buf_size(LARGEST_HEAD).serve_connection(TokioIo::new(stream), service)
        })
        .await;
    }
}

/// An answer that is not what was asked for.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{1}")]
struct Refusal(http::StatusCode, String);
