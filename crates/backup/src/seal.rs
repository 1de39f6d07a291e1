//! An encrypted backup is a line with its format's version, a salt, and then the backup in sealed chunks.
//!
//! This is the STREAM construction over ChaCha20-Poly1305: a chunk's nonce has its number, and whether it is the last.
//! So none can be altered, moved or left out. Every chunk but the last is full.

use std::io::{self, BufRead, Cursor, ErrorKind, Read, Write};
use std::num::NonZeroU32;

use anyhow::{Context, Result, bail, ensure};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, MAX_TAG_LEN, NONCE_LEN, Nonce, UnboundKey};
use ring::pbkdf2::{self, PBKDF2_HMAC_SHA256};
use ring::rand::{SystemRandom, generate};

const NAME: &str = "slipway sealed backup ";
const FIRST_LINE: &str = "slipway sealed backup 1\n";
const CHUNK: usize = 64 << 10;
const ROUNDS: NonZeroU32 = NonZeroU32::new(600_000).expect("it is not zero");
const SHORTEST_PASSPHRASE: usize = 12;

type Salt = [u8; 16];

pub struct Passphrase(Vec<u8>);

impl Passphrase {
    /// From a file, or a Secret. What editors put around the text is not part of it.
    pub fn new(content: &[u8]) -> Result<Self> {
        let text = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).trim_ascii();
        ensure!(text.len() >= SHORTEST_PASSPHRASE, "a passphrase must have at least {SHORTEST_PASSPHRASE} characters");
        Ok(Self(text.to_vec()))
    }

    fn chunks(&self, salt: &Salt) -> Result<Chunks> {
        let mut key = [0; 32];
        pbkdf2::derive(PBKDF2_HMAC_SHA256, ROUNDS, salt, &self.0, &mut key);
        let key = UnboundKey::new(&CHACHA20_POLY1305, &key).map_err(anyhow::Error::msg)?;
        Ok(Chunks { key: LessSafeKey::new(key), count: 0 })
    }
}

#[derive(Clone)]
struct Chunks {
    key: LessSafeKey,
    count: u64,
}

impl Chunks {
    fn next_nonce(&mut self, is_last: bool) -> Nonce {
        let mut nonce = [0; NONCE_LEN];
        nonce[3..11].copy_from_slice(&self.count.to_be_bytes());
        (nonce[11], self.count) = (is_last.into(), self.count + 1);
        Nonce::assume_unique_for_key(nonce)
    }
}

/// Without a passphrase it passes everything on as it is.
pub struct Sealer<W: Write> {
    out: W,
    chunks: Option<Chunks>,
    pending: Vec<u8>,
}

impl<W: Write> Sealer<W> {
    pub fn new(mut out: W, passphrase: Option<&Passphrase>) -> Result<Self> {
        let Some(passphrase) = passphrase else { return Ok(Self { out, chunks: None, pending: Vec::new() }) };
        let salt: Salt = generate(&SystemRandom::new()).map_err(anyhow::Error::msg)?.expose();
        out.write_all(&[FIRST_LINE.as_bytes(), &salt].concat())?;
        Ok(Self { out, chunks: Some(passphrase.chunks(&salt)?), pending: Vec::new() })
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_chunk(true).map(|()| self.out)
    }

    fn write_chunk(&mut self, is_last: bool) -> io::Result<()> {
        if let Some(chunks) = &mut self.chunks {
            let nonce = chunks.next_nonce(is_last);
            let sealed = chunks.key.seal_in_place_append_tag(nonce, Aad::empty(), &mut self.pending);
            sealed.map_err(|_| io::Error::other("cannot encrypt"))?;
        }
        self.out.write_all(&self.pending).map(|()| self.pending.clear())
    }
}

impl<W: Write> Write for Sealer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = bytes.len().min(CHUNK - self.pending.len());
        self.pending.extend(&bytes[..length]);
        if self.pending.len() == CHUNK {
            self.write_chunk(false)?;
        }
        Ok(length)
    }

    /// A chunk cannot be written before it is full.
    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Gives the backup that `input` is, or has sealed in it.
