//! The disk images in Slipway's own directory.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use slipway_api::metal::instance::Image;

use crate::IMAGES_DIR;

/// `None` for a name that could lead out of the directory.
pub fn file_in(dir: &Path, name: &str) -> Option<PathBuf> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|one| one.is_ascii_alphanumeric() || "-_.".contains(one));
    is_plain.then(|| dir.join(name))
}

/// The same image, with a checksum.
pub async fn pin(dir: &Path, image: &Image) -> Result<Image> {
    let mut checksum = image.checksum.clone();
    if let Some(name) = &image.name {
        let dir = dir.join(IMAGES_DIR);
        let file = file_in(&dir, name).filter(|file| file.is_file());
        let file = file.with_context(|| format!("{} has no image {name}", dir.display()))?;
        if checksum.is_none() {
            let advice = || format!("it needs a checksum, or {name}.sha256 beside it, as sha256sum writes that");
            let line = tokio::fs::read_to_string(file.with_added_extension("sha256")).await.with_context(advice)?;
            let digest = line.trim_start_matches('\u{feff}').split_whitespace().next().unwrap_or_default();
            ensure!(hex::decode(digest).is_ok_and(|bytes| bytes.len() == 32), advice());
            checksum = Some(format!("sha256:{digest}"));
        }
    }
    Ok(Image { checksum: checksum.map(|text| text.to_lowercase()), ..image.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_named_image_gets_the_checksum_beside_it() {
        let dir = tempfile::tempdir().unwrap();
        let (images, image) = (dir.path().join(IMAGES_DIR), Image { name: Some("os.raw".into()), ..Image::default() });
        let outcome =
            async || pin(dir.path(), &image).await.map(|pinned| pinned.checksum).map_err(|why| why.to_string());
        std::fs::create_dir(&images).unwrap();
        assert!(outcome().await.unwrap_err().contains("has no image os.raw"));
        std::fs::write(images.join("os.raw"), "").unwrap();
        assert!(outcome().await.unwrap_err().contains("os.raw.sha256"));
        std::fs::write(images.join("os.raw.sha256"), format!("\u{feff}{} *os.raw\r\n", "AB".repeat(32))).unwrap();
        assert_eq!(outcome().await, Ok(Some(format!("sha256:{}", "ab".repeat(32)))));
    }

    #[test]
    fn no_name_leads_out_of_the_directory() {
        for name in ["", "..", "../key", "a/b", ".hidden", "a%2fb", "a\0"] {
            assert_eq!(file_in(Path::new("/images"), name), None, "{name}");
        }
    }
}
