//! Reads Kubernetes objects from files, directories and standard input, as YAML or JSON. It holds only a few at a time,
//! however long a stream or a List is, and knows no kind but lists.

mod document;
mod files;
mod manifest;
mod sink;
mod spool;
mod syntax;
mod value;

use std::path::PathBuf;
use std::sync::mpsc;

pub use manifest::{BadManifest, Manifest};
pub use spool::Spool;

/// Of all inputs together.
pub const MAX_BYTES: u64 = 16 << 30;
pub const MAX_OBJECTS: usize = 4_000_000;
/// An API server stores far less, but YAML and comments take more room.
pub const MAX_OBJECT_BYTES: usize = 8 << 20;
/// In one object, with its aliases expanded.
pub const MAX_OBJECT_VALUES: usize = 250_000;
pub const MAX_DEPTH: usize = 100;

/// How many objects the parser may be ahead of its caller.
const LOOKAHEAD: usize = 8;
/// Enough for [`MAX_DEPTH`] in a build that is not optimised.
const STACK_BYTES: usize = 32 << 20;

/// The objects in `paths`, in order, with lists replaced by their items. `-` is standard input. An error is the last.
pub fn read(paths: &[PathBuf]) -> std::io::Result<impl Iterator<Item = Result<Manifest, BadManifest>> + use<>> {
    let (sender, receiver) = mpsc::sync_channel(LOOKAHEAD);
    let paths = paths.to_vec();
    let parser = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        sink::open(sender.clone());
        if let Err(error) = paths.iter().try_for_each(|path| files::read(path)) {
            let _ = sender.send(Err(error));
        }
    })?;
    // A parser that died must not look like the end of the input.
    let end =
        std::iter::once(parser).filter_map(|parser| parser.join().err().map(|panic| std::panic::resume_unwind(panic)));
    Ok(receiver.into_iter().chain(end))
}
