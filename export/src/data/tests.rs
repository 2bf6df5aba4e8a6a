use std::{fs, path::Path};

use anyhow::Result;
use hiproto_edge::geometry::Size;
use image::RgbImage;

use super::{augment::Augmenter, pictures::Pictures, *};

const YAML: &str = "train: images/train\nnames: [car, bus]\n";

/// The objects of a one-picture data set.
fn read(yaml: &str, labels: &str) -> Result<Vec<Object>> {
    let folder = tempfile::tempdir()?;
    for (name, text) in [
        ("data.yaml", yaml),
        ("images/train/a.1.JPG", ""),
        ("labels/train/a.1.txt", labels),
        ("list.txt", "./images/train/a.1.JPG\r\n"),
    ] {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        fs::write(path, text)?;
    }
    Ok(Dataset::open(folder.path())?.load(Split::Train)?.remove(0).objects)
}

#[test]
fn labels_as_they_really_come_give_the_same_box() {
    let bus = [Object { class: 1, rect: Rect::new(0.5, 0.25, 1.0, 0.75) }];
    for labels in [
        "1 0.75 0.5 0.5 0.5",
        "\u{feff}1.000000\t7.5e-1  .5 .5 .5 \r\n\r\n",
        "1 0.875 0.5 0.75 0.5\n0 0.1 0.1 0 0",
        "1 0.5 0.25 1 0.25 1 0.75 0.5 0.75 0.5 0.25",
    ] {
        assert_eq!(read(YAML, labels).unwrap(), bus, "{labels:?}");
    }
    for yaml in [
        "\u{feff}path: C:\\Users\\me\\set\r\ntrain: images\\train\r\nval:\r\nnames:\r\n  - car\r\n  - bus\r\n",
        "train: ../images/train\nnc: 2\nnames: ['car', 7]",
        "path: images\ntrain: [train]\nnames: [car, bus]",
        "train: list.txt\nnames: [car, bus]",
    ] {
        assert_eq!(read(yaml, "1 0.75 0.5 0.5 0.5").unwrap(), bus, "{yaml:?}");
    }
    assert_eq!(read("train: images/train\nnames: {3: car, 6: bus}", "6 0.75 0.5 0.5 0.5").unwrap(), bus);
}

#[test]
fn a_wrong_label_is_an_error_that_names_its_place() {
    for (labels, reason) in [
        ("2 .5 .5 .1 .1", "class 2"),
        ("0 120 80 30 30", "not pixels"),
        ("0 0,5 0,5 0,1 0,1", "`0,5`"),
        ("0 .5 .5 .1 nan", "`nan`"),
        ("0 .5 .5 .1", "4 numbers"),
    ] {
        let error = format!("{:#}", read(YAML, &format!("0 .5 .5 .1 .1\n{labels}")).unwrap_err());
        assert!(error.contains("a.1.txt, line 2") && error.contains(reason), "{error}");
    }
    assert!(read(YAML, "").unwrap_err().to_string().contains("no picture in `train` has a box"));
}

#[test]
fn classes_match_across_case_and_usual_names() {
    let classes = ["Pedestrian", "person", "motorbike"].map(String::from);
    assert_eq!(
        ["PERSON", "People", "motorcycle", "car"].map(|name| find_class(&classes, name)),
        [Some(1), Some(0), Some(2), None]
    );
}

#[test]
fn boxes_follow_their_objects_through_every_augmentation() {
    let folder = tempfile::tempdir().unwrap();
    let picture = folder.path().join("a.png");
    let is_object = |x: u32, y: u32| (30..70).contains(&x) && (20..50).contains(&y);
    RgbImage::from_fn(200, 100, |x, y| if is_object(x, y) { [255, 0, 0] } else { [0; 3] }.into())
        .save(&picture)
        .unwrap();
    let labelled = Labelled { picture, objects: vec![Object { class: 0, rect: Rect::new(0.15, 0.2, 0.35, 0.5) }] };
    let (input, size) = (Size::new(160, 96), Size::new(96, 64));
    let augmenter = Augmenter::new(Pictures::new(vec![labelled], input.scaled(1.5), 1 << 20), 1, input);
    let batch = augmenter.batch(&mut fastrand::Rng::with_seed(5), 200, size, 0.5).unwrap();
    let (mut red, mut boxed, mut both) = (0.0, 0.0, 0.0);
    for (pixels, objects) in batch.pixels.chunks(3 * size.area()).zip(&batch.objects) {
        for index in 0..size.area() {
            let pixel = Rect::around(((index % size.width) as f32 + 0.5, (index / size.width) as f32 + 0.5), 1.0, 1.0);
            let is_red = pixels[index] > pixels[size.area() + index].saturating_add(40);
            let is_boxed = objects.iter().any(|object| object.rect.intersection(pixel).area() > 0.5);
            (red, boxed, both) =
                (red + f32::from(is_red), boxed + f32::from(is_boxed), both + f32::from(is_red && is_boxed));
        }
    }
    assert!(both / boxed > 0.98 && both / red > 0.92, "{both} of {boxed} boxed and {red} red");
}
