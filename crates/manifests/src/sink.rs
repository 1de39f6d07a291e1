//! Where the parser's thread sends objects, and what it has used of the limits.
//!
//! The YAML library reads a stream only into a type, never through a seed, so this is the thread's own state.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use serde_json::Value;

use crate::{BadManifest, MAX_BYTES, MAX_OBJECT_BYTES, MAX_OBJECT_VALUES, MAX_OBJECTS, Manifest};

type Sender = SyncSender<Result<Manifest, BadManifest>>;

#[derive(Default)]
struct Sink {
    sender: Option<Sender>,
    file: Arc<str>,
    document: usize,
    bytes: u64,
    objects: usize,
    current: ObjectSize,
    fault: Option<BadManifest>,
}

#[derive(Default)]
struct ObjectSize {
    input_bytes: usize,
    text_bytes: usize,
    values: usize,
}

thread_local! {
    static SINK: RefCell<Sink> = RefCell::default();
}

pub fn open(sender: Sender) {
    SINK.with_borrow_mut(|sink| sink.sender = Some(sender));
}

pub fn start_file(name: &str) {
    SINK.with_borrow_mut(|sink| (sink.file, sink.document, sink.current) = (name.into(), 0, ObjectSize::default()));
}

pub fn start_document() {
    SINK.with_borrow_mut(|sink| sink.document += 1);
}

pub fn end_object() {
    SINK.with_borrow_mut(|sink| sink.current = ObjectSize::default());
}

/// The first fault that stopped the parser from this side.
pub fn fault() -> Option<BadManifest> {
    SINK.with_borrow_mut(|sink| sink.fault.take())
}

/// Stops at a fault of the present document, or of one of its items.
pub fn refuse(item: Option<usize>, cause: &str) -> String {
    SINK.with_borrow_mut(|sink| sink.refuse(item, cause))
}

pub fn too_many_bytes() -> String {
    format!("the input is larger than {} GiB, the limit", MAX_BYTES >> 30)
}

pub fn count_input(bytes: usize) -> Result<(), String> {
    SINK.with_borrow_mut(|sink| {
        sink.bytes += bytes as u64;
        sink.current.input_bytes += bytes;
        sink.check()
    })
}

pub fn count_value(text_bytes: usize) -> Result<(), String> {
    SINK.with_borrow_mut(|sink| {
        sink.current.values += 1;
        sink.current.text_bytes += text_bytes;
        sink.check()
    })
}

pub fn send(object: Value, item: Option<usize>) -> Result<(), String> {
    SINK.with_borrow_mut(|sink| {
        sink.objects += 1;
        sink.check()?;
        let manifest = Manifest::new(sink.file.clone(), object).map_err(|cause| sink.refuse(item, &cause))?;
        let sent = sink.sender.as_ref().and_then(|sender| sender.send(Ok(manifest)).ok());
        sent.ok_or_else(|| "nobody is reading".to_owned())
    })
}

impl Sink {
    fn check(&mut self) -> Result<(), String> {
        let cause = if self.bytes > MAX_BYTES {
            too_many_bytes()
        } else if self.objects > MAX_OBJECTS {
            format!("the input has more than {MAX_OBJECTS} objects, the limit")
        } else if self.current.input_bytes.max(self.current.text_bytes) > MAX_OBJECT_BYTES {
            format!("an object is larger than {} MiB, the limit", MAX_OBJECT_BYTES >> 20)
        } else if self.current.values > MAX_OBJECT_VALUES {
            format!("an object has more than {MAX_OBJECT_VALUES} values, the limit")
        } else {
            return Ok(());
        };
        Err(self.refuse(None, &cause))
    }

    fn refuse(&mut self, item: Option<usize>, cause: &str) -> String {
        let item = item.map(|index| format!(", items[{index}]")).unwrap_or_default();
        let place = format!("{}: document {}{item}", self.file, self.document.max(1));
        self.fault.get_or_insert_with(|| BadManifest::new(place, cause));
        cause.to_owned()
    }
}
