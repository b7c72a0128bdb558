//! Decoding, a token at a time.

use abaca_autograd::{Parameters, Result, Rng, Tensor, compile};
use abaca_nn::KeyValueCache;

use crate::model::Gpt2;

/// What one step hands to the next.
#[derive(Clone, Parameters)]
struct State {
    /// Those that the caches have not seen: at first the prompt, then the last one picked.
    tokens: Tensor<u32>,
    caches: Vec<KeyValueCache>,
    rng: Rng,
}

/// The `count` tokens after a prompt, as they are computed. A temperature of 0 picks the likeliest.
pub fn continuation(
    model: &Gpt2,
    prompt: &[u32],
    count: usize,
    temperature: f64,
    rng: Rng,
) -> Result<impl Iterator<Item = Result<u32>>> {
    // It is recorded twice: for the prompt, and for one token at any position.
    let step = compile(move |model: &Gpt2, state: &State| {
        let (logits, caches) = model.decode(&state.tokens, state.caches.clone())?;
        let mut rng = state.rng.clone();
        let picked =
            if temperature > 0.0 { rng.categorical(&(logits / temperature))? } else { logits.argmax(-1)? };
        Ok(State { tokens: picked.astype().expand_dims(-1)?, caches, rng })
    });
    let tokens = Tensor::from_slice(prompt, [1, prompt.len()])?;
    let mut state = Some(State { tokens, caches: model.caches(1, prompt.len() + count)?, rng });
    // Passed by value, the caches are updated in place.
    let next =
        move || Some(step.call(model, state.take()?).and_then(|next| state.insert(next).tokens.item()));
    Ok(std::iter::from_fn(next).take(count))
}

#[cfg(test)]
mod tests {
    use abaca_nn::Mode;

    use super::*;
    use crate::model::Config;

    #[test]
    fn a_continuation_is_what_the_whole_model_draws() -> Result<()> {
        let config =
            Config { vocab_size: 50, n_positions: 12, n_embd: 8, n_head: 2, n_layer: 2, ..Config::default() };
        let model = Gpt2::new(&mut Rng::new(0), &config)?;
        let (mut tokens, mut rng) = (vec![7, 3, 41], Rng::new(1));
        for token in continuation(&model, &[7, 3, 41], 9, 4.0, rng.clone())? {
            let logits = model.forward(&Tensor::from_slice(&tokens, [1, tokens.len()])?, &mut Mode::Eval)?;
            tokens.push(rng.categorical(&(logits.take(-1, 1)? / 4.0))?.astype().item()?);
            assert_eq!(tokens.last(), Some(&token?));
        }
        assert_eq!(tokens.len(), 12);
        Ok(())
    }
}
