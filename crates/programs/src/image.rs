//! Writes a container image of one layer as an OCI archive. The same inputs give the same bytes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ring::digest;
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

use crate::system;

#[derive(Debug)]
pub struct Image {
    pub name: String,
    /// What runs unless a pod says otherwise.
    command: Vec<String>,
    /// The command stays when a pod gives arguments.
    is_entry_point: bool,
    /// By path in the image, without the leading slash.
    entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Debug)]
enum Entry {
    Copy(PathBuf),
    Text(&'static str),
    Link(&'static str),
}

impl Image {
    pub fn new(name: &str, command: &[&str]) -> Self {
        let entries = [
            ("etc/passwd", "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n"),
            ("etc/group", "root:x:0:\nnogroup:x:65534:\n"),
            ("etc/protocols", "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nsctp 132 SCTP\n"),
        ];
        Self {
            name: name.to_owned(),
            command: command.iter().map(|word| (*word).to_owned()).collect(),
            is_entry_point: false,
            entries: entries.into_iter().map(|(path, text)| (path.into(), Entry::Text(text))).collect(),
        }
    }

    /// Adds a program as `/bin/<name>`, with the libraries that it needs.
    pub fn program(self, name: &str, source: PathBuf) -> Result<Self> {
        self.program_at(Path::new("bin").join(name), source)
    }

    /// `path` has no leading slash.
    pub fn program_at(mut self, path: PathBuf, source: PathBuf) -> Result<Self> {
        for library in system::libraries_of(&source)? {
            self.entries.insert(library.strip_prefix("/")?.to_owned(), Entry::Copy(library));
        }
        self.entries.insert(path, Entry::Copy(source));
        Ok(self)
    }

    pub fn with_entry_point(self) -> Self {
        Self { is_entry_point: true, ..self }
    }

    /// Adds any file. `path` has no leading slash.
    pub fn file(mut self, path: &str, source: PathBuf) -> Self {
        self.entries.insert(path.into(), Entry::Copy(source));
        self
    }

    pub fn link(mut self, name: &str, target: &'static str) -> Self {
        self.entries.entry(Path::new("bin").join(name)).or_insert(Entry::Link(target));
        self
    }

    /// Changes when the image would, without reading its files.
    pub fn fingerprint(&self) -> Result<String> {
        let mut text = format!("{self:?}");
        for entry in self.entries.values() {
            if let Entry::Copy(source) = entry {
                let meta = source.metadata().with_context(|| format!("cannot read {}", source.display()))?;
                text.push_str(&format!(" {} {}", meta.len(), meta.mtime()));
            }
        }
        Ok(sha256(text.as_bytes()))
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        let mut layer = self.write_layer(tempfile::tempfile_in(path.parent().unwrap_or(Path::new(".")))?)?;
        let layer_size = layer.stream_position()?;
        layer.rewind()?;
        let layer_digest = sha256_of(&mut layer)?;
        layer.rewind()?;

        let mut archive = Builder::new(File::create(path)?);
        append(&mut archive, format!("blobs/sha256/{layer_digest}"), layer_size, layer)?;
        let mut blob = |kind: &str, content: Value| -> io::Result<Value> {
            let bytes = content.to_string().into_bytes();
            append(&mut archive, format!("blobs/sha256/{}", sha256(&bytes)), bytes.len() as u64, &bytes[..])?;
            Ok(descriptor(kind, &sha256(&bytes), bytes.len() as u64))
        };
        let command_key = if self.is_entry_point { "Entrypoint" } else { "Cmd" };
        let config = blob(
            "config.v1+json",
            json!({
                "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
                "os": "linux",
                "config": {command_key: self.command, "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
                "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{layer_digest}")]},
            }),
        )?;
        let mut manifest = blob(
            "manifest.v1+json",
            json!({
                "schemaVersion": 2,
                "mediaType": "application/vnd.oci.image.manifest.v1+json",
                "config": config,
                "layers": [descriptor("layer.v1.tar", &layer_digest, layer_size)],
            }),
        )?;
        manifest["annotations"] = json!({"io.containerd.image.name": self.name});
        for (name, content) in [
            ("oci-layout", json!({"imageLayoutVersion": "1.0.0"}).to_string()),
            ("index.json", json!({"schemaVersion": 2, "manifests": [manifest]}).to_string()),
        ] {
            append(&mut archive, name, content.len() as u64, content.as_bytes())?;
        }
        Ok(archive.finish()?)
    }

    fn write_layer(&self, file: File) -> Result<File> {
        let mut layer = Builder::new(file);
        let parents = self.entries.keys().flat_map(|path| path.ancestors().skip(1)).filter(|dir| *dir != Path::new(""));
        for dir in parents.chain(["root", "tmp"].map(Path::new)).collect::<BTreeSet<_>>() {
            let mode = if dir == Path::new("tmp") { 0o1777 } else { 0o755 };
            layer.append_data(&mut header(EntryType::Directory, mode, 0), dir, io::empty())?;
        }
        for (path, entry) in &self.entries {
            match entry {
                Entry::Copy(source) => {
                    let file = File::open(source).with_context(|| format!("cannot read {}", source.display()))?;
                    layer.append_data(&mut header(EntryType::Regular, 0o755, file.metadata()?.len()), path, file)?;
                }
                Entry::Text(text) => append(&mut layer, path, text.len() as u64, text.as_bytes())?,
                Entry::Link(target) => layer.append_link(&mut header(EntryType::Symlink, 0o777, 0), path, target)?,
            }
        }
        Ok(layer.into_inner()?)
    }
}

fn descriptor(kind: &str, digest: &str, size: u64) -> Value {
    json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size})
}

fn header(kind: EntryType, mode: u32, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    header
}

fn append(archive: &mut Builder<File>, path: impl AsRef<Path>, size: u64, content: impl Read) -> io::Result<()> {
    archive.append_data(&mut header(EntryType::Regular, 0o644, size), path, content)
}

/// In hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

pub(crate) fn sha256_of(reader: &mut dyn Read) -> io::Result<String> {
    let mut context = digest::Context::new(&digest::SHA256);
    let mut buffer = vec![0; 64 << 10];
    loop {
        match reader.read(&mut buffer)? {
            0 => return Ok(hex::encode(context.finish())),
            count => context.update(&buffer[..count]),
        }
    }
}
