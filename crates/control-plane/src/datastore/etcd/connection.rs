//! A connection to etcd. It must be gRPC: etcd's JSON gateway refuses certificate identities.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::future::select_ok;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};

use crate::datastore::Settings;
use crate::datastore::settings::host_and_port;

const CALL_LIMIT: Duration = Duration::from_secs(20);
const LARGEST_REPLY: usize = 256 << 20;
/// How an older and a newer etcd refuse a call that was under way while another tenant was added or removed.
const USERS_CHANGED: [&str; 2] = [slipway_operator::OUTDATED_CALL, "etcdserver: revision of auth store is old"];
const MOST_ATTEMPTS: usize = 20;

#[derive(Clone)]
pub struct Connection(Grpc<Channel>);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

impl Connection {
    /// To the member that answers first.
    pub async fn open(settings: &Settings) -> Result<Self> {
        Self::to_any_of(&settings.endpoints, settings, CALL_LIMIT).await
    }

    pub async fn to_any_of(members: &[String], settings: &Settings, call_limit: Duration) -> Result<Self> {
        let mut tls = settings.tls()?.context("etcd needs spec.tlsConfig")?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        let tls = TlsConnector::from(Arc::new(tls));
        let dir = settings.socket_dir.as_ref().map(File::open).transpose()?.map(Arc::new);
        let attempts = members.iter().map(|member| {
            let (tls, dir, member) = (tls.clone(), dir.clone(), member.clone());
            let connector = tower::service_fn(move |_: http::Uri| dial(tls.clone(), dir.clone(), member.clone()));
            let endpoint = Endpoint::from_static("http://localhost").timeout(call_limit).connect_timeout(CALL_LIMIT);
            Box::pin(async move { endpoint.connect_with_connector(connector).await })
        });
        let (channel, _) = select_ok(attempts).await?;
        Ok(Self(Grpc::new(channel).max_decoding_message_size(LARGEST_REPLY)))
    }

    /// Finding a user or role already added or deleted, or a revision already compacted, counts as success.
    pub async fn call<Request, Reply>(&self, path: &'static str, request: Request) -> Result<Reply>
    where
        Request: Message + Clone + Send + Sync + 'static,
        Reply: Message + Default + Send + Sync + 'static,
    {
        let mut grpc = self.0.clone();
        let done_before = match () {
            () if path.ends_with("Delete") => "name not found",
            () if path.ends_with("Compact") => "has been compacted",
            () => "name already exists",
        };
        for _ in 0..MOST_ATTEMPTS {
            grpc.ready().await.context("cannot reach etcd")?;
            let codec = tonic_prost::ProstCodec::<Request, Reply>::default();
            match grpc.unary(tonic::Request::new(request.clone()), PathAndQuery::from_static(path), codec).await {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) if status.message().ends_with(done_before) => return Ok(Reply::default()),
                Err(status) if USERS_CHANGED.contains(&status.message()) => {}
                Err(status) => bail!("etcd: {path}: {}", status.message()),
            }
        }
        bail!("etcd: {path}: its users keep changing")
    }
}

async fn dial(tls: TlsConnector, socket_dir: Option<Arc<File>>, member: String) -> Result<TokioIo<impl Stream>> {
    let (host, port) = host_and_port(&member)?;
    let stream: Box<dyn Stream> = match socket_dir {
        // A socket's path may have only 108 bytes, and the state directory's may be longer.
        Some(dir) => Box::new(UnixStream::connect(format!("/proc/self/fd/{}/{member}", dir.as_raw_fd())).await?),
        None => {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        }
    };
    Ok(TokioIo::new(tls.connect(ServerName::try_from(host.to_owned())?, stream).await?))
}
