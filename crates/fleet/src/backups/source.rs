//! The objects of one moment, wherever they come from. Its streams block.

use std::io::{Read, Write};

use anyhow::Result;
use slipway_backup::{Manifest, Object, Purpose, Reader, Writer};
use slipway_control_plane::{Entry, Store};

const BATCH_OBJECTS: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

pub struct Source<'a> {
    pub manifest: Manifest,
    objects: Objects<'a>,
}

enum Objects<'a> {
    Stored { store: Box<dyn Store>, cursor: Vec<u8> },
    Streamed(Box<Reader<Box<dyn Read + 'a>>>),
}

impl<'a> Source<'a> {
    /// Events, and whatever else expires, are left out.
    pub fn of_store(store: Box<dyn Store>, manifest: Manifest) -> Self {
        Self { manifest, objects: Objects::Stored { store, cursor: Vec::new() } }
    }

    pub fn of_backup(backup: impl Read + 'a) -> Result<Self> {
        let reader = Reader::new(Box::new(backup) as Box<dyn Read>)?;
        Ok(Self { manifest: reader.manifest.clone(), objects: Objects::Streamed(Box::new(reader)) })
    }

    pub async fn write_backup<W: Write>(mut self, out: W) -> Result<W> {
        let mut writer = Writer::new(out, &self.manifest)?;
        while let Some(batch) = self.next().await? {
            batch.iter().try_for_each(|object| writer.add(object))?;
        }
        writer.finish()
    }

    /// With no `purpose`, every object is written as it is.
    pub async fn copy_to(&mut self, store: &mut dyn Store, purpose: Option<Purpose>) -> Result<()> {
        while let Some(batch) = self.next().await? {
            let mut entries = Vec::new();
            for object in batch {
                let kept = if let Some(purpose) = purpose { purpose.adapt(object)? } else { Some(object) };
                entries.extend(kept.map(|Object { key, value }| Entry { key, value, expires: false }));
            }
            store.write(&entries).await?;
        }
        Ok(())
    }

    async fn next(&mut self) -> Result<Option<Vec<Object>>> {
        match &mut self.objects {
            Objects::Stored { store, cursor } => {
                let lasting = |entry: Entry| (!entry.expires).then_some(Object { key: entry.key, value: entry.value });
                Ok(store.read(cursor).await?.map(|entries| entries.into_iter().filter_map(lasting).collect()))
            }
            Objects::Streamed(reader) => {
                let (mut batch, mut bytes) = (Vec::new(), 0);
                while batch.len() < BATCH_OBJECTS
                    && bytes <= BATCH_BYTES
                    && let Some(object) = reader.next_object()?
                {
                    bytes += object.value.len();
                    batch.push(object);
                }
                Ok(Some(batch).filter(|batch| !batch.is_empty()))
            }
        }
    }
}
