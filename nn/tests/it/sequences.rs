//! A position's result depends on nothing that it cannot see: not padding, other rows, or a cache.

use abaca_autograd::{Parameters, Result, Rng, Sliding, Tensor, compile, value_and_grad};
use abaca_nn::Mode::Eval;
use abaca_nn::{
    Conv, Dropout, Embedding, Gru, KeyValueCache, LayerNorm, Linear, Lstm, MultiheadAttention, attention,
    causal_mask, fingerprint, padding_mask,
};

use crate::assert_fails;

const VOCABULARY: usize = 37;
const WIDTH: usize = 24;

#[derive(Clone, Parameters)]
struct Transformer {
    tokens: Embedding,
    positions: Embedding,
    layers: [MultiheadAttention; 2],
    norm: LayerNorm,
}

impl Transformer {
    fn new(rng: &mut Rng, len: usize) -> Result<Self> {
        Ok(Self {
            tokens: Embedding::new(rng, VOCABULARY, WIDTH)?,
            positions: Embedding::new(rng, len, WIDTH)?,
            layers: [MultiheadAttention::new(rng, WIDTH, 3)?, MultiheadAttention::new(rng, WIDTH, 2)?],
            norm: LayerNorm::new([WIDTH]),
        })
    }

    fn forward(&self, tokens: &Tensor<i64>) -> Result<Tensor<f32>> {
        let mask = causal_mask(tokens.extent(1)?)?;
        let mut x = self.tokens.forward(tokens)? + &self.positions.weight;
        for layer in &self.layers {
            x += layer.forward(&self.norm.forward(&x)?, Some(&mask), &mut Eval)?.gelu();
        }
        self.tokens.logits(&x)
    }

    fn decode(
        &self,
        tokens: &Tensor<i64>,
        caches: &[KeyValueCache; 2],
    ) -> Result<(Tensor<f32>, [KeyValueCache; 2])> {
        let positions = caches[0].next_positions(tokens.extent(1)?)?;
        let (mut x, mut caches) =
            (self.tokens.forward(tokens)? + self.positions.forward(&positions)?, caches.clone());
        for (layer, cache) in self.layers.iter().zip(&mut caches) {
            let attended;
            (attended, *cache) = layer.decode(&self.norm.forward(&x)?, cache.clone())?;
            x += attended.gelu();
        }
        Ok((self.tokens.logits(&x)?, caches))
    }
}

#[test]
fn cached_decoding_equals_uncached() -> Result<()> {
    // The longer one passes the block in which a product adds.
    for (len, prompt) in [(20, 1), (270, 250)] {
        let rng = &mut Rng::new(0);
        let (model, tokens) = (Transformer::new(rng, len)?, rng.integers(0..VOCABULARY as i64, [2, len])?);
        let step = compile(Transformer::decode);
        let mut caches = [model.layers[0].cache(2, len + 30)?, model.layers[1].cache(2, len)?];
        let mut parts = Vec::new();
        for unread in tokens.split([vec![prompt], vec![1; len - prompt]].concat(), 1)? {
            let logits;
            (logits, caches) = step.call(&model, unread, caches)?;
            parts.push(logits);
        }
        assert_eq!(Tensor::concatenate(&parts, 1)?, model.forward(&tokens)?);
        assert_eq!(step.misses(), if prompt == 1 { 1 } else { 2 });
    }
    Ok(())
}

#[test]
fn a_full_cache_is_an_error() -> Result<()> {
    let (layer, x) = (MultiheadAttention::<f32>::new(&mut Rng::new(0), 4, 2)?, Tensor::ones([1, 2, 4]));
    let step = compile(|cache: &KeyValueCache| layer.decode(&x, cache.clone()));
    let (_, cache) = step.call(layer.cache(1, 3)?)?;
    assert_fails(step.call(cache), &["3", "range"]);
    Ok(())
}

