//! Serves a directory's files, whole or in part.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, stream};
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, RANGE};
use http::{HeaderMap, StatusCode};
use http_body_util::StreamBody;
use hyper::body::Frame;
use tokio::sync::Semaphore;

use super::http::{Answer, Refusal, not_found};
use crate::images::file_in;

/// Each download holds one or two.
const CHUNK_BYTES: u64 = 64 << 10;

/// Otherwise each download would get a thread.
static READERS: Semaphore = Semaphore::const_new(4);

pub fn serve(dir: &Path, name: &str, headers: &HeaderMap) -> Answer {
    let file = file_in(dir, name).filter(|path| path.is_file()).and_then(|path| File::open(path).ok());
    let (size, file) = file.and_then(|file| Some((file.metadata().ok()?.len(), file))).ok_or_else(not_found)?;
    let mut response = http::Response::builder().header(ACCEPT_RANGES, "bytes");
    let part = match headers.get(RANGE).and_then(|value| part_of(value.to_str().ok()?, size)) {
        None => 0..size,
        Some(part) if part.is_empty() => {
            return Err(Refusal(StatusCode::RANGE_NOT_SATISFIABLE, format!("it has {size} bytes")));
        }
        Some(part) => {
            let range = format!("bytes {}-{}/{size}", part.start, part.end - 1);
            response = response.status(StatusCode::PARTIAL_CONTENT).header(CONTENT_RANGE, range);
            part
        }
    };
    let (file, end) = (Arc::new(file), part.end);
    let read = move |start: u64| chunk(file.clone(), start, CHUNK_BYTES.min(end - start));
    let chunks = stream::iter(part.clone().step_by(CHUNK_BYTES as usize)).then(read).boxed();
    Ok(response.header(CONTENT_LENGTH, end - part.start).body(StreamBody::new(chunks)).map_err(anyhow::Error::from)?)
}

async fn chunk(file: Arc<File>, start: u64, length: u64) -> io::Result<Frame<bytes::Bytes>> {
    let _turn = READERS.acquire().await;
    let mut bytes = vec![0; length as usize];
    let read = move || file.read_exact_at(&mut bytes, start).map(|()| Frame::data(bytes.into()));
    tokio::task::spawn_blocking(read).await?
}

/// `None` for any header but one range with a start, which a server is free to ignore.
fn part_of(header: &str, size: u64) -> Option<Range<u64>> {
    let (first, last) = header.strip_prefix("bytes=")?.split_once('-')?;
    let last: u64 = if last.is_empty() { u64::MAX } else { last.parse().ok()? };
    Some(first.parse().ok()?..last.saturating_add(1).min(size))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_never_goes_past_the_end() {
        assert_eq!(part_of("bytes=2-4", 10), Some(2..5));
        assert_eq!(part_of("bytes=2-", 10), Some(2..10));
        assert_eq!(part_of("bytes=2-18446744073709551615", 10), Some(2..10));
        assert!(part_of("bytes=10-", 10).unwrap().is_empty());
        for ignored in ["bytes=-4", "bytes=1-2,4-5", "lines=1-2", ""] {
            assert_eq!(part_of(ignored, 10), None);
        }
    }
}
