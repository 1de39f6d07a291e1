//! Holds values for a second pass, without holding them in memory.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::SpooledTempFile;

/// What is beyond this goes to a temporary file that has no name.
const BYTES_IN_MEMORY: usize = 8 << 20;

pub struct Spool<T> {
    lines: BufWriter<SpooledTempFile>,
    of: PhantomData<fn(T)>,
}

impl<T> Default for Spool<T> {
    fn default() -> Self {
        Self { lines: BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY)), of: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> Spool<T> {
    pub fn push(&mut self, value: &T) -> io::Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        self.lines.write_all(&line).map_err(explain)
    }

    /// The values, in the order of their pushing.
    pub fn replay(self) -> io::Result<impl Iterator<Item = io::Result<T>>> {
        let mut file = self.lines.into_inner().map_err(|error| explain(error.into_error()))?;
        file.rewind()?;
        Ok(BufReader::new(file).lines().map(|line| Ok(serde_json::from_str(&line?)?)))
    }
}

fn explain(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot write a temporary file; set TMPDIR to a place with room: {error}"))
}