pub fn open<'a>(
    mut input: impl BufRead + Send + 'a,
    passphrase: Option<&Passphrase>,
) -> Result<Box<dyn Read + Send + 'a>> {
    let (mut line, mut salt) = (Vec::new(), Salt::default());
    input.by_ref().take(32).read_until(b'\n', &mut line)?;
    match passphrase {
        // Whoever can replace the file could otherwise put any in its place.
        Some(_) if !line.starts_with(NAME.as_bytes()) => bail!("it is not encrypted, and so takes no passphrase"),
        None if !line.starts_with(NAME.as_bytes()) => return Ok(Box::new(Cursor::new(line).chain(input))),
        _ => ensure!(line == FIRST_LINE.as_bytes(), "it is encrypted in a later format; use a newer Slipway"),
    }
    input.read_exact(&mut salt).ok().context("it is cut short")?;
    let chunks = passphrase.context("it is encrypted; give --passphrase-file")?.chunks(&salt)?;
    Ok(Box::new(Opener { input, chunks, opened: Cursor::default(), has_ended: false }))
}

struct Opener<R> {
    input: R,
    chunks: Chunks,
    opened: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<R: Read> Read for Opener<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.opened.fill_buf()?.is_empty() && !self.has_ended {
            let (mut chunk, is_first) = (Vec::with_capacity(CHUNK + MAX_TAG_LEN), self.chunks.count == 0);
            let is_last =
                self.input.by_ref().take((CHUNK + MAX_TAG_LEN) as u64).read_to_end(&mut chunk)? < CHUNK + MAX_TAG_LEN;
            let nonce = self.chunks.next_nonce(is_last);
            let cause =
                if is_first { "the passphrase is wrong, or it is damaged" } else { "it is damaged or cut short" };
            let opened = self.chunks.key.open_in_place(nonce, Aad::empty(), &mut chunk);
            let length = opened.map_err(|_| io::Error::new(ErrorKind::InvalidData, cause))?.len();
            chunk.truncate(length);
            (self.opened, self.has_ended) = (Cursor::new(chunk), is_last);
        }
        self.opened.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn opened(file: &[u8], passphrase: Option<&str>) -> Result<Vec<u8>, String> {
        let (passphrase, mut content) = (passphrase.map(|text| Passphrase::new(text.as_bytes()).unwrap()), Vec::new());
        let mut reader = open(file, passphrase.as_ref()).map_err(|error| error.to_string())?;
        reader.read_to_end(&mut content).map(|_| content).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_passphrase_opens_it_however_its_file_was_saved() {
        let mut sealer = Sealer::new(Vec::new(), Some(&Passphrase::new(b"twelve letters").unwrap())).unwrap();
        sealer.write_all(b"the content").unwrap();
        let file = sealer.finish().unwrap();
        assert!(!file.windows(7).any(|window| window == b"content"));
        assert_eq!(opened(&file, Some("\u{feff}twelve letters\r\n")).unwrap(), b"the content");
        assert!(opened(&file, Some("twelve others")).unwrap_err().contains("passphrase is wrong"));
        assert!(opened(&file, None).unwrap_err().contains("--passphrase-file"));
        assert!(opened(b"plain\ntext", Some("twelve letters")).unwrap_err().contains("not encrypted"));
        assert_eq!(opened(b"plain\ntext", None).unwrap(), b"plain\ntext");
        assert!(Passphrase::new(b"short \n\n\n\n\n\n\n\n").is_err());
    }

    #[test]
    fn no_chunk_can_be_altered_moved_or_left_out() {
        let (chunks, whole) = (Passphrase(Vec::new()).chunks(&Salt::default()).unwrap(), CHUNK + MAX_TAG_LEN);
        let read = |input: &[u8]| {
            let mut content = Vec::new();
            let mut opener = Opener { input, chunks: chunks.clone(), opened: Cursor::default(), has_ended: false };
            opener.read_to_end(&mut content).ok().map(|_| content)
        };
        for length in [2 * CHUNK, 2 * CHUNK + 1, 3 * CHUNK - 1] {
            let content = Vec::from_iter((0..length).map(|place| (place % 251) as u8));
            let mut sealer = Sealer { out: Vec::new(), chunks: Some(chunks.clone()), pending: Vec::new() };
            content.chunks(10_000).for_each(|part| sealer.write_all(part).unwrap());
            let file = sealer.finish().unwrap();
            assert!(read(&file) == Some(content));
            let (swapped, mut altered) =
                ([&file[whole..2 * whole], &file[..whole], &file[2 * whole..]].concat(), file.clone());
            altered[whole + 5] ^= 1;
            for bad in [&file[..whole], &file[..2 * whole], &file[..file.len() - 1], &file[whole..], &swapped, &altered]
            {
                assert!(read(bad).is_none(), "{length} {}", bad.len());
            }
        }
    }
}
