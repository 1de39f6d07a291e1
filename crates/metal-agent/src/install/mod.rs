//! Writes an image and a config drive, in an order that leaves a disk either complete or unbootable.

mod checksum;
mod config_drive;
mod download;
mod layout;
mod unpack;
mod writer;

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read};
use std::ops::Range;
use std::sync::Arc;

use slipway_metal_protocol::Disk;

use crate::device::Device;
use crate::failure::Result;
use crate::inventory::find;
use crate::qcow2::{self, Header, Map, Sink};
use crate::{Failure, MIB, Machine, Progress};
use download::Source;
use layout::Layout;
use unpack::{Contents, unpack};
use writer::Writer;

/// The start of the image, which makes a disk bootable and so is written last.
const HEAD_BYTES: u64 = MIB;
/// Past this many tables, one more download is kinder to the server than a request for each.
const MOST_RANGE_REQUESTS: usize = 512;

impl Machine {
    pub(crate) fn install(
        &self,
        disk: &Disk,
        url: &str,
        checksum: Option<&str>,
        files: &BTreeMap<String, String>,
        progress: &Arc<Progress>,
    ) -> Result<()> {
        let source = Source::new(self, url, checksum, progress)?;
        let device = find(&self.attached_disks(), disk)?.open()?;
        let config_drive = config_drive::build(files, device.sector)?;
        let room = config_drive::place(device.bytes).start;
        require!(room >= HEAD_BYTES, ImageTooLarge, "{} is too small for any image and a config drive", device.name);
        log!("writing {source} to {}", device.name);

        device.zero(0..HEAD_BYTES, progress)?;
        device.zero(device.bytes - MIB..device.bytes, progress)?;
        device.flush()?;

        let (head, image_bytes) = Writer::run(&device, room, progress, |writer| write_image(&source, &device, writer))?;
        let layout = Layout::plan(head, &device, Some(image_bytes))?;
        layout.check_labels(&device)?;
        config_drive::write(&config_drive, &device, layout.config_drive.clone(), progress)?;
        layout.commit(&device, progress)
    }
}

/// Returns the size of the disk in the image, once the download has passed every check.
fn write_image(source: &Source, device: &Device, writer: &mut Writer) -> Result<u64> {
    let (mut image_bytes, mut qcow2) = (0, None);
    unpack(source, |contents| {
        let head = contents.take_up_to(HEAD_BYTES)?;
        if head.starts_with(qcow2::MAGIC) {
            qcow2 = Some((Header::parse(&head)?, contents.is_packed));
        } else {
            image_bytes = write_raw(head, contents, device, writer)?;
        }
        Ok(())
    })?;
    let Some((header, is_packed)) = qcow2 else { return Ok(image_bytes) };

    writer.check_room(header.disk_bytes)?;
    let (cluster, sector) = (header.cluster_bytes(), device.sector);
    require!(cluster >= sector, BadImage, "the image has clusters of {cluster} bytes, the disk sectors of {sector}");
    let map = Map::read(&header, &mut |places, visit| read_places(source, is_packed, places, visit))?;
    unpack(source, |contents| map.copy(contents, writer).and_then(|()| contents.finish()))?;
    // This can take longer than a server would wait in the middle of a download.
    map.zero_the_rest(writer)?;
    Ok(header.disk_bytes)
}

fn write_raw(head: Vec<u8>, contents: &mut Contents, device: &Device, writer: &mut Writer) -> Result<u64> {
    writer.check_room(contents.bytes.unwrap_or(0))?;
    writer.write(0, &head)?;
    let mut offset = head.len() as u64;
    Layout::plan(head, device, contents.bytes)?;
    loop {
        let data = contents.fill_buf().map_err(Failure::of_reading)?;
        let length = data.len();
        if length == 0 {
            return contents.finish().map(|()| offset);
        }
        writer.write(offset, data)?;
        contents.consume(length);
        offset += length as u64;
    }
}

/// Reads some places of the unpacked file, which are in order and apart: by range if it can, else in one pass.
fn read_places(source: &Source, is_packed: bool, places: &[Range<u64>], visit: qcow2::Visit) -> Result<()> {
    let mut places = places;
    if !is_packed && places.len() <= MOST_RANGE_REQUESTS {
        while let [place, rest @ ..] = places
            && let Some(bytes) = source.range(place)?
        {
            visit(place, &bytes)?;
            places = rest;
        }
    }
    if places.is_empty() {
        return Ok(());
    }
    unpack(source, |contents| {
        let mut position = 0;
        places.iter().try_for_each(|place| {
            io::copy(&mut contents.take(place.start - position), &mut io::sink()).map_err(Failure::of_reading)?;
            position = place.end;
            visit(place, &contents.take_up_to(place.end - place.start)?)
        })
    })
}
