//! The `camera` setting: sources, with or without names.

use std::{fmt, path::Path};

use anyhow::{Context, Result, ensure};
use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor, value::MapAccessDeserializer},
};

use crate::capture::Address;

const DEFAULT_SOURCE: &str = "/dev/video0";

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    name: Option<String>,
    source: String,
}

impl From<String> for Entry {
    fn from(source: String) -> Self {
        Self { name: None, source }
    }
}

#[derive(Clone, PartialEq)]
pub struct Camera {
    pub name: String,
    pub address: Address,
}

/// Relative paths are taken from `folder`.
pub fn resolve(mut entries: Vec<Entry>, folder: &Path) -> Result<Vec<Camera>> {
    if entries.is_empty() {
        entries.push(DEFAULT_SOURCE.to_owned().into());
    }
    let mut cameras: Vec<Camera> = Vec::new();
    for (index, Entry { name, source }) in entries.into_iter().enumerate() {
        let name = name.unwrap_or_else(|| format!("cam{index}"));
        let fits_a_url = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        ensure!(
            fits_a_url,
            "the camera name `{name}` is part of a URL, so it may hold only letters, digits, `-`, `_` and `.`"
        );
        ensure!(cameras.iter().all(|camera| camera.name != name), "two cameras are named `{name}`");
        cameras
            .push(Camera { address: Address::parse(&source, folder).with_context(|| format!("camera {name}"))?, name });
    }
    Ok(cameras)
}

/// A source, a table, or a list of either. An untagged enum would not say which key is wrong.
struct Entries(Vec<Entry>);

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Entry>, D::Error> {
    deserializer.deserialize_any(Entries(Vec::new()))
}

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserialize(deserializer).map(Self)
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<Entry>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a source such as \"/dev/video0\", a table with `name` and `source`, or a list of them")
    }

    fn visit_str<E: de::Error>(self, source: &str) -> Result<Vec<Entry>, E> {
        Ok(vec![source.to_owned().into()])
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Vec<Entry>, A::Error> {
        Ok(vec![Entry::deserialize(MapAccessDeserializer::new(table))?])
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Vec<Entry>, A::Error> {
        while let Some(Entries(entries)) = list.next_element()? {
            self.0.extend(entries);
        }
        Ok(self.0)
    }
}
