//! The way by which a hub takes backups from a Site, and stages restores there.
//!
//! It is TLS behind the Site's port for all clusters. Both ends prove themselves with the one key in a Secret of the
//! Site's, so it is open to whoever can read the keys of all its clusters anyway. A request is a line of JSON, and so is
//! the reply; a backup follows one of the two. All streams block.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use kube::{Api, Client};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use slipway_api::names::{SYSTEM_NAMESPACE, server_name};
use slipway_control_plane::DirectAccess;
use slipway_gateway::{Porter, accept_each};
use slipway_operator::{Cache, Key, Next, Pass, Selection, Wake, describe, run_passes};
use slipway_programs::tls_provider;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;

use crate::backups::source::Source;
use crate::transfer;

/// In place of a cluster's id. It has the version of all that is said here.
const NAME: &str = "transfers-v1";
const SECRET: &str = "slipway-transfers";
const FILES: [&str; 2] = ["tls.crt", "tls.key"];
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(5);
const LONGEST_SILENCE: Duration = Duration::from_mins(2);
const LONGEST_LINE: u64 = 8192;
const MOST_CALLERS: usize = 32;

/// With a Cluster's namespace and name.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Request {
    Greet,
    BackUp([String; 2]),
    Stage([String; 2]),
}

/// The name of what has been staged, or nothing; or else the cause of a failure.
type Reply = Result<String, String>;

#[derive(Clone)]
pub struct Door {
    address: String,
    config: Arc<ClientConfig>,
}

type Call = BufReader<StreamOwned<ClientConnection, TcpStream>>;

impl Door {
    /// `site` is a client of its management API.
    pub async fn of(site: &Client, gateway: &str) -> Result<Self> {
        let secret = Api::<Secret>::namespaced(site.clone(), SYSTEM_NAMESPACE).get_opt(SECRET).await?;
        let (roots, chain, key) = keys(&secret.context("it has no port for all clusters; start it with --gateway")?)?;
        let config = ClientConfig::builder_with_provider(tls_provider())
            .with_protocol_versions(&[&TLS13])?
            .with_root_certificates(roots)
            .with_client_auth_cert(chain, key)?;
        Ok(Self { address: gateway.to_owned(), config: Arc::new(config) })
    }

    /// Succeeds if that Slipway runs, and this is its gateway.
    pub async fn knock(self) -> Result<()> {
        spawn_blocking(move || read_reply(&mut self.call(&Request::Greet, HANDSHAKE_LIMIT)?).map(drop)).await?
    }

    pub fn back_up(&self, cluster: Key) -> Result<Source<'static>> {
        let mut call = self.call(&Request::BackUp([cluster.namespace, cluster.name]), LONGEST_SILENCE)?;
        read_reply(&mut call).and_then(|_| Source::of_backup(call))
    }

    pub async fn stage(&self, target: Key, source: Source<'_>) -> Result<String> {
        let mut call = self.call(&Request::Stage([target.namespace, target.name]), LONGEST_SILENCE)?;
        let stream = source.write_backup(call.get_mut()).await?;
        stream.conn.send_close_notify();
        stream.flush()?;
        read_reply(&mut call)
    }

    fn call(&self, request: &Request, patience: Duration) -> Result<Call> {
        let connect = || {
            let mut attempts =
                self.address.to_socket_addrs()?.map(|at| TcpStream::connect_timeout(&at, HANDSHAKE_LIMIT));
            let first = attempts.next().context("it has no address")?;
            let socket = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
            be_patient(&socket, patience)?;
            let connection = ClientConnection::new(self.config.clone(), server_name(NAME).try_into()?)?;
            let mut stream = StreamOwned::new(connection, socket);
            write_line(&mut stream, request).map(|()| BufReader::new(stream))
        };
        connect().with_context(|| format!("its gateway does not answer at {}", self.address))
    }
}

/// Every replica serves. Runs until it is dropped.
pub async fn serve_hubs(access: DirectAccess, porter: &Porter) -> Result<()> {
    let fields = format!("metadata.name={SECRET}");
    let secrets = Cache::within(&access.client, SYSTEM_NAMESPACE, Selection { fields, ..Selection::default() });
    let listener = slipway_gateway::listen((Ipv4Addr::LOCALHOST, 0).into())?;
    porter.lead_to(NAME, listener.local_addr()?);
    let keep_key = run_passes("the key for hubs".to_owned(), Wake::default().on(&secrets), KeyKeeper(secrets.clone()));
    let serve = accept_each(listener, MOST_CALLERS, |socket, _| {
        let (access, secret) = (access.clone(), secrets.find(SYSTEM_NAMESPACE, SECRET));
        spawn_blocking(move || {
            let outcome = secret.context("there is no key").and_then(|key| answer(&access, &key, socket.into_std()?));
            outcome.unwrap_or_else(|error| tracing::debug!("a hub's call: {}", describe(&error)));
        })
    });
    tokio::join!(keep_key, serve);
    Ok(())
}

