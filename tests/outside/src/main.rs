//! A user's program: adds the SCP bias to its own attention layer, and trains it.
//!
//! Each word of a scene has a random class and must name the class of the word nearest to it. The layer is
//! given no positions, so only the bias can tell it where to look.

use std::error::Error;

use candle_core::{DType, Device, Tensor, Var};
use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap, loss, ops};
use sal_scp::{LEARNING_RATE_FACTOR, ScpBias, ScpConfig};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const CLASSES: usize = 8;
const WORDS: usize = 6;
const SCENES: usize = 16;
const STEPS: usize = 150;
const BASE_RATE: f64 = 2e-3;

/// A linear congruential generator, since candle's CPU generator cannot be seeded.
struct Random(u64);

impl Random {
    /// Uniform in `[0, 1)`.
    fn next(&mut self) -> f32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 40) as f32 / (1 << 24) as f32
    }

    fn matrix(&mut self) -> Result<Var> {
        let values = (0..CLASSES * CLASSES).map(|_| self.next() - 0.5).collect();
        Ok(Var::from_vec(values, (CLASSES, CLASSES), &Device::Cpu)?)
    }
}

struct Batch {
    boxes: Vec<Vec<Option<[f32; 4]>>>,
    /// `[scenes, words, classes]`, one-hot.
    words: Tensor,
    /// `[scenes * words]`
    targets: Tensor,
}

impl Batch {
    fn new(scenes: usize, random: &mut Random) -> Result<Self> {
        let (mut boxes, mut words, mut targets) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..scenes {
            let places = [(); WORDS].map(|()| (random.next(), random.next()));
            let classes = [(); WORDS].map(|()| (random.next() * CLASSES as f32) as usize);
            for (word, (x, y)) in places.into_iter().enumerate() {
                let distance = |other: usize| (places[other].0 - x).hypot(places[other].1 - y);
                let others = (0..WORDS).filter(|&other| other != word);
                let nearest =
                    others.min_by(|&a, &b| distance(a).total_cmp(&distance(b))).ok_or("a lone word")?;
                targets.push(classes[nearest] as u32);
                words.extend((0..CLASSES).map(|class| f32::from(class == classes[word])));
            }
            boxes.push(places.map(|(x, y)| Some([x - 0.03, y - 0.01, x + 0.03, y + 0.01])).to_vec());
        }
        let words = Tensor::from_vec(words, (scenes, WORDS, CLASSES), &Device::Cpu)?;
        Ok(Self { boxes, words, targets: Tensor::new(targets, &Device::Cpu)? })
    }
}

/// One head of self-attention. Its values are the words themselves, so its output is a distribution over
/// classes.
struct Attention {
    query: Var,
    key: Var,
    scp: ScpBias,
}

impl Attention {
    fn loss(&self, batch: &Batch) -> Result<Tensor> {
        let queries = batch.words.broadcast_matmul(&self.query)?;
        let keys = batch.words.broadcast_matmul(&self.key)?;
        let not_itself = (Tensor::eye(WORDS, DType::F32, &Device::Cpu)? * -1e4)?;
        let scores = queries.matmul(&keys.t()?)?.broadcast_add(&not_itself)?;
        let scores = (scores + self.scp.dense(&batch.boxes)?.squeeze(1)?)?;
        let classes = ops::softmax(&scores, 2)?.matmul(&batch.words)?;
        Ok(loss::nll(&(classes + 1e-6)?.log()?.flatten_to(1)?, &batch.targets)?)
    }
}

fn main() -> Result<()> {
    let mut random = Random(1);
    let table = VarMap::new();
    let scp =
        ScpBias::new(ScpConfig::default(), 1, VarBuilder::from_varmap(&table, DType::F32, &Device::Cpu))?;
    let layer = Attention { query: random.matrix()?, key: random.matrix()?, scp };
    let mut layer_optimizer = AdamW::new_lr(vec![layer.query.clone(), layer.key.clone()], BASE_RATE)?;
    let mut table_optimizer = AdamW::new_lr(table.all_vars(), BASE_RATE * LEARNING_RATE_FACTOR)?;

    let held_out = Batch::new(8 * SCENES, &mut random)?;
    let before = layer.loss(&held_out)?.to_scalar::<f32>()?;
    for _ in 0..STEPS {
        let grads = layer.loss(&Batch::new(SCENES, &mut random)?)?.backward()?;
        layer_optimizer.step(&grads)?;
        table_optimizer.step(&grads)?;
    }
    let after = layer.loss(&held_out)?.to_scalar::<f32>()?;
    let moved = layer.scp.table().abs()?.max_all()?.to_scalar::<f32>()?;
    println!("held-out loss {before:.3} -> {after:.3}; largest table entry {moved:.2}");

    if after < before / 3.0 && moved > 1.0 {
        Ok(())
    } else {
        Err("the loss should fall to under a third, and the table move by more than 1".into())
    }
}
