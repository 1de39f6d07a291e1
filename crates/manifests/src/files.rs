//! What a path on the command line stands for.

use std::fs::File;
use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use crate::{BadManifest, syntax};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

pub fn read(path: &Path) -> Result<(), BadManifest> {
    if path == Path::new("-") {
        syntax::read("standard input", std::io::stdin().lock())
    } else if path.is_dir() {
        read_directory(path)
    } else {
        read_file(path)
    }
}

fn read_directory(directory: &Path) -> Result<(), BadManifest> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let mut is_empty = true;
    for entry in WalkDir::new(directory).sort_by_file_name().into_iter().filter_entry(is_shown) {
        let path = entry.map_err(|error| BadManifest::new(directory.display(), error))?.into_path();
        let extension = path.extension().unwrap_or_default();
        if EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known)) && path.is_file() {
            is_empty = false;
            read_file(&path)?;
        }
    }
    if is_empty { Err(BadManifest::new(directory.display(), "it has no .yaml, .yml or .json file")) } else { Ok(()) }
}

fn read_file(path: &Path) -> Result<(), BadManifest> {
    let name = path.display().to_string();
    let file = File::open(path).map_err(|error| BadManifest::new(&name, error))?;
    if file.metadata().is_ok_and(|metadata| metadata.len() > crate::MAX_BYTES) {
        return Err(BadManifest::new(name, crate::sink::too_many_bytes()));
    }
    syntax::read(&name, file)
}