fn answer(access: &DirectAccess, secret: &Secret, socket: TcpStream) -> Result<()> {
    let (roots, chain, key) = keys(secret)?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider()).build()?;
    let config = ServerConfig::builder_with_provider(tls_provider())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?;
    socket.set_nonblocking(false)?;
    be_patient(&socket, HANDSHAKE_LIMIT)?;
    let mut call = BufReader::new(StreamOwned::new(ServerConnection::new(config.into())?, socket));
    let request = read_line(&mut call)?;
    be_patient(&call.get_ref().sock, LONGEST_SILENCE)?;
    let runtime = Handle::current();
    let (outcome, backup) = match request {
        Request::Greet => (Ok(String::new()), None),
        Request::BackUp([namespace, name]) => {
            match runtime.block_on(transfer::open(access, &Key { namespace, name })) {
                Ok(source) => (Ok(String::new()), Some(source)),
                Err(error) => (Err(error), None),
            }
        }
        Request::Stage([namespace, name]) => {
            let stage =
                async { transfer::stage(access, &Key { namespace, name }, Source::of_backup(&mut call)?).await };
            let staged = runtime.block_on(stage);
            // The caller reads only once it has written all.
            std::io::copy(&mut call, &mut std::io::sink())?;
            (staged, None)
        }
    };
    let stream = call.get_mut();
    write_line(stream, &outcome.map_err(|error| describe(&error)))?;
    if let Some(source) = backup {
        let sent = runtime.block_on(source.write_backup(&mut *stream));
        sent.inspect_err(|error| tracing::warn!("a backup for a hub: {}", describe(error)))?;
    }
    stream.conn.send_close_notify();
    Ok(stream.flush()?)
}

fn be_patient(socket: &TcpStream, limit: Duration) -> std::io::Result<()> {
    socket.set_read_timeout(Some(limit)).and(socket.set_write_timeout(Some(limit))).and(socket.set_nodelay(true))
}

fn write_line(out: &mut impl Write, value: &impl Serialize) -> Result<()> {
    out.write_all(format!("{}\n", serde_json::to_string(value)?).as_bytes())?;
    Ok(out.flush()?)
}

fn read_line<T: DeserializeOwned>(input: &mut impl BufRead) -> Result<T> {
    let mut line = String::new();
    input.take(LONGEST_LINE).read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

fn read_reply(call: &mut Call) -> Result<String> {
    read_line::<Reply>(call).context("its gateway gives no reply")?.map_err(|cause| anyhow!(cause))
}

fn keys(secret: &Secret) -> Result<(RootCertStore, Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let [certificate, key] =
        FILES.map(|file| secret.data.iter().find_map(|data| data.get(file)).map_or(&[][..], |pem| &pem.0));
    let parsed = CertificateDer::from_pem_slice(certificate).ok().zip(PrivateKeyDer::from_pem_slice(key).ok());
    let (certificate, key) = parsed.with_context(|| format!("its Secret {SECRET} is damaged; delete it"))?;
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    Ok((roots, vec![certificate], key))
}

/// Deleting the Secret replaces the key.
struct KeyKeeper(Cache<Secret>);

#[async_trait]
impl Pass for KeyKeeper {
    async fn pass(&mut self) -> Result<Next> {
        self.0.fresh().await?;
        if self.0.list().is_empty() {
            let new = rcgen::generate_simple_self_signed([server_name(NAME)])?;
            let files = FILES.map(str::to_owned).into_iter().zip([new.cert.pem(), new.signing_key.serialize_pem()]);
            let (name, namespace) = (Some(SECRET.to_owned()), Some(SYSTEM_NAMESPACE.to_owned()));
            let metadata = ObjectMeta { name, namespace, ..ObjectMeta::default() };
            self.0.create(&Secret { metadata, string_data: Some(files.collect()), ..Secret::default() }).await?;
        }
        Ok(Next::OnChange)
    }
}
