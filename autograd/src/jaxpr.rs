//! Functions written in JAX, run on tensors.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

pub use abaca_jaxpr::ReadError;
use abaca_jaxpr::file;
use abaca_program::{Listed, Program, Type};

use crate::error::ensure;
use crate::{AnyTensor, Array, DType, Error, Result, Tensors};

/// A function that `abaca.export` has written, or the text of `str(jax.make_jaxpr(f)(*args))`.
///
/// It is an ordinary function of tensors, so it can be differentiated, batched and compiled.
///
/// ```
/// use abaca_autograd::{AnyTensor, Jaxpr};
///
/// let square: Jaxpr = "{ lambda ; a:f32[]. let b:f32[] = mul a a in (b,) }".parse()?;
/// let x = AnyTensor::scalar(3f32).tracked();
/// let slope = square.call(&[x.clone()])?[0].backward()?.of(&x)?;
/// assert_eq!(slope.array()?.item()?, 6f32.into());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Jaxpr {
    read: abaca_jaxpr::Jaxpr,
    stored: Vec<Array>,
}

impl FromStr for Jaxpr {
    type Err = ReadError;

    fn from_str(text: &str) -> Result<Self, ReadError> {
        let read = abaca_jaxpr::read(text)?;
        if read.stored > 0 {
            let message = "this is the text of an exported file, without its constants".to_owned();
            return Err(ReadError { message, span: 0..0, line: 1, column: 1 });
        }
        Ok(Self { read, stored: Vec::new() })
    }
}

impl Jaxpr {
    /// Reads an exported file, or one of printed text.
    ///
    /// # Errors
    /// If the file is missing, malformed or of a later version, or holds what Abaca cannot run.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let read = File::open(&path).and_then(|file| Self::read_from(BufReader::new(file)));
        read.map_err(|error| Error::File {
            name: path.as_ref().display().to_string(),
            why: error.to_string(),
        })
    }

    /// Reads the bytes of such a file, as `include_bytes!` gives them.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read_from(bytes)
            .map_err(|error| Error::File { name: "jaxpr".to_owned(), why: error.to_string() })
    }

    fn read_from(mut source: impl Read) -> io::Result<Self> {
        let read = abaca_jaxpr::read(&file::text(&mut source)?).map_err(io::Error::other)?;
        Self::with_elements(read, source)
    }

    /// The function that was read from a text, given the elements that follow that text.
    ///
    /// # Errors
    /// If they are too few or too many for its stored constants, or memory runs out.
    pub fn with_elements(read: abaca_jaxpr::Jaxpr, mut elements: impl Read) -> io::Result<Self> {
        let mut stored = Vec::new();
        for ty in read.program.input_types().iter().take(read.stored).filter_map(Type::as_array) {
            let mut array = Array::allocate(ty.dtype, ty.shape.clone()).map_err(io::Error::other)?;
            let bytes = &mut array.fresh().2[..ty.bytes()];
            file::fill(&mut elements, bytes)?;
            if ty.dtype == DType::Bool && bytes.iter().any(|&byte| byte > 1) {
                return Err(io::Error::other("a constant of type bool is neither 0 nor 1"));
            }
            stored.push(array);
        }
        if elements.read(&mut [0])? > 0 {
            return Err(io::Error::other("it goes on after its last constant"));
        }
        Ok(Self { read, stored })
    }

    /// Applies the function to its arguments' leaves. Printed text takes its [`constants`](Self::constants)
    /// first. A key goes in and comes out as the `u32` pair of `jax.random.key_data`, and a complex array
    /// as [`Complex::interleaved`](crate::Complex::interleaved) has it.
    ///
    /// # Errors
    /// If their number or a type is not the one that JAX traced, or an equation fails.
    pub fn call(&self, inputs: &[AnyTensor]) -> Result<Vec<AnyTensor>> {
        self.check(inputs)?;
        let stored = self.stored.iter().cloned().map(AnyTensor::from);
        self.read.program.eval(&mut Tensors, stored.chain(inputs.iter().cloned()).collect())
    }

    /// Checks that [`call`](Self::call) takes these inputs.
    ///
    /// # Errors
    /// If it does not. The error shows what was expected.
    pub fn check(&self, inputs: &[AnyTensor]) -> Result<()> {
        let (program, given) = (self.program(), inputs.len());
        let types = program.inputs()[self.stored.len()..].iter().map(|input| &program.types()[input.index()]);
        ensure!(
            types.len() == given,
            "call",
            "expected {} inputs ({}), got {given}",
            types.len(),
            Listed(&self.input_types())
        );
        for (position, (ty, input)) in types.zip(inputs).enumerate() {
            let name = || self.names().get(position).map(|name| format!(", {name},")).unwrap_or_default();
            ensure!(
                types: input.has_type(ty),
                "call",
                "expected input {position}{} to be {ty}, got {}",
                name(),
                input.ty()
            );
        }
        Ok(())
    }

    /// The types of the inputs of [`call`](Self::call).
    pub fn input_types(&self) -> Vec<Type> {
        self.read.program.input_types().split_off(self.stored.len())
    }

    /// Whether each input of [`call`](Self::call) is complex.
    pub fn complex_inputs(&self) -> &[bool] {
        &self.read.complex_inputs
    }

    /// Whether each of its outputs is complex.
    pub fn complex_outputs(&self) -> &[bool] {
        &self.read.complex_outputs
    }

    /// The name of each input, such as `params['w']`. Printed text has none.
    pub fn names(&self) -> &[String] {
        &self.read.names
    }

    /// The function as a program, which takes the [`stored`](Self::stored) constants and then the inputs.
    pub fn program(&self) -> &Arc<Program> {
        &self.read.program
    }

    /// The constants that came in an exported file.
    pub fn stored(&self) -> &[Array] {
        &self.stored
    }

    /// How many of the inputs are constants that the JAX function closed over. An exported file has its own.
    pub fn constants(&self) -> usize {
        self.read.constants
    }
}
