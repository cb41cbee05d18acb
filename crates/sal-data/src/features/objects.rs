//! The objects in a Faster R-CNN record.

use super::labels::{Labels, UNNAMED};
use super::store::Opened;
use crate::Result;
use crate::boxes::{Corners, Marks, Shape};
use crate::python;
use crate::questions::Picture;

/// A label and a box for each of the `rows` of the record's features.
pub(crate) fn read(
    record: &Opened,
    rows: usize,
    labels: Option<&Labels>,
    picture: &Picture,
) -> Result<Marks> {
    let texts = match (record.texts("object_tokens")?, labels) {
        (Some(texts), _) => texts,
        (None, Some(labels)) => named(record, rows, labels)?,
        (None, None) => vec![UNNAMED.to_owned(); rows],
    };
    if texts.len() != rows {
        return Err(record.error(format!("has {} objects but {rows} rows of features", texts.len())));
    }
    let size = match (record.size()?, picture.size) {
        // MMF's tool for unpacking LMDB has written the width in place of the height.
        (Some([width, height]), Some(asked)) if width == height && width == asked[0] => Some(asked),
        (size, _) => size,
    };
    let pixels: Option<Vec<Corners>> = record.field("bbox")?;
    let pixels = pixels.map_or_else(|| record.field("image_bboxes"), |boxes| Ok(Some(boxes)))?;
    let marks = match (&pixels, &picture.object_boxes) {
        (Some(boxes), _) => Marks::paired("bbox", texts, Some((boxes, Shape::Pixels)), size),
        (_, Some(boxes)) => {
            Marks::paired("obj_normalized_boxes", texts, Some((boxes, Shape::Fractions)), None)
        }
        (None, None) => Marks::paired("bbox", texts, None, None),
    };
    marks.map_err(|problem| record.error(problem))
}

fn named(record: &Opened, rows: usize, labels: &Labels) -> Result<Vec<String>> {
    let classes: Option<Vec<usize>> = record.field("objects")?;
    let Some(mut classes) = classes.or((rows == 0).then(Vec::new)) else {
        return Err(record.error("has no `objects` for the labels to name"));
    };
    // Pythia's extractor left out the first object's class, where it meant to leave out the background's
    // score. The class is then taken from the scores.
    let short = classes.len() + 1 == rows;
    let scores = record.with("cls_prob", |document, scores| -> python::Result<_> {
        Ok((document.matrix_shape(scores)?.1, document.matrix(scores, if short { 2 } else { 0 })?))
    })?;
    if let Some((width @ 1.., scores)) = &scores {
        let best = |row: &[f32]| (0..row.len()).rev().max_by(|&a, &b| row[a].total_cmp(&row[b]));
        let mut likeliest = scores.chunks(*width).filter_map(best);
        if let Some(first) = likeliest.next()
            && likeliest.next() == classes.first().copied()
        {
            classes.insert(0, first);
        }
    }
    if classes.is_empty() {
        return Ok(Vec::new());
    }
    labels.name(&classes, scores.map(|(width, _)| width)).map_err(|problem| record.error(problem))
}
