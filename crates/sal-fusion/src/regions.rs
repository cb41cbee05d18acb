//! The visual terms of one kind of region, computed once for each region.

use candle_core::{Result, Tensor};

use crate::Regions;
use crate::layout::Layout;
use crate::projection::Projection;

/// A vector for each of some regions.
pub(crate) struct Terms {
    /// The regions, strictly increasing. Not empty.
    pub rows: Vec<u32>,
    /// `[rows, width]`
    pub values: Tensor,
}

/// The visual weights of OCR words, or of objects.
#[derive(Debug, Clone)]
pub(crate) struct RegionEncoder {
    pub boxes: Option<Projection>,
    pub layout: Option<Layout>,
    pub features: Option<Projection>,
}

impl RegionEncoder {
    /// The summed terms of those `used` regions that have any. `used` is strictly increasing.
    pub fn forward(&self, regions: &Regions, used: &[u32]) -> Result<Option<Terms>> {
        Ok(match (self.box_terms(regions, used)?, self.feature_terms(regions, used)?) {
            (Some(boxes), Some(features)) => Some(boxes.add(features)?),
            (boxes, features) => boxes.or(features),
        })
    }

    fn box_terms(&self, regions: &Regions, used: &[u32]) -> Result<Option<Terms>> {
        let (rows, boxes): (Vec<u32>, Vec<[f32; 4]>) =
            used.iter().filter_map(|&row| Some((row, regions.boxes[row as usize]?))).unzip();
        if rows.is_empty() {
            return Ok(None);
        }
        let values = match (&self.boxes, &self.layout) {
            (Some(projection), Some(layout)) => (projection.boxes(&boxes)? + layout.forward(&boxes)?)?,
            (Some(projection), None) => projection.boxes(&boxes)?,
            (None, Some(layout)) => layout.forward(&boxes)?,
            (None, None) => return Ok(None),
        };
        Ok(Some(Terms { rows, values }))
    }

    fn feature_terms(&self, regions: &Regions, used: &[u32]) -> Result<Option<Terms>> {
        let mut rows = used.to_vec();
        if let Some(has_features) = &regions.has_features {
            rows.retain(|&row| has_features[row as usize]);
        }
        Terms::project(self.features.as_ref(), regions.features.as_ref(), rows)
    }
}

impl Terms {
    /// The projection of some rows of `features`, if there are weights, features and rows.
    pub fn project(
        weights: Option<&Projection>,
        features: Option<&Tensor>,
        rows: Vec<u32>,
    ) -> Result<Option<Self>> {
        match (weights, features) {
            (Some(weights), Some(features)) if !rows.is_empty() => {
                Ok(Some(Self { values: weights.features(features, &rows)?, rows }))
            }
            _ => Ok(None),
        }
    }

    /// The sum over the regions of either, where a missing term counts as zero.
    fn add(self, other: Self) -> Result<Self> {
        let mut rows = [self.rows.as_slice(), &other.rows].concat();
        rows.sort_unstable();
        rows.dedup();
        Ok(Self { values: (self.widen(&rows)? + other.widen(&rows)?)?, rows })
    }

    /// The values at `rows`, a sorted superset of `self.rows`, with zeros for the others.
    fn widen(self, rows: &[u32]) -> Result<Tensor> {
        if self.rows.len() == rows.len() {
            return Ok(self.values);
        }
        let zero_row = self.rows.len();
        let sources = rows.iter().map(|row| self.rows.binary_search(row).unwrap_or(zero_row) as u32);
        let sources = Tensor::from_iter(sources, self.values.device())?;
        self.values.pad_with_zeros(0, 0, 1)?.index_select(&sources, 0)
    }
}
