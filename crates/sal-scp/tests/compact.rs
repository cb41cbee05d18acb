//! The compact form means what its documentation says.

use candle_core::{Device, Tensor};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sal_scp::{CompactBias, MAX_GRID, NO_BOX, Result, ScpBias, ScpConfig};

/// A bias whose table entries are all different, and none zero.
fn numbered(config: ScpConfig, heads: usize) -> Result<ScpBias> {
    let count = config.buckets()? * heads;
    ScpBias::from_table(config, Tensor::arange(1.0, count as f32 + 1.0, &Device::Cpu)?.reshape(((), heads))?)
}

fn bucket(bias: &CompactBias, query: usize, key: usize) -> Option<usize> {
    let (query, key) = (bias.codes[query], bias.codes[key]);
    let middle = bias.buckets.len() as i32 / 2;
    (query != NO_BOX && key != NO_BOX).then(|| bias.buckets[(middle + key - query) as usize] as usize)
}

#[test]
fn codes_and_buckets_have_the_documented_values() -> Result<()> {
    let scp = numbered(ScpConfig::default(), 2)?;
    let bias = scp.compact(&[Some([0.0; 4]), None, Some([0.3, 0.4, 0.32, 0.42]), Some([1.0; 4])])?;
    assert_eq!(bias.codes, [0, -1, 4 * 21 + 3, 10 * 21 + 10]);
    assert_eq!(bias.buckets.len(), 21 * 21);
    assert_eq!([0, 1, 2, 3].map(|key| bucket(&bias, 0, key)), [Some(0), None, Some(10), Some(28)]);
    assert_eq!(bias.table.id(), scp.table().id());
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_packed_batch_reads_as_the_dense_bias(
        grid in 1..=MAX_GRID,
        scale in 0.1..8.0,
        heads in 1..4_usize,
        batch in vec(vec(proptest::option::of(proptest::array::uniform4(-0.2..1.2_f32)), 1..10), 1..4),
    ) {
        let scp = numbered(ScpConfig { grid, scale }, heads)?;
        let (dense, compact) = (scp.dense(&batch)?, scp.compact(&batch.concat())?);
        let table = compact.table.to_vec2::<f32>()?;
        let mut start = 0;
        for (example, boxes) in batch.iter().enumerate() {
            for (head, rows) in dense.get(example)?.to_vec3::<f32>()?.iter().enumerate() {
                for (query, row) in rows.iter().enumerate() {
                    for (key, &got) in row.iter().enumerate() {
                        let is_real = query.max(key) < boxes.len();
                        let bucket = is_real.then(|| bucket(&compact, start + query, start + key)).flatten();
                        prop_assert_eq!(got, bucket.map_or(0.0, |bucket| table[bucket][head]));
                    }
                }
            }
            start += boxes.len();
        }
    }
}
