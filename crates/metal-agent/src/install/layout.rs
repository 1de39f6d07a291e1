//! The image's partition table, fitted to the disk and extended by the config drive.

use std::ops::Range;

use super::{HEAD_BYTES, config_drive};
use crate::Progress;
use crate::device::Device;
use crate::failure::Result;
use crate::partitions::{Gpt, Mbr, in_memory};

pub struct Layout {
    head: Vec<u8>,
    mbr: Mbr,
    gpt: Option<Gpt>,
    /// The image's own, but for logical ones.
    partitions: Vec<Range<u64>>,
    pub config_drive: Range<u64>,
}

pub fn check_room(bytes: u64, room: u64, device: &Device) -> Result<()> {
    let name = &device.name;
    require!(bytes <= room, ImageTooLarge, "the image needs at least {bytes} bytes, and {name} has room for {room}");
    Ok(())
}

impl Layout {
    /// Writes nothing, so it also serves to refuse an image by its first bytes.
    pub fn plan(head: Vec<u8>, device: &Device, image_bytes: Option<u64>) -> Result<Self> {
        let sector = device.sector;
        let mut mbr = Mbr::parse(&head, sector).ok_or_else(|| {
            failure!(BadImage, "the file has no partition table: it is no raw or qcow2 disk, compressed or in a tar")
        })?;
        let mut gpt = mbr.announces_gpt().then(|| read_gpt(&head, device)).transpose()?;
        let partitions = gpt.as_ref().map_or_else(|| mbr.primaries(), Gpt::partitions);
        let end = partitions.iter().map(|range| range.end).max().unwrap_or(0);

        // An MBR does not state its sector size. One for smaller sectors seems to reach past its image.
        let may_be_misread = gpt.is_none() && sector != 512;
        if let Some(bytes) = image_bytes.filter(|&bytes| bytes < end) {
            let cause =
                if may_be_misread { format!("not made for sectors of {sector} bytes") } else { "cut short".into() };
            return Err(failure!(BadImage, "the image is {cause}: it has {bytes} bytes, its partitions end at {end}"));
        }
        let config_drive =
            config_drive::place(if gpt.is_some() { device.bytes } else { device.bytes.min(mbr.reach()) });
        check_room(image_bytes.unwrap_or(if may_be_misread { 0 } else { end }), config_drive.start, device)?;

        match &mut gpt {
            Some(gpt) => {
                let label = config_drive::LABEL;
                require!(!gpt.has_partition_named(label), BadImage, "the image has a partition named {label} already");
                let guid = crate::random().map_err(|error| failure!(DiskFailed, "{error}"))?;
                gpt.add(config_drive.clone(), label, guid)?;
                mbr.protect(device.bytes);
            }
            None => mbr.add(config_drive.clone())?,
        }
        Ok(Self { head, mbr, gpt, partitions, config_drive })
    }

    /// With two config drives, cloud-init would read either.
    pub fn check_labels(&self, device: &Device) -> Result<()> {
        let read = |offset: u64, bytes: u64| {
            let mut data = device.read(offset, bytes)?;
            let held = self.head.get(offset as usize..).unwrap_or_default();
            data.iter_mut().zip(held).for_each(|(byte, held)| *byte = *held);
            Ok(data)
        };
        for Range { start, .. } in self.partitions.iter().chain(&self.mbr.logicals(&read)?) {
            let is_config_drive = config_drive::is_at(&read, *start)?;
            require!(
                !is_config_drive,
                BadImage,
                "the image has a file system labelled config-2 already, at byte {start}"
            );
        }
        Ok(())
    }

    /// Makes the disk bootable with its last write, which is of one sector.
    pub fn commit(mut self, device: &Device, progress: &Progress) -> Result<()> {
        let sector = device.sector;
        device.flush()?;
        progress.check()?;
        self.mbr.write(&mut self.head);
        if let Some(gpt) = &self.gpt {
            let stale = gpt.backup_offset();
            let is_unused = self.partitions.iter().all(|range| !range.contains(&stale));
            if is_unused && stale < self.config_drive.start && Gpt::is_header(&device.read(stale, sector)?) {
                device.overwrite(stale..stale + sector)?;
            }
            let backup = gpt.write(&mut self.head, device.bytes);
            device.write(device.bytes - backup.len() as u64, &backup)?;
        }
        let (first, rest) = self.head.split_at(sector as usize);
        device.write(sector, rest)?;
        device.flush()?;
        device.write(0, first)?;
        device.flush()
    }
}

fn read_gpt(head: &[u8], device: &Device) -> Result<Gpt> {
    let Device { name, sector, .. } = device;
    let has_header = |sector: &u64| head.get(*sector as usize..).is_some_and(Gpt::is_header);
    if let Some(made_for) = [*sector, 512, 4096].into_iter().find(has_header) {
        require!(
            made_for == *sector,
            BadImage,
            "the image is for sectors of {made_for} bytes, and {name} has {sector}"
        );
    }
    let gpt = Gpt::read(&in_memory(head), 1, *sector)?;
    gpt.check_layout(HEAD_BYTES)?;
    Ok(gpt)
}
