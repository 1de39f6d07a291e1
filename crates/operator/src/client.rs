//! Clients for the API servers that Slipway hosts.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::ConfigExt;
use kube::config::{AuthInfo, Config};
use tokio::net::TcpStream;
use tower::ServiceBuilder;

/// How long a server may take to start its answer.
const ANSWER_LIMIT: Duration = Duration::from_secs(15);

/// Opens a connection to the server, in whichever network it is.
pub type Dial = Arc<dyn Fn() -> BoxFuture<'static, io::Result<TcpStream>> + Send + Sync>;

/// PEM in base 64, as in a kubeconfig, apart from the authorities, which are DER.
#[derive(Clone)]
pub struct Credentials {
    pub server_name: String,
    pub authorities: Vec<Vec<u8>>,
    pub certificate: String,
    pub key: String,
}

/// A client whose calls and watches all share one HTTP/2 connection.
pub fn client(credentials: Credentials, dial: Dial) -> Result<kube::Client> {
    let mut config = Config::new(format!("https://{}", credentials.server_name).parse()?);
    config.root_cert = Some(credentials.authorities);
    config.auth_info = AuthInfo {
        client_certificate_data: Some(credentials.certificate),
        client_key_data: Some(credentials.key.into()),
        ..AuthInfo::default()
    };
    config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(slipway_api::names::MANAGER)));

    let connector = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_only()
        .enable_http2()
        .wrap_connector(tower::service_fn(move |_: http::Uri| dial().map_ok(TokioIo::new).boxed()));
    let transport = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .http2_only(true)
        .timer(TokioTimer::new())
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(30))
        .build::<_, kube::client::Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(config.extra_headers_layer()?)
        .timeout(ANSWER_LIMIT)
        .service(transport);
    Ok(kube::Client::new(service, "default"))
}
