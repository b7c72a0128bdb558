//! Other people's weights, loaded by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, OnceLock};

#[cfg(feature = "safetensors")]
use abaca_autograd::files::safetensors;
use abaca_autograd::{AnyTensor, Error, Parameters, Recorded, Recorder, Result, Rng, Tensor, Tensors};

use crate::compact::precision_of;
use crate::halves::COPY;
use crate::optim::optimizers;
use crate::{Compact, Narrow, Precision};

/// How many misfits an error lists.
const LISTED: usize = 8;

type Picker = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// A tensor that is read, checked and transposed only if it is asked for.
#[derive(Clone)]
pub(crate) struct Entry {
    shape: Result<Vec<usize>>,
    read: Arc<dyn Fn() -> Result<AnyTensor> + Send + Sync>,
    /// If this is an optimiser's count of steps in a checkpoint, the name of its rule.
    pub rule: Option<String>,
}

impl Entry {
    fn new(tensor: Result<AnyTensor>) -> Self {
        let shape = tensor.clone().map(|tensor| tensor.shape().to_vec());
        Self { shape, read: Arc::new(move || tensor.clone()), rule: None }
    }

    #[cfg(feature = "safetensors")]
    pub fn stored(stored: safetensors::Stored<'static>) -> Self {
        Self { shape: stored.shape().map(Vec::from), read: Arc::new(move || stored.read()), rule: None }
    }

    /// Passes the tensor through `then` whenever it is read.
    pub fn and_then(self, then: impl Fn(AnyTensor) -> Result<AnyTensor> + Send + Sync + 'static) -> Self {
        Self { read: Arc::new(move || then((self.read)()?)), ..self }
    }
}

/// Named tensors on their way into a model.
///
/// Each of the model's tensors must be here with its name, type and shape, and nothing else may be, unless
/// the methods say otherwise. They apply in the order of the calls, each to the names as they then are.
/// Only the tensors that end up in the model are read from a file.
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
    entries: BTreeMap<String, Entry>,
    /// What [`Weights::tensors`] has read.
    tensors: OnceLock<BTreeMap<String, AnyTensor>>,
    casts: bool,
    fresh: Vec<Picker>,
}

impl Weights {
    /// Tensors from anywhere. Errors name the `source`. A name that is given twice cannot be loaded.
    pub fn new(source: impl fmt::Display, tensors: impl IntoIterator<Item = (String, AnyTensor)>) -> Self {
        let mut weights = Self::of_entries(source, BTreeMap::new());
        for (name, tensor) in tensors {
            let tensor =
                if weights.entries.contains_key(&name) { Err(weights.taken(&name)) } else { Ok(tensor) };
            weights.entries.insert(name, Entry::new(tensor));
        }
        weights
    }

    pub(crate) fn of_entries(source: impl fmt::Display, entries: BTreeMap<String, Entry>) -> Self {
        Self { source: source.to_string(), entries, tensors: OnceLock::new(), casts: false, fresh: vec![] }
    }

    /// Opens a safetensors file, or the `model.safetensors.index.json` of several. Their data need not be aligned.
    ///
    /// # Errors
    /// If it is missing, malformed or cut short.
    #[cfg(feature = "safetensors")]
    pub fn read(path: impl AsRef<std::path::Path>) -> Result<Self> {
        let entries =
            safetensors::open(&path)?.tensors.into_iter().map(|(name, stored)| (name, Entry::stored(stored)));
        Ok(Self::of_entries(path.as_ref().display(), entries.collect()))
    }

