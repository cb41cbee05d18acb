//! Clipping and Adam over all of a task's parameters.

use candle_core::{Result, Tensor};
use sal_kernels::adam::{Adam, State, gradient_norm};
use sal_kernels::{Backend, Grads, Params};

use crate::Recipe;

/// Weights to optimise, and where their gradient accumulates.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Unique within a task.
    pub name: String,
    /// Contiguous f32.
    pub value: Tensor,
    /// Of the same shape.
    pub gradient: Tensor,
    /// Multiplies the learning rate.
    pub rate_factor: f64,
}

impl Parameter {
    /// All the weights of a model with flat storage.
    pub fn flat(name: &str, params: &Params, grads: &Grads) -> Self {
        Self {
            name: name.into(),
            value: params.flat().as_detached_tensor(),
            gradient: grads.flat().clone(),
            rate_factor: 1.0,
        }
    }
}

/// Adam with gradient clipping, on a [`Recipe`]'s schedule.
pub struct Optimizer {
    backend: Backend,
    recipe: Recipe,
    states: Vec<(State, f64)>,
    done: u64,
}

impl Optimizer {
    /// Starts at step 0.
    pub fn new(parameters: &[Parameter], recipe: &Recipe, backend: &Backend) -> Result<Self> {
        let states =
            parameters.iter().map(|each| Ok((State::new(&each.value, &each.gradient)?, each.rate_factor)));
        Ok(Self {
            backend: backend.clone(),
            recipe: recipe.clone(),
            states: states.collect::<Result<_>>()?,
            done: 0,
        })
    }

    /// Updates the weights and zeroes the gradients. Returns their norm before clipping, on the
    /// device. If that is not finite, the weights are unchanged.
    pub fn step(&mut self) -> Result<Tensor> {
        let recipe = &self.recipe;
        let adam = Adam {
            rate: recipe.rate(self.done),
            betas: recipe.betas,
            epsilon: recipe.epsilon,
            weight_decay: recipe.weight_decay,
            max_norm: if recipe.clip_norm > 0.0 { recipe.clip_norm } else { f64::INFINITY },
            step: self.done + 1,
        };
        self.done += 1;
        self.backend.run(|| {
            let gradients: Vec<&Tensor> = self.states.iter().map(|(state, _)| &state.gradient).collect();
            let norm = gradient_norm(&self.backend, &gradients)?;
            for (state, factor) in &self.states {
                Adam { rate: adam.rate * factor, ..adam }.update(&self.backend, state, &norm)?;
            }
            Ok(norm)
        })
    }
}
