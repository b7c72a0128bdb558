//! Other people's weights, loaded by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

#[cfg(feature = "safetensors")]
use abaca_autograd::files::safetensors;
use abaca_autograd::{AnyTensor, Error, Parameters, Recorded, Recorder, Result, Rng, Tensors};

/// How many misfits an error lists.
const LISTED: usize = 8;

type Picker = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Named tensors on their way into a model.
///
/// Each of the model's tensors must be here with its name, type and shape, and nothing else may be, unless
/// the methods say otherwise. They apply in the order of the calls, each to the names as they then are.
///
/// ```
/// use abaca_autograd::{Rng, Tensor};
/// use abaca_nn::{Linear, Weights};
///
/// let theirs = [("dense/kernel".to_owned(), Tensor::<f64>::ones([3, 2]).into_any())];
/// let layer: Linear = Weights::new("their model", theirs)
///     .rename(|name| name.replace("dense/kernel", "weight"))?
///     .transpose(|name| name == "weight")?
///     .cast()
///     .leave_fresh(|name| name == "bias")
///     .load(&mut Rng::new(0), |rng| Linear::new(rng, 3, 2))?;
/// assert_eq!(layer.weight, Tensor::ones([2, 3]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone)]
pub struct Weights {
    source: String,
    tensors: BTreeMap<String, AnyTensor>,
    casts: bool,
    fresh: Vec<Picker>,
}

impl Weights {
    /// Tensors from anywhere. Errors name the `source`.
    pub fn new(source: impl fmt::Display, tensors: impl IntoIterator<Item = (String, AnyTensor)>) -> Self {
        Self {
            source: source.to_string(),
            tensors: tensors.into_iter().collect(),
            casts: false,
            fresh: vec![],
        }
    }

    /// Reads a safetensors file. Its data need not be aligned.
    ///
    /// # Errors
    /// If it is missing, malformed or cut short.
    #[cfg(feature = "safetensors")]
    pub fn read(path: impl AsRef<std::path::Path>) -> Result<Self> {
        Ok(Self::new(path.as_ref().display(), safetensors::read(&path)?.tensors))
    }

