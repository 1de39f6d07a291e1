//! Connections and routes.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use http::header::{CONTENT_LENGTH, HeaderValue};
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde::de::DeserializeOwned;
use slipway_metal_protocol::{self as wire, HELLO_PATH, MAX_BODY_BYTES, REPORT_PATH};
use slipway_netboot::{Peer, SCRIPT_PATH};
use slipway_operator::describe;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;

use super::{Server, files};
use crate::{BOOT_DIR, IMAGES_DIR};

pub const BOOT_FILES_PATH: &str = "/ipxe/files/";
pub const IMAGES_PATH: &str = "/images/";
/// For each port of each link.
const MOST_CONNECTIONS: usize = 4096;
/// For a handshake, for a request's head, and for its body.
const PATIENCE: Duration = Duration::from_secs(30);
/// Of what is read ahead, and of what waits to be written.
const BUFFER_BYTES: usize = 64 << 10;

pub type Request = http::Request<Incoming>;
pub type Response = http::Response<StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>>;
pub type Answer = Result<Response, Refusal>;

pub struct Refusal(pub StatusCode, pub String);

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        tracing::warn!("cannot answer a machine: {}", describe(&error));
        Self(StatusCode::SERVICE_UNAVAILABLE, "Slipway's log has the cause".to_owned())
    }
}

/// The two ends of a connection.
#[derive(Clone, Copy)]
pub struct Ends {
    pub own: Ipv4Addr,
    pub caller: Ipv4Addr,
    pub peer: Peer,
}

pub async fn serve(server: &Arc<Server>, listener: TcpListener, is_for_agents: bool) {
    slipway_gateway::accept_each(listener, MOST_CONNECTIONS, |stream, caller: SocketAddr| {
        let server = server.clone();
        async move {
            let (IpAddr::V4(own), IpAddr::V4(caller)) = (stream.local_addr().ok()?.ip(), caller.ip()) else {
                return None;
            };
            let ends = Ends { own, caller, peer: server.netboot.peer(caller) };
            stream.set_nodelay(true).ok()?;
            // A machine that loses power says no goodbye.
            rustix::net::sockopt::set_tcp_user_timeout(&stream, 120_000).ok()?;
            if is_for_agents {
                let stream = timeout(PATIENCE, server.keys.acceptor.accept(stream)).await.ok()?.ok()?;
                converse(stream, |request| for_agent(&server, ends, request)).await
            } else {
                converse(stream, |request| for_anyone(&server, ends, request)).await
            }
        }
    })
    .await;
}

async fn converse<F: Future<Output = Answer>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    route: impl Fn(Request) -> F,
) -> Option<()> {
    let service = hyper::service::service_fn(|request| {
        let answer = route(request);
        async {
            let refuse = |Refusal(status, error)| whole(status, serde_json::json!(wire::Refusal { error }).to_string());
            Ok::<_, Infallible>(answer.await.unwrap_or_else(refuse))
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(BUFFER_BYTES);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}

async fn for_anyone(server: &Server, ends: Ends, request: Request) -> Answer {
    admit(ends, [Method::GET, Method::HEAD].contains(request.method()))?;
    let (path, dir) = (request.uri().path(), &server.world.dir);
    if path == SCRIPT_PATH {
        server.script(ends, request.uri().query().unwrap_or_default()).await
    } else if let Some(name) = path.strip_prefix(BOOT_FILES_PATH) {
        files::serve(&dir.join(BOOT_DIR), name, request.headers())
    } else if let Some(name) = path.strip_prefix(IMAGES_PATH) {
        files::serve(&dir.join(IMAGES_DIR), name, request.headers())
    } else {
        Err(not_found())
    }
}

async fn for_agent(server: &Server, ends: Ends, request: Request) -> Answer {
    admit(ends, request.method() == Method::POST)?;
    let (head, body) = request.into_parts();
    match head.uri.path() {
        HELLO_PATH => server.hello(ends, read(body).await?).await,
        REPORT_PATH => server.report(ends, &head.headers, read(body).await?).await,
        _ => Err(not_found()),
    }
}

fn admit(ends: Ends, is_right_method: bool) -> Result<(), Refusal> {
    if ends.peer == Peer::Stranger {
        return Err(Refusal(StatusCode::FORBIDDEN, format!("{} is in no network that machines boot in", ends.caller)));
    }
    is_right_method.then_some(()).ok_or(Refusal(StatusCode::METHOD_NOT_ALLOWED, "wrong method".to_owned()))
}

async fn read<T: DeserializeOwned>(body: Incoming) -> Result<T, Refusal> {
    let whole = timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await.ok().and_then(Result::ok);
    let whole = whole.ok_or_else(|| bad_request(format!("a body may take {MAX_BODY_BYTES} bytes and {PATIENCE:?}")))?;
    serde_json::from_slice(&whole.to_bytes()).map_err(|error| bad_request(error.to_string()))
}

pub fn whole(status: StatusCode, text: String) -> Response {
    let length = HeaderValue::from(text.len());
    let mut response = Response::new(StreamBody::new(stream::iter([Ok(Frame::data(text.into()))]).boxed()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_LENGTH, length);
    response
}

pub fn bad_request(cause: impl Into<String>) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause.into())
}

pub fn not_found() -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "there is no such file".to_owned())
}
