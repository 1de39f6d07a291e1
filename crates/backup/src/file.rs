//! A backup is a line with its format's version, one zstd frame, and the SHA-256 of both.
//!
//! The frame has records, each after its length in four bytes, big end first: the manifest in JSON, then the key and
//! the value of each object, and last an empty one.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ring::digest::{self, SHA256, SHA256_OUTPUT_LEN};

use crate::Manifest;

const NAME: &str = "slipway backup ";
const FORMAT: u32 = 1;
/// etcd takes 1.5 MiB unless it is told otherwise, and an API server 3.
const LARGEST_RECORD: usize = 16 << 20;
const LONGEST_KEY: usize = 4 << 10;
/// That of [`LEVEL`] is 21.
const LARGEST_WINDOW_LOG: u32 = 23;
const LEVEL: i32 = 3;

/// As an API server stores it. The key is without the cluster's prefix.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

pub struct Writer<W: Write>(zstd::Encoder<'static, Hashed<W>>);

impl<W: Write> Writer<W> {
    pub fn new(out: W, manifest: &Manifest) -> Result<Self> {
        let mut out = Hashed::new(out);
        writeln!(out, "{NAME}{FORMAT}")?;
        let mut writer = Self(zstd::Encoder::new(out, LEVEL)?);
        writer.record(&serde_json::to_vec(manifest)?).map(|()| writer)
    }

    pub fn add(&mut self, object: &Object) -> Result<()> {
        check_key(&object.key)?;
        self.record(&object.key)?;
        self.record(&object.value)
    }

    pub fn finish(mut self) -> Result<W> {
        self.record(&[])?;
        let Hashed { mut inner, sum } = self.0.finish()?;
        inner.write_all(sum.finish().as_ref())?;
        Ok(inner)
    }

    fn record(&mut self, bytes: &[u8]) -> Result<()> {
        ensure!(bytes.len() <= LARGEST_RECORD, "an object has more than {} MiB", LARGEST_RECORD >> 20);
        self.0.write_all(&(bytes.len() as u32).to_be_bytes())?;
        Ok(self.0.write_all(bytes)?)
    }
}

/// Nothing that it gives can be trusted until [`Self::next_object`] has given `None`.
pub struct Reader<R: Read> {
    pub manifest: Manifest,
    /// Absent once the checksum has been verified.
    frame: Option<Frame<R>>,
}

type Frame<R> = zstd::Decoder<'static, Hashed<BufReader<R>>>;

impl<R: Read> Reader<R> {
    pub fn new(input: R) -> Result<Self> {
        let (mut input, mut line) = (Hashed::new(BufReader::new(input)), Vec::new());
        input.by_ref().take(32).read_until(b'\n', &mut line).map_err(damaged)?;
        let format = str::from_utf8(&line).ok().and_then(|line| line.strip_prefix(NAME)?.strip_suffix('\n'));
        match format.and_then(|format| format.parse::<u32>().ok()) {
            Some(FORMAT) => {}
            Some(other) => bail!("it has format {other}, and this Slipway reads format {FORMAT}; use a newer Slipway"),
            None => bail!("it is not a backup of Slipway's"),
        }
        let mut frame = zstd::Decoder::with_buffer(input)?.single_frame();
        frame.window_log_max(LARGEST_WINDOW_LOG)?;
        // The parser's own message could quote a key.
        let manifest =
            serde_json::from_slice(&record(&mut frame)?).ok().context("it is damaged: its manifest cannot be read")?;
        Ok(Self { manifest, frame: Some(frame) })
    }

    pub fn next_object(&mut self) -> Result<Option<Object>> {
        let Some(frame) = &mut self.frame else { return Ok(None) };
        let key = record(frame)?;
        if !key.is_empty() {
            check_key(&key).context("it is damaged")?;
            return Ok(Some(Object { key, value: record(frame)? }));
        }
        ensure!(frame.read(&mut [0]).map_err(damaged)? == 0, "it is damaged: it goes on after its last object");
        let (input, mut rest) = (frame.get_mut(), Vec::new());
        let sum = input.sum.clone().finish();
        input.take(SHA256_OUTPUT_LEN as u64 + 1).read_to_end(&mut rest).map_err(damaged)?;
        ensure!(rest.len() >= SHA256_OUTPUT_LEN, "it is cut short");
        ensure!(rest == sum.as_ref(), "it is damaged: its checksum does not match");
        self.frame = None;
        Ok(None)
    }
}

/// Reads all of it, and returns its manifest and the number of its objects.
pub fn verify(input: impl Read) -> Result<(Manifest, u64)> {
    let (mut reader, mut count) = (Reader::new(input)?, 0);
    while reader.next_object()?.is_some() {
        count += 1;
    }
    Ok((reader.manifest, count))
}

/// Keys only ever follow a prefix, and no store gives a meaning to their parts. One that would lead elsewhere as a path
/// is still none that an API server writes.
fn check_key(key: &[u8]) -> Result<()> {
    let is_inside = key.split(|byte| *byte == b'/').all(|part| !matches!(part, b"" | b"." | b".."));
    ensure!(
        is_inside && key.len() <= LONGEST_KEY,
        "\"{:.200}\" is not the key of an object",
        key.escape_ascii().to_string()
    );
    Ok(())
}

fn record(input: &mut impl Read) -> Result<Vec<u8>> {
    let mut length = [0; 4];
    input.read_exact(&mut length).map_err(damaged)?;
    let length = u32::from_be_bytes(length) as usize;
    ensure!(length <= LARGEST_RECORD, "it is damaged: an object has more than {} MiB", LARGEST_RECORD >> 20);
    let mut bytes = vec![0; length];
    input.read_exact(&mut bytes).map(|()| bytes).map_err(damaged)
}

fn damaged(error: io::Error) -> anyhow::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => anyhow!("it is cut short"),
        // As zstd reports.
        ErrorKind::Other => anyhow!("it is damaged: {error}"),
        _ => error.into(),
    }
}