    /// Reads the bytes of a safetensors file.
    ///
    /// # Errors
    /// If they are malformed or cut short.
    #[cfg(feature = "safetensors")]
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let entries = safetensors::open_bytes(bytes)?
            .tensors
            .into_iter()
            .map(|(name, stored)| (name, Entry::new(stored.read())));
        Ok(Self::of_entries("safetensors", entries.collect()))
    }

    /// [`from_bytes`](Self::from_bytes) for bytes that it can keep, such as those of `include_bytes!` or of a mapped
    /// file. Only the tensors that end up in the model are copied out of them.
    ///
    /// # Errors
    /// If they are malformed or cut short.
    #[cfg(feature = "safetensors")]
    pub fn from_owned_bytes(bytes: impl AsRef<[u8]> + Send + 'static) -> Result<Self> {
        let entries = safetensors::open_bytes(bytes)?
            .tensors
            .into_iter()
            .map(|(name, stored)| (name, Entry::stored(stored)));
        Ok(Self::of_entries("safetensors", entries.collect()))
    }

    /// The names as they now are.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().map(String::as_str)
    }

    /// The tensors as they now are. This reads them all.
    ///
    /// # Panics
    /// If [`try_tensors`](Self::try_tensors) fails.
    #[track_caller]
    pub fn tensors(&self) -> &BTreeMap<String, AnyTensor> {
        self.try_tensors().unwrap_or_else(|error| panic!("{error}"))
    }

    /// [`tensors`](Self::tensors), with an error in place of a panic.
    ///
    /// # Errors
    /// If one cannot be read, is damaged, or has elements of a type that tensors do not.
    pub fn try_tensors(&self) -> Result<&BTreeMap<String, AnyTensor>> {
        if let Some(tensors) = self.tensors.get() {
            return Ok(tensors);
        }
        let tensors = self
            .entries
            .iter()
            .map(|(name, entry)| Ok((name.clone(), (entry.read)()?)))
            .collect::<Result<_>>()?;
        Ok(self.tensors.get_or_init(|| tensors))
    }

    /// Adds tensors.
    ///
    /// # Errors
    /// If a name is taken.
    pub fn with(self, tensors: impl IntoIterator<Item = (String, AnyTensor)>) -> Result<Self> {
        self.with_entries(tensors.into_iter().map(|(name, tensor)| (name, Entry::new(Ok(tensor)))))
    }

    /// Gives each tensor a new name.
    ///
    /// # Errors
    /// If two get the same.
    pub fn rename(mut self, mut new_name: impl FnMut(&str) -> String) -> Result<Self> {
        let entries = std::mem::take(self.entries_mut());
        self.with_entries(entries.into_iter().map(|(name, entry)| (new_name(&name), entry)))
    }

    /// Keeps the tensors of one field, named as from there: `model.head.bias` within `model` is `head.bias`.
    pub fn within(mut self, field: &str) -> Self {
        let prefix = format!("{field}.");
        let inner = |(name, entry): (String, _)| Some((name.strip_prefix(&prefix)?.to_owned(), entry));
        self.entries = std::mem::take(self.entries_mut()).into_iter().filter_map(inner).collect();
        self
    }

    /// Drops the tensors that are picked.
    pub fn skip(mut self, mut is_picked: impl FnMut(&str) -> bool) -> Self {
        self.entries_mut().retain(|name, _| !is_picked(name));
        self
    }

    /// Transposes the matrices that are picked, each as it is loaded, into row-major memory.
    ///
    /// # Errors
    /// If one is no matrix.
    pub fn transpose(mut self, mut is_picked: impl FnMut(&str) -> bool) -> Result<Self> {
        let picked: Vec<_> = self.entries_mut().extract_if(.., |name, _| is_picked(name)).collect();
        for (name, mut entry) in picked {
            match entry.shape.as_deref_mut() {
                Ok([rows, columns]) => std::mem::swap(rows, columns),
                Ok(shape) => {
                    return Err(
                        self.failure(format_args!("`{name}` has shape {shape:?}, not a matrix to transpose"))
                    );
                }
                Err(_) => {}
            }
            let transposed = |tensor: AnyTensor| {
                let array = tensor.array()?;
                Ok(array.clone().with_layout(array.layout().transpose(&[1, 0])?)?.copied()?.into())
            };
            self.entries.insert(name, entry.and_then(transposed));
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
        let (mut model, after) = self.outline(rng, build)?;
        self.load_into(&mut model)?;
        *rng = after;
        Ok(model)
    }

    /// [`load`](Self::load) and [`Compact::new`] in one. Each tensor is narrowed as it is read, so peak memory is near
    /// the compact model's size. A tensor that is narrowed may have any type in the file.
    ///
    /// # Errors
    /// Those of both.
    pub fn load_compact<M: Parameters>(
        self,
        rng: &mut Rng,
        build: impl FnOnce(&mut Rng) -> Result<M>,
        precision: Precision,
        is_picked: impl Fn(&str) -> bool,
    ) -> Result<Compact<M>> {
        let (model, after) = self.outline(rng, build)?;
        let narrowed = |name: &str, own: &AnyTensor| precision_of(own, precision, is_picked(name));
        let tensors = self.fitted(
            &model,
            &|name, own| narrowed(name, own).is_some(),
            |name, given, own| match narrowed(name, own) {
                None => Narrow::new(name, &given.convert(own.dtype())?, None),
                precision => Narrow::new(name, &given, precision),
            },
        )?;
        Compact::from_parts(model, tensors, precision, &is_picked).inspect(|_| *rng = after)
    }

    /// The model that `build` makes, in which only the fresh tensors have elements, and the generator after it.
    fn outline<M: Parameters>(
        &self,
        rng: &Rng,
        build: impl FnOnce(&mut Rng) -> Result<M>,
    ) -> Result<(M, Rng)> {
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
        let mut rng = rng.clone();
        rng.set_tensors(drawn.collect())?;
        Ok((model, rng))
    }

    /// Replaces the tensors of a model that exists.
    ///
    /// # Errors
    /// If a tensor is missing, extra, damaged or of another type or shape, or an optimiser was saved with another
    /// rule. It is named, and nothing is changed.
    pub fn load_into(self, model: &mut impl Parameters) -> Result<()> {
        let tensors = self.fitted(model, &|_, _| false, |_, given, own| given.convert(own.dtype()))?;
        model.set_tensors(tensors)
    }

    /// What `keep` makes of the name, the given tensor and the model's own, for each in turn. Those that `casts`
    /// picks may be of any type.
    fn fitted<K>(
        mut self,
        model: &impl Parameters,
        casts: &dyn Fn(&str, &AnyTensor) -> bool,
        keep: impl Fn(&str, AnyTensor, &AnyTensor) -> Result<K>,
    ) -> Result<Vec<K>> {
        let expected = model.named_tensors();
        self.tensors.take();
        for (prefix, rule) in optimizers(model) {
            self.match_optimizer(&prefix, rule, &expected)?;
        }
        self.match_copies(&expected);
        self.check(self.misnamed(&expected))?;

        let (mut tensors, mut misfits) = (Vec::new(), Vec::new());
        for (name, own) in expected {
            // Taking the entry lets go of its tensor as soon as that is converted.
            let given = match self.entries.remove(&name) {
                Some(entry) if !self.is_fresh(&name) => (entry.read)()?,
                _ => own.clone(),
            };
            if given.ty() == own.ty() || ((self.casts || casts(&name, &own)) && given.shape() == own.shape())
            {
                tensors.push(keep(&name, given, &own)?);
            } else {
                misfits.push(format!("`{name}` is {}, but the model's is {}", given.ty(), own.ty()));
            }
        }
        self.check(misfits).map(|()| tensors)
    }

    /// Checks the rule of the optimiser whose tensors' names start with `prefix`, and brings its state up to date.
    fn match_optimizer(&mut self, prefix: &str, rule: &str, expected: &[(String, AnyTensor)]) -> Result<()> {
        let Some(steps) = self.entries.get(&format!("{prefix}steps")).cloned() else { return Ok(()) };
        let state = format!("{prefix}state.");
        let mut own = expected
            .iter()
            .map(|(name, _)| name)
            .filter(|name| name.starts_with(&state) && !self.is_fresh(name));
        match &steps.rule {
            Some(saved) if saved != rule && own.next().is_some() => Err(self.failure(format_args!(
                "`{prefix}rule` is {saved}, but this optimiser's is {rule}; to change rules, load only the model"
            ))),
            Some(_) => Ok(()),
            // Version 1 had one count of steps, which every weight went by.
            None => {
                let counts: Vec<_> = own.filter(|name| name.ends_with(".steps")).cloned().collect();
                if !counts.iter().any(|name| self.entries.contains_key(name)) {
                    self.entries.extend(counts.into_iter().map(|name| (name, steps.clone())));
                }
                Ok(())
            }
        }
    }

    /// The `f32` copy of some halves only refines them, so either side may lack it.
    fn match_copies(&mut self, expected: &[(String, AnyTensor)]) {
        let is_copy = |name: &str| name.rsplit('.').next() == Some(COPY);
        let mut given: BTreeMap<_, _> = self.entries.extract_if(.., |name, _| is_copy(name)).collect();
        for (name, own) in expected.iter().filter(|(name, _)| is_copy(name)) {
            let zeros = || Entry::new(Ok(Tensor::<f32>::zeros(&own.shape()[..]).into_any()));
            self.entries.insert(name.clone(), given.remove(name).unwrap_or_else(zeros));
        }
    }

    fn misnamed(&self, expected: &[(String, AnyTensor)]) -> Vec<String> {
        let mut names = BTreeSet::new();
        let misfit = |(name, _): &(String, AnyTensor)| match self.entries.get(name) {
            _ if !names.insert(name.clone()) => Some(format!("the model has two tensors named `{name}`")),
            None if !self.is_fresh(name) => Some(format!("`{name}` is missing")),
            _ => None,
        };
        let mut misfits: Vec<_> = expected.iter().filter_map(misfit).collect();
        let extra = self.entries.keys().filter(|name| !names.contains(*name));
        misfits.extend(extra.map(|name| format!("`{name}` is not in the model")));
        misfits
    }

    fn check(&self, misfits: Vec<String>) -> Result<()> {
        let unlisted = misfits.len().saturating_sub(LISTED);
        let more = if unlisted > 0 { format!("; and {unlisted} more") } else { String::new() };
        if misfits.is_empty() {
            Ok(())
        } else {
            Err(self.failure(misfits[..misfits.len() - unlisted].join("; ") + &more))
        }
    }

    /// The entries, to change. What has been read of them is forgotten.
    fn entries_mut(&mut self) -> &mut BTreeMap<String, Entry> {
        self.tensors.take();
        &mut self.entries
    }

    fn with_entries(mut self, entries: impl Iterator<Item = (String, Entry)>) -> Result<Self> {
        for (name, entry) in entries {
            if self.entries_mut().insert(name.clone(), entry).is_some() {
                return Err(self.taken(&name));
            }
        }
        Ok(self)
    }

    fn taken(&self, name: &str) -> Error {
        self.failure(format_args!("two tensors are named `{name}`"))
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
        f.debug_map().entries(self.entries.iter().map(|(name, entry)| (name, &entry.shape))).finish()
    }
}
