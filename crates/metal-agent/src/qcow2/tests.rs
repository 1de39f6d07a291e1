use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};

use super::*;
use crate::fields::put;

/// It ends within a cluster.
const DISK_BYTES: usize = (96 << 10) + 512;

struct Samples {
    disk: Vec<u8>,
    images: Vec<Vec<u8>>,
}

static SAMPLES: LazyLock<Option<Samples>> = LazyLock::new(|| {
    if Command::new("qemu-img").arg("--version").output().is_err() {
        assert!(std::env::var_os("CI").is_none(), "qemu-img is missing");
        writeln!(std::io::stderr(), "SKIPPED: qemu-img is missing").unwrap();
        return None;
    }
    let mut disk = vec![0; DISK_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut disk[3000..7000]);
    disk[40_000..50_000].fill(1);
    disk[DISK_BYTES - 700..].fill(2);
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("disk"), &disk).unwrap();
    let convert = |options: &str| {
        let arguments = format!("convert -O qcow2 {options} disk image");
        assert!(
            Command::new("qemu-img").args(arguments.split(' ')).current_dir(&directory).status().unwrap().success()
        );
        std::fs::read(directory.path().join("image")).unwrap()
    };
    let options =
        ["-o cluster_size=512,compat=0.10", "-c -o cluster_size=1k", "-c -o cluster_size=2k,compression_type=zstd"];
    Some(Samples { disk, images: options.map(convert).into() })
});

/// Keeps the data, and where it went.
struct Memory {
    bytes: Vec<u8>,
    ranges: Vec<Range<u64>>,
}

impl Sink for Memory {
    fn write(&mut self, offset: u64, data: &[u8]) -> Result<()> {
        self.ranges.push(offset..offset + data.len() as u64);
        if let Some(place) = self.bytes.get_mut(offset as usize..offset as usize + data.len()) {
            place.copy_from_slice(data);
        }
        Ok(())
    }

    fn zero(&mut self, range: Range<u64>) -> Result<()> {
        self.ranges.push(range);
        Ok(())
    }
}

/// Takes the tables from one file and the clusters from another. Whatever those hold, no byte outside the disk is
/// written and none twice, and success means that none is left out.
fn convert(tables: &[u8], clusters: &[u8]) -> Result<Vec<u8>> {
    let header = Header::parse(tables)?;
    let map = Map::read(&header, &mut |places, visit| {
        assert!(places.windows(2).all(|pair| pair[0].end <= pair[1].start));
        let clamp = |offset: u64| tables.len().min(offset as usize);
        places.iter().try_for_each(|place| {
            assert!(place.end - place.start <= 8 * MIB);
            visit(place, &tables[clamp(place.start)..clamp(place.end)])
        })
    })?;
    assert!(map.pieces.iter().all(|piece| u64::from(piece.length) <= 8 * MIB));
    let mut memory = Memory { bytes: vec![0; DISK_BYTES], ranges: Vec::new() };
    let mut file = std::io::BufReader::with_capacity(700, clusters);
    let result = map.copy(&mut file, &mut memory).and_then(|()| map.zero_the_rest(&mut memory));

    memory.ranges.sort_by_key(|range| range.start);
    assert!(memory.ranges.windows(2).all(|pair| pair[0].end <= pair[1].start));
    assert!(memory.ranges.iter().all(|range| range.end <= header.disk_bytes));
    result?;
    assert_eq!(memory.ranges.iter().map(|range| range.end - range.start).sum::<u64>(), header.disk_bytes);
    Ok(memory.bytes)
}

#[test]
fn what_qemu_wrote_reads_back() {
    let Some(Samples { disk, images }) = &*SAMPLES else { return };
    assert!(images.iter().all(|image| convert(image, image).unwrap() == *disk));
}

#[test]
fn a_header_that_changes_between_the_passes_is_noticed() {
    let Some(Samples { images, .. }) = &*SAMPLES else { return };
    let mut changed = images[0].clone();
    changed[30] ^= 2;
    assert!(convert(&images[0], &changed).unwrap_err().message.contains("changed"));
}

#[test]
fn a_damaged_image_is_refused_or_stays_within_its_disk() {
    let Some(Samples { images, .. }) = &*SAMPLES else { return };
    // Most of an image is padding, so changes go to the header and to words that hold something.
    let words = |image: &Vec<u8>| (0..image.len() - 7).step_by(8).filter(|&at| be64(image, at) >> 62 != 0).collect();
    let words: Vec<Vec<usize>> = images.iter().map(words).collect();
    let flips = prop_oneof![(0..64).prop_map(|bit| 1u64 << bit), 0..1u64 << 15, any::<u64>()];
    let changes = vec((prop::option::of(any::<Index>()), 0..14usize, flips), 1..4);
    let cases = (0..images.len(), changes, prop::option::weighted(0.1, any::<Index>()));
    let config =
        ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, failure_persistence: None, ..Default::default() };
    let verdict = TestRunner::new(config).run(&cases, |(sample, changes, cut)| {
        let mut image = images[sample].clone();
        for (word, field, flips) in changes {
            let offset = word.map_or(field * 8, |word| *word.get(&words[sample]));
            let changed = be64(&image, offset) ^ flips;
            put(&mut image, offset, &changed.to_be_bytes());
        }
        image.truncate(cut.map_or(usize::MAX, |cut| cut.index(image.len())));
        if let Err(failure) = convert(&image, &image) {
            prop_assert_eq!(failure.fault, slipway_metal_protocol::Fault::BadImage);
        }
        Ok(())
    });
    verdict.unwrap();
}
