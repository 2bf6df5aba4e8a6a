//! Writes a new data set in the YOLO layout.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use image::{RgbImage, codecs::jpeg::JpegEncoder};
use serde_json::json;

use super::{Object, Split};

pub struct Writer {
    folder: PathBuf,
}

fn split_folder(split: Split) -> &'static str {
    if split == Split::Train { "train" } else { "val" }
}

impl Writer {
    /// Refuses a folder with anything in it: its labels may have been corrected by hand.
    pub fn create(folder: &Path) -> Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        ensure!(fs::read_dir(folder)?.next().is_none(), "{} is not empty; choose another --out", folder.display());
        Ok(Self { folder: folder.into() })
    }

    /// `name` is a relative path, to which the extensions are added.
    pub fn add(&self, split: Split, name: &Path, picture: &RgbImage, objects: &[Object]) -> Result<()> {
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, 95).encode_image(picture)?;
        let line = |Object { class, rect }: &Object| {
            let (x, y) = rect.centre();
            format!("{class} {x:.6} {y:.6} {:.6} {:.6}\n", rect.width(), rect.height())
        };
        for (kind, extension, bytes) in
            [("labels", "txt", objects.iter().map(line).collect::<String>().into_bytes()), ("images", "jpg", jpeg)]
        {
            let path = self.folder.join(kind).join(split_folder(split)).join(name).with_added_extension(extension);
            fs::create_dir_all(path.with_file_name(""))
                .and_then(|()| fs::write(&path, bytes))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// Writes `data.yaml`, with `remark` as its first line.
    pub fn finish(self, classes: &[String], remark: &str) -> Result<()> {
        let written = [Split::Train, Split::Val]
            .map(split_folder)
            .into_iter()
            .filter(|split| self.folder.join("images").join(split).exists());
        let splits: String = written.map(|split| format!("{split}: images/{split}\n")).collect();
        let path = self.folder.join("data.yaml");
        fs::write(&path, format!("# {}\n{splits}names: {}\n", remark.replace(['\n', '\r'], " "), json!(classes)))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Each path below the folder that they share, without its extension unless another differs only in that.
pub fn short_names(paths: &[&Path]) -> Vec<PathBuf> {
    let shared = paths
        .first()
        .and_then(|first| first.ancestors().skip(1).find(|folder| paths.iter().all(|path| path.starts_with(folder))));
    let below = |path: &Path| path.strip_prefix(shared.unwrap_or(Path::new("/"))).unwrap_or(path).to_owned();
    let mut uses = std::collections::HashMap::new();
    paths.iter().for_each(|path| *uses.entry(path.with_extension("")).or_insert(0) += 1);
    paths
        .iter()
        .map(|path| if uses[&path.with_extension("")] == 1 { below(&path.with_extension("")) } else { below(path) })
        .collect()
}