#[test]
fn a_padded_sequence_equals_itself_alone() -> Result<()> {
    let rng = &mut Rng::new(0);
    let (layer, lstm) = (MultiheadAttention::new(rng, 8, 2)?, Lstm::bidirectional(rng, 8, 5, 2)?);
    for (len, padded_len) in [(1, 2), (5, 16), (17, 70), (40, 300)] {
        let (alone, lengths) = (rng.normal::<f32>([1, len, 8])?, Tensor::from([len as i64]));
        let padded = alone.pad([(0, 0), (0, padded_len - len), (0, 0)], 0.0)?;
        let attended = layer.forward(&padded, Some(&padding_mask(&lengths, padded_len)?), &mut Eval)?;
        assert_eq!(attended.narrow(1, 0, len)?, layer.forward(&alone, None, &mut Eval)?);
        let (outputs, state) = lstm.forward(&padded, None, Some(&lengths), &mut Eval)?;
        assert_eq!((outputs.narrow(1, 0, len)?, state), lstm.forward(&alone, None, None, &mut Eval)?);
    }
    Ok(())
}

#[test]
fn padding_that_is_not_finite_changes_no_value_and_no_gradient() -> Result<()> {
    let rng = &mut Rng::new(0);
    let layers =
        (Lstm::bidirectional(rng, 4, 3, 2)?, Gru::new(rng, 4, 3, 1)?, MultiheadAttention::new(rng, 4, 2)?);
    let (x, lengths) = (rng.normal::<f32>([3, 5, 4])?, Tensor::from([5i64, 2, 0]));
    let mask = padding_mask(&lengths, 5)?;
    let is_within = mask.reshape([3, 5, 1])?;
    let objective =
        value_and_grad(|((lstm, gru, heads), x): &((Lstm, Gru, MultiheadAttention), Tensor<f32>)| {
            let queries = is_within.select(x, 0.0)?;
            let outputs = [
                lstm.forward(x, None, Some(&lengths), &mut Eval)?.0,
                gru.forward(x, None, Some(&lengths), &mut Eval)?.0,
                heads.forward(x, Some(&mask), &mut Eval)?,
                heads.cross([&queries, x, x], Some(&mask), &mut Eval)?,
                attention([&queries, x, x], Some(&mask.reshape([3, 1, 5])?), Dropout(0.0), &mut Eval)?,
            ];
            Ok(is_within.select(Tensor::concatenate(&outputs, -1)?, 0.0)?.square().sum_all())
        });
    let with_padding = |padding: f32| objective.call((layers.clone(), is_within.select(&x, padding)?));
    let (loss, gradients) = with_padding(0.0)?;
    for padding in [f32::NAN, f32::INFINITY, -7.0] {
        let (found, theirs) = with_padding(padding)?;
        assert_eq!(found, loss);
        for ((name, ours), theirs) in gradients.named_tensors().into_iter().zip(theirs.tensors()) {
            assert_eq!(ours.typed::<f32>()?, theirs.typed()?, "{name} with {padding}");
        }
    }
    Ok(())
}

#[test]
fn a_length_beyond_its_sequence_is_an_error_even_when_compiled() -> Result<()> {
    let (lstm, x) = (Lstm::new(&mut Rng::new(0), 2, 2, 1)?, Tensor::<f32>::ones([2, 5, 2]));
    let run = |lengths: &Tensor<i64>| lstm.forward(&x, None, Some(lengths), &mut Eval);
    for length in [-3, 6, 99] {
        let (lengths, shown) = (Tensor::from([5, length]), length.to_string());
        assert_fails(run(&lengths), &["lengths", "0..=5", &shown]);
        assert_fails(padding_mask(&lengths, 5), &["lengths", "0..=5", &shown]);
        assert_fails(compile(run).call(&lengths), &["out of range", &shown]);
    }
    assert_fails(run(&Tensor::from([5])), &["2 sequences", "1 lengths"]);
    Ok(())
}

