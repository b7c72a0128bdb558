//! A conversation under way: its caches, and the compiled step that extends them.

use abaca::nn::{Compact, KeyValueCache};
use abaca::prelude::*;

use crate::model::{Adapter, Config, Llama};

/// A prompt is read in chunks of this many tokens, the last of them padded, so that its length needs no new plan.
const CHUNK: usize = 32;
const FIRST_CAPACITY: usize = 256;

/// The model, and its adapters if it has any.
pub type Weights = (Compact<Llama>, Vec<Adapter>);

#[derive(Clone, Parameters)]
struct State {
    caches: Vec<KeyValueCache>,
    rng: Rng,
}

/// The token that was picked, and its log-probability.
type Pick = (Tensor<u32>, Tensor<f32>);
/// It takes tokens, and the place of the last that is not padding.
type Step = Compiled<(State, Weights, Tensor<u32>, Tensor<i64>), (State, Pick)>;

pub struct Session {
    weights: Weights,
    state: State,
    step: Step,
    len: usize,
}

impl Session {
    /// A temperature of 0 picks the likeliest token.
    pub fn new(config: &Config, weights: Weights, temperature: f64, rng: Rng) -> Result<Self> {
        let step =
            move |state: &State, (small, adapters): &Weights, tokens: &Tensor<u32>, last: &Tensor<i64>| {
                let (model, x) = (small.model()?, small.tensor("embed_tokens.weight")?.rows(tokens)?);
                let (states, caches) = model.decode(x, adapters, state.caches.clone())?;
                let (logits, mut rng) = (model.logits(&states.get((0, last))?)?, state.rng.clone());
                let token = if temperature > 0.0 {
                    rng.categorical(&(&logits / temperature))?
                } else {
                    logits.argmax(-1)?
                };
                Ok((State { caches, rng }, (token.astype(), logits.log_softmax(-1)?.get(&token)?)))
            };
        let state = State { caches: config.caches(FIRST_CAPACITY)?, rng };
        Ok(Self { weights, state, step: compile(step).boxed(), len: 0 })
    }

    /// How many tokens it has read.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Reads tokens, and picks the next. Returns that with its log-probability.
    pub fn read(&mut self, tokens: &[u32]) -> Result<(u32, f32)> {
        let mut pick = Err(Error::invalid("chat", "there is no token to read"));
        for chunk in tokens.chunks(CHUNK) {
            let padded = if chunk.len() == 1 { 1 } else { CHUNK };
            let needed = (self.len + padded).next_power_of_two();
            self.change_caches(|cache| cache.grow(needed))?;
            let tokens = Tensor::from_fn([1, padded], |place| chunk.get(place).copied().unwrap_or(0))?;
            let last = Tensor::scalar(chunk.len() as i64 - 1);
            let (token, log_probability) = self.step.update(&mut self.state, &self.weights, tokens, last)?;
            self.len += chunk.len();
            if padded > chunk.len() {
                let len = Tensor::scalar(self.len as i64);
                self.change_caches(|cache| cache.truncate(&len))?;
            }
            pick = Ok((token.item()?, log_probability.item()?));
        }
        pick
    }

    fn change_caches(&mut self, change: impl Fn(KeyValueCache) -> Result<KeyValueCache>) -> Result<()> {
        self.state.caches = self.state.caches.iter().cloned().map(change).collect::<Result<_>>()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use abaca::nn::Precision;

    use super::*;

    #[test]
    fn chunks_padding_and_growth_change_no_bit() -> Result<()> {
        let config = Config {
            vocab_size: 20,
            hidden_size: 8,
            intermediate_size: 8,
            num_hidden_layers: 2,
            num_attention_heads: 4,
            num_key_value_heads: 2,
            max_position_embeddings: 512,
            rms_norm_eps: 1e-5,
            rope_theta: 1e4,
        };
        let rng = &mut Rng::new(0);
        let small = Compact::new(Llama::new(rng, &config)?, Precision::Int8 { block: 4 }, |_| true)?;
        let model = small.model()?;
        let adapters =
            model.adapters(rng, 2)?.map_trainable(|weight| weight.into_zip(abaca::Op::Add, 0.1))?;
        let mut session = Session::new(&config, (small, adapters.clone()), 0.0, Rng::new(0))?;
        let tokens: Vec<u32> = (0..FIRST_CAPACITY as u32 + 4).map(|place| place * place % 19).collect();
        let x = model.embed_tokens.forward(&Tensor::from_slice(&tokens, [1, tokens.len()])?)?;
        let expected = model.logits(&model.forward(x, &adapters)?)?.log_softmax(-1)?;
        for end in [5, 6, FIRST_CAPACITY - 2, FIRST_CAPACITY - 1, tokens.len()] {
            let (token, log_probability) = session.read(&tokens[session.len()..end])?;
            let row = expected.get((0, end - 1))?;
            assert_eq!((i64::from(token), log_probability), (row.argmax(0)?.item()?, row.max_all()?.item()?));
        }
        Ok(())
    }
}