    /// Reads the bytes of a safetensors file.
    ///
    /// # Errors
    /// If they are malformed or cut short.
    #[cfg(feature = "safetensors")]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Ok(Self::new("safetensors", safetensors::from_bytes(bytes)?.tensors))
    }

    /// The tensors as they now are.
    pub fn tensors(&self) -> &BTreeMap<String, AnyTensor> {
        &self.tensors
    }

    /// Adds tensors, such as those of another shard.
    ///
    /// # Errors
    /// If a name is taken.
    pub fn with(mut self, tensors: impl IntoIterator<Item = (String, AnyTensor)>) -> Result<Self> {
        for (name, tensor) in tensors {
            if self.tensors.insert(name.clone(), tensor).is_some() {
                return Err(self.failure(format_args!("two tensors are named `{name}`")));
            }
        }
        Ok(self)
    }

    /// Gives each tensor a new name.
    ///
    /// # Errors
    /// If two get the same.
    pub fn rename(mut self, mut new_name: impl FnMut(&str) -> String) -> Result<Self> {
        let tensors = std::mem::take(&mut self.tensors);
        self.with(tensors.into_iter().map(|(name, tensor)| (new_name(&name), tensor)))
    }

    /// Keeps the tensors of one field, named as from there: `model.head.bias` within `model` is `head.bias`.
    pub fn within(mut self, field: &str) -> Self {
        let prefix = format!("{field}.");
        let inner = |(name, tensor): (String, _)| Some((name.strip_prefix(&prefix)?.to_owned(), tensor));
        self.tensors = self.tensors.into_iter().filter_map(inner).collect();
        self
    }

    /// Drops the tensors that are picked.
    pub fn skip(mut self, mut is_picked: impl FnMut(&str) -> bool) -> Self {
        self.tensors.retain(|name, _| !is_picked(name));
        self
    }

    /// Transposes the matrices that are picked, one at a time, into row-major memory.
    ///
    /// # Errors
    /// If one is no matrix.
    pub fn transpose(mut self, mut is_picked: impl FnMut(&str) -> bool) -> Result<Self> {
        let names: Vec<_> = self.tensors.keys().filter(|name| is_picked(name)).cloned().collect();
        for name in names {
            let tensor = &self.tensors[&name];
            if tensor.shape().rank() != 2 {
                return Err(
                    self.failure(format_args!("`{name}` is {}, not a matrix to transpose", tensor.ty()))
                );
            }
            let array = tensor.array()?;
            let transposed = array.clone().with_layout(array.layout().transpose(&[1, 0])?)?.copied()?;
            self.tensors.insert(name, transposed.into());
        }
        Ok(self)
    }

    /// Converts each tensor to the element type that the model has for it.
    pub fn cast(self) -> Self {
        Self { casts: true, ..self }
    }

    /// Lets the model's tensors that are picked keep their own values, whether or not one here has the name.
    pub fn leave_fresh(mut self, is_picked: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.fresh.push(Arc::new(is_picked));
        self
    }

    /// The model that `build` makes, with these weights.
    ///
    /// `build` is only recorded, and of its random weights just the fresh ones are drawn. So peak memory is
    /// near the weights' size, and `build` must not read a tensor's elements.
    ///
    /// # Errors
    /// Those of `build` and of [`load_into`](Self::load_into).
    pub fn load<M: Parameters>(self, rng: &mut Rng, build: impl FnOnce(&mut Rng) -> Result<M>) -> Result<M> {
        let (mut recorder, mut model) = (Recorder::default(), None);
        recorder.record_like(rng, |mut rng| {
            let mut tensors = model.insert(build(&mut rng)?).named_tensors();
            tensors.retain(|(name, _)| self.is_fresh(name));
            Ok((tensors, rng))
        })?;
        let Recorded { programs, captured } = recorder.finish()?;
        let mut drawn =
            programs[0].pruned()?.eval(&mut Tensors, [captured, rng.tensors()].concat())?.into_iter();

        // The other tensors stand only for their types until they are replaced.
        let mut model = model.expect("the recording ran `build`");
        let pick =
            |(name, recorded): (String, _)| if self.is_fresh(&name) { drawn.next() } else { Some(recorded) };
        model.set_tensors(model.named_tensors().into_iter().filter_map(pick).collect())?;
        self.load_into(&mut model)?;
        rng.set_tensors(drawn.collect())?;
        Ok(model)
    }

    /// Replaces the tensors of a model that exists.
    ///
    /// # Errors
    /// If a tensor is missing, extra or of another type or shape. It is named, and nothing is changed.
    pub fn load_into(mut self, model: &mut impl Parameters) -> Result<()> {
        let expected = model.named_tensors();
        let misfits = self.misfits(&expected);
        if !misfits.is_empty() {
            let unlisted = misfits.len().saturating_sub(LISTED);
            let more = if unlisted > 0 { format!("; and {unlisted} more") } else { String::new() };
            return Err(self.failure(misfits[..misfits.len() - unlisted].join("; ") + &more));
        }
        let pick = |(name, own): (String, AnyTensor)| match self.tensors.remove(&name) {
            Some(given) if !self.is_fresh(&name) => given.convert(own.dtype()),
            _ => Ok(own),
        };
        model.set_tensors(expected.into_iter().map(pick).collect::<Result<_>>()?)
    }

    fn misfits(&self, expected: &[(String, AnyTensor)]) -> Vec<String> {
        let mut names = BTreeSet::new();
        let misfit = |(name, own): &(String, AnyTensor)| match self.tensors.get(name) {
            _ if !names.insert(name.clone()) => Some(format!("the model has two tensors named `{name}`")),
            _ if self.is_fresh(name) => None,
            None => Some(format!("`{name}` is missing")),
            Some(given) if given.ty() == own.ty() || (self.casts && given.shape() == own.shape()) => None,
            Some(given) => Some(format!("`{name}` is {}, but the model's is {}", given.ty(), own.ty())),
        };
        let mut misfits: Vec<_> = expected.iter().filter_map(misfit).collect();
        let extra = self.tensors.keys().filter(|name| !names.contains(*name));
        misfits.extend(extra.map(|name| format!("`{name}` is not in the model")));
        misfits
    }

    fn is_fresh(&self, name: &str) -> bool {
        self.fresh.iter().any(|is_picked| is_picked(name))
    }

    fn failure(&self, why: impl fmt::Display) -> Error {
        Error::File { name: self.source.clone(), why: why.to_string() }
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.tensors.iter().map(|(name, tensor)| (name, tensor.ty().to_string())))
            .finish()
    }
}