#[test]
fn a_row_has_the_same_bits_alone_and_in_a_batch() -> Result<()> {
    let rng = &mut Rng::new(0);
    let conv = Conv::new(rng, 3, 9, [3], Sliding::new().padding([1]))?;
    let (layer, lstm) = (MultiheadAttention::new(rng, 20, 4)?, Lstm::new(rng, 20, 33, 1)?);
    let (norm, head) = (LayerNorm::new([297]), Linear::new(rng, 297, 10)?);
    let network = |x: &Tensor<f32>| {
        let attended = layer.forward(&conv.forward(x)?.relu(), None, &mut Eval)?;
        let (outputs, _) = lstm.forward(&attended, None, None, &mut Eval)?;
        head.forward(&norm.forward(&outputs.reshape([-1, 297])?)?)?.softmax(-1)
    };
    let batch = rng.normal([67, 3, 20])?;
    let together = compile(network).call(&batch)?;
    for row in [0, 31, 66] {
        assert_eq!(
            fingerprint(&network(&batch.narrow(0, row, 1)?)?)?,
            fingerprint(&together.narrow(0, row, 1)?)?
        );
    }
    Ok(())
}

#[test]
fn each_row_of_a_cache_decodes_as_it_would_alone() -> Result<()> {
    let rng = &mut Rng::new(0);
    let (layer, lengths) = (MultiheadAttention::<f32>::new(rng, 8, 2)?, [5, 1, 3]);
    let (prompts, next) = (rng.normal::<f32>([3, 5, 8])?, rng.normal::<f32>([4, 2, 8])?);
    let (_, cache) = layer.decode(&prompts, layer.cache(3, 5)?)?;
    let order = [2, 0, 2, 1];
    let rearranged = |cache: &KeyValueCache, lengths: &Tensor<i32>| {
        cache.clone().truncate(lengths)?.grow(9)?.reorder(&Tensor::from(order))
    };
    let step = compile(|cache: &KeyValueCache, x: &Tensor<f32>| layer.decode(x, cache.clone()));
    let given = Tensor::from(lengths);
    for cache in [rearranged(&cache, &given)?, compile(rearranged).call(&cache, &given)?] {
        let (first, cache) = layer.decode(&next.narrow(1, 0, 1)?, cache)?;
        let (second, cache) = step.call(cache, next.narrow(1, 1, 1)?)?;
        assert_eq!((cache.lengths().to_vec()?, cache.capacity()), (vec![5, 7, 5, 3], 9));
        let both = Tensor::concatenate(&[first, second], 1)?;
        for (row, source) in order.into_iter().enumerate() {
            let len = lengths[source as usize] as usize;
            let whole = Tensor::concatenate(&[prompts.get(source)?.narrow(0, 0, len)?, next.get(row)?], 0)?;
            let alone = layer.forward(&whole.expand_dims(0)?, Some(&causal_mask(len + 2)?), &mut Eval)?;
            assert_eq!(both.get(row)?, alone.get(0)?.narrow(0, len, 2)?);
        }
    }
    Ok(())
}

#[test]
fn a_cache_refuses_lengths_and_rows_that_it_cannot_have() -> Result<()> {
    let (cache, x) = (KeyValueCache::<f32>::new([2, 1, 2, 4])?, Tensor::ones([2, 1, 2, 4]));
    let (cache, _) = cache.append(&x, &x)?;
    assert_eq!(cache.clone().truncate(&Tensor::scalar(7))?.lengths().item()?, 2);
    assert_fails(cache.clone().truncate(&Tensor::from([1, -1])), &["negative"]);
    assert_fails(cache.clone().truncate(&Tensor::from([1, 1, 1])), &["[3]", "2 rows"]);
    assert_fails(cache.reorder(&Tensor::from([2])), &["range"]);
    assert_fails(cache.truncate(&Tensor::from([0, 1]))?.append(&x, &x), &["range"]);
    Ok(())
}

#[test]
fn a_large_caches_mask_shows_each_position_itself_and_those_before() -> Result<()> {
    let (new, keys) = (KeyValueCache::<f32>::new([2, 1, 1000, 1])?, Tensor::ones([2, 1, 70, 1]));
    let (filled, _) = new.append(&keys, &keys)?;
    for cache in [filled.clone(), filled.truncate(&Tensor::from([3, 60]))?] {
        let positions = cache.next_positions(70)?.reshape((-1, 1, 70, 1))?;
        let expected = Tensor::<i64>::arange(1000)?.less_equal(positions)?;
        assert_eq!(cache.append(&keys, &keys)?.1.to_vec()?, expected.to_vec()?);
    }
    Ok(())
}