/// Sums what is written to it, or consumed from it.
struct Hashed<T> {
    inner: T,
    sum: digest::Context,
}

impl<T> Hashed<T> {
    fn new(inner: T) -> Self {
        Self { inner, sum: digest::Context::new(&SHA256) }
    }
}

impl<W: Write> Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.inner.write(bytes).inspect(|length| self.sum.update(&bytes[..*length]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Hashed<BufReader<R>> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.inner.read(buffer).inspect(|length| self.sum.update(&buffer[..*length]))
    }
}

impl<R: Read> BufRead for Hashed<BufReader<R>> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.inner.fill_buf()
    }

    fn consume(&mut self, length: usize) {
        self.sum.update(&self.inner.buffer()[..length]);
        self.inner.consume(length);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ClusterRecord, Subject};

    fn manifest() -> Manifest {
        let subject = Subject::Cluster(ClusterRecord { id: "one".to_owned(), ..ClusterRecord::default() });
        Manifest { taken_at: jiff::Timestamp::UNIX_EPOCH, subject, keys: [("ca.key".into(), "hush".into())].into() }
    }

    fn backup(seed: u64, largest: usize) -> (Vec<Object>, Vec<u8>) {
        let mut random = fastrand::Rng::with_seed(seed);
        let objects = Vec::from_iter((0..seed % 9).map(|index| {
            let value = (0..random.usize(..largest)).map(|_| random.u8(..7)).collect();
            Object { key: format!("secrets/default/{index}").into(), value }
        }));
        let mut writer = Writer::new(Vec::new(), &manifest()).unwrap();
        objects.iter().for_each(|object| writer.add(object).unwrap());
        (objects, writer.finish().unwrap())
    }

    /// With a right checksum.
    fn forged(records: &[&[u8]]) -> Vec<u8> {
        let mut writer = Writer::new(Vec::new(), &manifest()).unwrap();
        records.iter().for_each(|record| writer.record(record).unwrap());
        writer.finish().unwrap()
    }

    fn refusal(file: &[u8]) -> String {
        format!("{:#}", verify(file).err().unwrap())
    }

    #[test]
    fn what_is_written_is_read() {
        for seed in 0..20 {
            let (objects, file) = backup(seed, 100_000);
            let mut reader = Reader::new(&file[..]).unwrap();
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| reader.next_object().unwrap())), objects, "seed {seed}");
            assert!(reader.manifest == manifest());
        }
    }

    #[test]
    fn a_file_that_is_cut_lengthened_or_altered_anywhere_is_refused() {
        let (_, file) = backup(5, 200);
        for place in 0..file.len() {
            let expected = if place <= NAME.len() + 1 { "it is not a backup of Slipway's" } else { "it is cut short" };
            assert_eq!(refusal(&file[..place]), expected, "{place}");
            for bit in 0..8 {
                let mut altered = file.clone();
                altered[place] ^= 1 << bit;
                assert!(!refusal(&altered).contains("hush"), "{place} {bit}");
            }
        }
        assert!(refusal(&[&file[..], b"\n"].concat()).contains("checksum"));
        assert!(refusal(b"slipway backup 2\n").contains("use a newer Slipway"));
    }

    #[test]
    fn a_key_that_looks_outside_its_cluster_is_refused() {
        for key in ["../management/secrets/x", "/management/secrets/x", "secrets/../../x", "secrets//x", "secrets/"] {
            assert!(refusal(&forged(&[key.as_bytes(), b"value"])).ends_with("is not the key of an object"), "{key}");
        }
        assert!(refusal(&forged(&[b"", b"hidden"])).contains("goes on after its last object"));
    }

    #[test]
    fn format_1_stays_readable() {
        let content = br#"{"takenAt":"2026-01-01T00:00:00Z","keys":{},"cluster":{"namespace":"a","name":"b","id":"c",
            "spec":{},"version":"v1.34.3","endpoint":null,"seededProviders":["local"],"volumes":2}}"#;
        let records =
            [&(content.len() as u32).to_be_bytes()[..], content, b"\0\0\0\x03a/b\0\0\0\x01v\0\0\0\0"].concat();
        let mut file = [b"slipway backup 1\n".to_vec(), zstd::encode_all(&records[..], 0).unwrap()].concat();
        file.extend(digest::digest(&SHA256, &file).as_ref());
        let (manifest, count) = verify(&file[..]).unwrap();
        assert_eq!((manifest.cluster().unwrap().id.as_str(), manifest.volumes(), count), ("c", 2, 1));
    }
}
