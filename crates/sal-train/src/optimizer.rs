//! Clipping and Adam over all of a task's parameters.

use candle_core::{Result, Tensor};
use sal_kernels::adam::{Adam, State, gradient_norm};
use sal_kernels::{Backend, Finished, Grads, Params};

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
    /// Set if this is many weights in flat storage.
    pub(crate) flat: Option<(Params, Finished)>,
}

impl Parameter {
    /// One weight, at the plain learning rate.
    pub fn new(name: &str, value: Tensor, gradient: Tensor) -> Self {
        Self { name: name.into(), value, gradient, rate_factor: 1.0, flat: None }
    }

    /// All the weights of a model with flat storage. Each is stored under its own name.
    pub fn flat(name: &str, params: &Params, grads: &Grads) -> Self {
        Self {
            flat: Some((params.clone(), grads.finished())),
            ..Self::new(name, grads.weights().clone(), grads.flat().clone())
        }
    }

    /// Each weight's name and its part of `tensor`, which has this parameter's shape.
    fn parts(&self, tensor: &Tensor) -> Result<Vec<(String, Tensor)>> {
        let Some((params, _)) = &self.flat else { return Ok(vec![(self.name.clone(), tensor.clone())]) };
        params.plan().slots().map(|(name, slot)| Ok((name.to_owned(), slot.view(tensor)?))).collect()
    }
}

/// Adam with gradient clipping, on a [`Recipe`]'s schedule.
pub struct Optimizer {
    backend: Backend,
    recipe: Recipe,
    states: Vec<(Parameter, State)>,
    pub(crate) done: u64,
}

impl Optimizer {
    /// Starts at step 0.
    pub fn new(parameters: &[Parameter], recipe: &Recipe, backend: &Backend) -> Result<Self> {
        let states =
            parameters.iter().map(|each| Ok((each.clone(), State::new(&each.value, &each.gradient)?)));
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
            let norm = self.norm(|state| &state.gradient)?;
            for (parameter, state) in &self.states {
                Adam { rate: adam.rate * parameter.rate_factor, ..adam }.update(
                    &self.backend,
                    state,
                    &norm,
                )?;
            }
            Ok(norm)
        })
    }

    pub(crate) fn norm(&self, of: impl Fn(&State) -> &Tensor) -> Result<Tensor> {
        gradient_norm(&self.backend, &self.states.iter().map(|(_, state)| of(state)).collect::<Vec<_>>())
    }

    /// Every weight by name, as a view.
    pub(crate) fn weights(&self) -> Result<Vec<(String, Tensor)>> {
        self.named("", |state| &state.value)
    }

    /// Every weight's two moments, as views.
    pub(crate) fn moments(&self) -> Result<Vec<(String, Tensor)>> {
        let first = self.named("first_moment.", |state| &state.first_moment)?;
        Ok([first, self.named("second_moment.", |state| &state.second_moment)?].concat())
    }

    /// The weights and moments as they are stored.
    pub(crate) fn tensors(&self) -> impl Iterator<Item = &Tensor> {
        self.states.iter().flat_map(|(_, state)| [&state.value, &state.first_moment, &state.second_moment])
    }

    fn named(&self, prefix: &str, of: impl Fn(&State) -> &Tensor) -> Result<Vec<(String, Tensor)>> {
        let parts = self.states.iter().map(|(parameter, state)| parameter.parts(of(state)));
        let parts = parts.collect::<Result<Vec<_>>>()?.into_iter().flatten();
        Ok(parts.map(|(name, tensor)| (format!("{prefix}{name}"), tensor)).collect())
    }
}
