//! Data sets in the YOLO layout: a `data.yaml`, `images` folders, and `labels` folders beside them.

use std::{
    collections::BTreeMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use hiproto_edge::{
    geometry::Rect,
    image::file::{self, PICTURE_EXTENSIONS},
};
use serde::Deserialize;

use super::{Labelled, Object, Split, UNIT};

#[derive(Deserialize)]
struct Description {
    path: Option<PathBuf>,
    train: Option<Places>,
    val: Option<Places>,
    names: Names,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a path or a list of paths")]
enum Places {
    One(String),
    Several(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`names` as a list of class names, or a map from id to name")]
enum Names {
    List(Vec<Name>),
    ById(BTreeMap<usize, Name>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Name {
    Text(String),
    Number(i64),
}

pub struct Dataset {
    pub classes: Vec<String>,
    /// The id that label files use for each class.
    ids: Vec<usize>,
    file: PathBuf,
    root: Option<PathBuf>,
    train: Option<Places>,
    val: Option<Places>,
}

impl Dataset {
    /// `path` is a `data.yaml` or the folder that holds it.
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join("data.yaml") } else { path.to_owned() };
        Self::describe(&file).with_context(|| format!("cannot read the data set {}", file.display()))
    }

    fn describe(file: &Path) -> Result<Self> {
        let Description { path, train, val, names } = serde_yaml_ng::from_str(&read_text(file)?)?;
        let names: Vec<(usize, Name)> = match names {
            Names::List(names) => names.into_iter().enumerate().collect(),
            Names::ById(names) => names.into_iter().collect(),
        };
        let text = |name| match name {
            Name::Text(text) => text.trim().to_owned(),
            Name::Number(number) => number.to_string(),
        };
        let (ids, classes): (Vec<_>, Vec<_>) = names.into_iter().map(|(id, name)| (id, text(name))).unzip();
        ensure!(!classes.is_empty(), "`names` lists no classes");
        for (index, class) in classes.iter().enumerate() {
            ensure!(
                !classes[..index].iter().any(|other| class.eq_ignore_ascii_case(other)),
                "`names` lists `{class}` twice"
            );
        }
        Ok(Self { classes, ids, file: std::path::absolute(file)?, root: path, train, val })
    }

    pub fn has(&self, split: Split) -> bool {
        self.places(split).1.is_some()
    }

    fn places(&self, split: Split) -> (&'static str, Option<&[String]>) {
        let (key, places) = match split {
            Split::Train => ("train", &self.train),
            Split::Val => ("val", &self.val),
        };
        let places = places.as_ref().map(|places| match places {
            Places::One(place) => std::slice::from_ref(place),
            Places::Several(places) => places,
        });
        (key, places)
    }

    pub fn load(&self, split: Split) -> Result<Vec<Labelled>> {
        let (key, places) = self.places(split);
        let file = self.file.display();
        let mut pictures = Vec::new();
        for place in places.with_context(|| format!("{file} has no `{key}`"))? {
            let found =
                self.locate(place).with_context(|| format!("{file}: `{key}` names {place}, which does not exist"))?;
            pictures.extend(list_pictures(&found)?);
        }
        ensure!(!pictures.is_empty(), "{file}: `{key}` has no JPEG, PNG or WebP pictures");
        let label = |picture: PathBuf| Ok(Labelled { objects: self.read_labels(&label_path(&picture))?, picture });
        let labelled: Vec<_> = pictures.into_iter().map(label).collect::<Result<_>>()?;
        ensure!(
            labelled.iter().any(|picture| !picture.objects.is_empty()),
            "{file}: no picture in `{key}` has a box; the labels of the first belong in {}",
            label_path(&labelled[0].picture).display()
        );
        Ok(labelled)
    }

    /// Exports often keep a `path` from their author's computer, and Roboflow's add a stray `../`.
    fn locate(&self, place: &str) -> Option<PathBuf> {
        let folder = self.file.parent()?;
        let place = place.replace('\\', "/");
        let rooted = self.root.as_ref().map(|root| folder.join(root).join(&place));
        rooted
            .into_iter()
            .chain([folder.join(&place), folder.join(place.trim_start_matches("../"))])
            .find(|path| path.exists())
    }

    fn read_labels(&self, path: &Path) -> Result<Vec<Object>> {
        let text = match read_text(path) {
            // The layout's way to say that a picture shows nothing.
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            text => text.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut objects = Vec::new();
        for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
            let object = self.parse_line(line).with_context(|| format!("{}, line {}", path.display(), index + 1))?;
            if object.rect.area() > 0.0 {
                objects.push(object);
            }
        }
        Ok(objects)
    }

    /// `class cx cy width height`, or a class and the corners of a polygon.
    fn parse_line(&self, line: &str) -> Result<Object> {
        let number = |word: &str| {
            word.parse::<f32>().ok().filter(|n| n.is_finite()).with_context(|| format!("`{word}` is not a number"))
        };
        let numbers: Vec<f32> = line.split_whitespace().map(number).collect::<Result<_>>()?;
        let (&id, place) = numbers.split_first().context("the line is empty")?;
        let class = self
            .ids
            .iter()
            .position(|&known| known as f32 == id)
            .with_context(|| format!("class {id} is not in `names`"))?;
        ensure!(
            place.iter().all(|n| (-1.0..=2.0).contains(n)),
            "positions must be shares of the picture's size, from 0 to 1, not pixels"
        );
        let rect = match *place {
            [x, y, width, height] => {
                ensure!(width >= 0.0 && height >= 0.0, "the box has a negative size");
                Rect::around((x, y), width, height)
            }
            _ if place.len() >= 6 && place.len().is_multiple_of(2) => {
                place.chunks(2).fold(Rect::new(2.0, 2.0, -1.0, -1.0), |rect, point| {
                    Rect::new(
                        rect.x1.min(point[0]),
                        rect.y1.min(point[1]),
                        rect.x2.max(point[0]),
                        rect.y2.max(point[1]),
                    )
                })
            }
            _ => bail!("expected `class cx cy width height` or a polygon, but found {} numbers", numbers.len()),
        };
        Ok(Object { class, rect: rect.intersection(UNIT) })
    }
}

fn read_text(path: &Path) -> std::io::Result<String> {
    fs::read_to_string(path).map(|text| text.trim_start_matches('\u{feff}').to_owned())
}

/// The pictures in a folder, or those that a text file lists.
fn list_pictures(place: &Path) -> Result<Vec<PathBuf>> {
    if place.is_dir() {
        return file::find(place, &PICTURE_EXTENSIONS).collect();
    }
    let list = read_text(place).with_context(|| format!("cannot read {}", place.display()))?;
    Ok(list
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(|line| place.with_file_name("").join(line))
        .collect())
}

/// The picture's path with its last `images` folder changed to `labels`.
fn label_path(picture: &Path) -> PathBuf {
    let mut parts: Vec<_> = picture.iter().collect();
    if let Some(folder) = parts.iter_mut().rfind(|part| **part == "images") {
        *folder = "labels".as_ref();
    }
    PathBuf::from_iter(parts).with_extension("txt")
}
