//! The clients and the server. Each side has one thread, and any failed or short exchange ends the benchmark.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

const MESSAGE_BYTES: usize = 64;
const BLOCK_BYTES: usize = 256 << 10;
/// Half of them upload, and half download.
const BULK_STREAMS: usize = 4;
const SHORT_CLIENTS: usize = 32;

// A request is a message that is filled with one of these.
const ECHO: u8 = 0;
const ECHO_AND_CLOSE: u8 = 1;
const DOWNLOAD: u8 = 2;
const UPLOAD: u8 = 3;

#[derive(Clone, Copy)]
pub enum Load {
    /// Megabytes that have arrived.
    Bulk,
    /// Connections that were opened, carried a request and its reply, and were closed by the server.
    Connections,
}

impl Load {
    /// How much of it gets through in a second.
    pub fn rate(self, address: SocketAddr, time: Duration) -> f64 {
        runtime().block_on(async {
            let (began, mut clients) = (Instant::now(), JoinSet::new());
            let end = began + time;
            match self {
                Self::Bulk => (0..BULK_STREAMS / 2).for_each(|_| {
                    clients.spawn(download(address, end));
                    clients.spawn(upload(address, end));
                }),
                Self::Connections => (0..SHORT_CLIENTS).for_each(|_| drop(clients.spawn(reconnect(address, end)))),
            }
            let total: u64 = clients.join_all().await.into_iter().map(Result::unwrap).sum();
            total as f64 / began.elapsed().as_secs_f64() / if matches!(self, Self::Bulk) { 1e6 } else { 1.0 }
        })
    }
}

async fn request(address: SocketAddr, kind: u8) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address).await?;
    stream.write_all(&[kind; MESSAGE_BYTES]).await.map(|()| stream)
}

async fn download(address: SocketAddr, end: Instant) -> io::Result<u64> {
    let (mut stream, mut block, mut total) = (request(address, DOWNLOAD).await?, vec![0; BLOCK_BYTES], 0);
    while Instant::now() < end {
        total += stream.read_exact(&mut block).await? as u64;
        tokio::task::yield_now().await;
    }
    Ok(total)
}

async fn upload(address: SocketAddr, end: Instant) -> io::Result<u64> {
    let (mut stream, block, mut total) = (request(address, UPLOAD).await?, vec![1; BLOCK_BYTES], 0);
    while Instant::now() < end {
        stream.write_all(&block).await?;
        total += BLOCK_BYTES as u64;
        tokio::task::yield_now().await;
    }
    stream.shutdown().await?;
    assert_eq!(stream.read_u64().await?, total, "the server counted otherwise");
    Ok(total)
}

async fn reconnect(address: SocketAddr, end: Instant) -> io::Result<u64> {
    let (mut count, mut reply) = (0, Vec::with_capacity(2 * MESSAGE_BYTES));
    while Instant::now() < end {
        reply.clear();
        request(address, ECHO_AND_CLOSE).await?.read_to_end(&mut reply).await?;
        assert_eq!(reply, [ECHO_AND_CLOSE; MESSAGE_BYTES]);
        count += 1;
    }
    Ok(count)
}

/// A connection that has carried one exchange, and stays open.
pub fn open(address: SocketAddr) -> io::Result<std::net::TcpStream> {
    let stream = std::net::TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(10)))?;
    exchange(&stream).map(|()| stream)
}

pub fn exchange(mut stream: &std::net::TcpStream) -> io::Result<()> {
    stream.write_all(&[ECHO; MESSAGE_BYTES])?;
    stream.read_exact(&mut [0; MESSAGE_BYTES])
}

pub struct Server {
    pub address: SocketAddr,
}

impl Server {
    /// It serves until the process ends.
    pub fn start() -> Self {
        let runtime = runtime();
        let listener = runtime.block_on(async { slipway_gateway::listen(([127, 0, 0, 3], 0).into()) }).unwrap();
        let address = listener.local_addr().unwrap();
        let serve = async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(answer(stream));
            }
        };
        std::thread::spawn(move || runtime.block_on(serve));
        Self { address }
    }
}

async fn answer(mut stream: TcpStream) -> io::Result<()> {
    let mut message = [0; MESSAGE_BYTES];
    stream.read_exact(&mut message).await?;
    match message[0] {
        ECHO_AND_CLOSE => stream.write_all(&message).await,
        ECHO => loop {
            stream.write_all(&message).await?;
            stream.read_exact(&mut message).await?;
        },
        DOWNLOAD => {
            let block = vec![1; BLOCK_BYTES];
            loop {
                stream.write_all(&block).await?;
                tokio::task::yield_now().await;
            }
        }
        _ => {
            let (mut block, mut total) = (vec![0; BLOCK_BYTES], 0);
            while let length @ 1.. = stream.read(&mut block).await? {
                total += length as u64;
                tokio::task::yield_now().await;
            }
            stream.write_u64(total).await
        }
    }
}

fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}
