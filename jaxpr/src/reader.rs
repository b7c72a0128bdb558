//! Turns the syntax tree into programs.
//!
//! A program is closed, but any jaxpr of an exported file may read a stored constant. So each takes the
//! constants that it or its nested jaxprs read as its first inputs, and its caller passes them on.

use std::sync::Arc;

use abaca_program::{ArrayType, Atom, Builder, Error, MAX_DEPTH, Program, Result, Type};
use rustc_hash::FxHashMap;

use crate::bind::Bind;
use crate::parameters::{KEY, Python, array_type};
use crate::syntax::{File, Lambda, Parameter, Statement, Word};
use crate::{Fault, Jaxpr, MAX_SIZE, complex, random};

type Read<'t, T> = Result<T, Fault<'t>>;

/// JAX prints this for every result that a caller drops, even where the callee goes on to read it.
const DROPPED: &str = "_";

pub(crate) fn translate<'t>(file: &File<'t>) -> Read<'t, Jaxpr> {
    let File { names, stored, shared, main } = file;
    if !names.is_empty() && names.len() != main.inputs.len() {
        return Err(Fault::new(names[0], "the arguments and their names differ in number"));
    }
    let mut reader = Reader {
        stored: stored.iter().map(|word| (word.text, *word)).collect(),
        shared: shared.iter().map(|(name, lambda)| (*name, (lambda, None))).collect(),
        depth: 0,
    };
    let (program, complex_outputs) = reader.main(stored, main)?;
    Ok(Jaxpr {
        program,
        complex_inputs: main.constants.iter().chain(&main.inputs).map(is_complex).collect(),
        complex_outputs,
        stored: stored.len(),
        constants: main.constants.len(),
        names: names.iter().map(|&name| name.to_owned()).collect(),
    })
}

struct Reader<'f, 't> {
    stored: FxHashMap<&'t str, Word<'t>>,
    /// Each shared jaxpr, translated at its first use.
    shared: FxHashMap<&'t str, (&'f Lambda<'t>, Option<Read<'t, Closure<'t>>>)>,
    depth: usize,
}

/// A nested jaxpr, with the stored constants that its program takes first.
#[derive(Clone)]
struct Closure<'t> {
    program: Arc<Program>,
    captures: Vec<&'t str>,
    /// Whether each of its own inputs is complex, and each output.
    is_complex: [Vec<bool>; 2],
    /// Whether a dropped output has only the right type, and so must not be read.
    is_ambiguous: bool,
}

/// A jaxpr that is being translated.
#[derive(Default)]
struct Frame<'t> {
    b: Builder,
    /// Each variable's value, and the word that bound it.
    variables: FxHashMap<&'t str, (Atom, Word<'t>)>,
    /// A dropped variable of each type.
    dropped: FxHashMap<Option<&'t str>, Atom>,
    /// Whether [`DROPPED`] could stand for several values.
    is_ambiguous: bool,
    captures: Vec<&'t str>,
    /// Whether an equation may have left dead code, as those on complex numbers do.
    has_dead_code: bool,
}

impl<'t> Frame<'t> {
    fn define(&mut self, word: &Word<'t>, atom: Atom) {
        if word.text == DROPPED {
            self.is_ambiguous |= !self.dropped.is_empty();
            self.dropped.insert(word.ty, atom);
        }
        self.variables.insert(word.text, (atom, *word));
    }

    fn input(&mut self, word: &Word<'t>) -> Read<'t, ()> {
        let input = self.b.input(declared("read", word)?.into());
        self.define(word, input);
        Ok(())
    }

    /// Whether each of some words that have been read is complex.
    fn complex(&self, words: &[Word<'t>]) -> Vec<bool> {
        words
            .iter()
            .map(|word| is_complex(if word.ty.is_some() { word } else { &self.variables[word.text].1 }))
            .collect()
    }

    fn finish(self, outputs: &[Atom], lambda: &Lambda<'t>) -> Read<'t, Arc<Program>> {
        match self
            .b
            .finish(outputs)
            .and_then(|program| program.with_attention())
            .and_then(|program| if self.has_dead_code { program.pruned() } else { Ok(program) })
        {
            Ok(program) if program.size() > MAX_SIZE => Err(Fault::too_long(lambda.start)),
            result => result.map_err(|error| Fault::new(lambda.start, error)),
        }
    }
}

fn is_complex(word: &Word<'_>) -> bool {
    word.ty.and_then(complex::part_dtype).is_some()
}

fn is_key(word: &Word<'_>) -> bool {
    word.ty.is_some_and(|ty| ty.starts_with(KEY))
}

impl<'t> Reader<'_, 't> {
    /// NumPy has no keys, so the caller passes and gets each as the two words of `jax.random.key_data`.
    fn main(&mut self, stored: &[Word<'t>], main: &Lambda<'t>) -> Read<'t, (Arc<Program>, Vec<bool>)> {
        let (mut frame, at_start) = (Frame::default(), |error| Fault::new(main.start, error));
        stored.iter().try_for_each(|word| frame.input(word))?;
        for word in main.constants.iter().chain(&main.inputs) {
            if is_key(word) {
                let keys =
                    random::key_input(&mut frame.b, &declared("read", word)?.shape).map_err(at_start)?;
                frame.define(word, keys);
            } else {
                frame.input(word)?;
            }
        }
        let mut outputs = self.body(&mut frame, main, &[])?;
        for (output, word) in outputs.iter_mut().zip(&main.outputs) {
            if word.ty.is_none() && is_key(&frame.variables[word.text].1) {
                *output = random::unwrap(&mut frame.b, *output).map_err(at_start)?;
            }
        }
        let is_complex = frame.complex(&main.outputs);
        Ok((frame.finish(&outputs, main)?, is_complex))
    }

    fn nested(&mut self, lambda: &Lambda<'t>, results: &[Word<'t>]) -> Read<'t, Closure<'t>> {
        // This also stops a shared jaxpr that calls itself.
        if self.depth >= MAX_DEPTH {
            return Err(Fault::new(lambda.start, Error::TooDeep));
        }
        if let Some(constant) = lambda.constants.first() {
            return Err(Fault::new(constant.text, lost("the value of this nested jaxpr's constant")));
        }
        let mut frame = Frame::default();
        lambda.inputs.iter().try_for_each(|word| frame.input(word))?;
        self.depth += 1;
        let outputs = self.body(&mut frame, lambda, results);
        self.depth -= 1;
        frame.b.rotate_inputs(lambda.inputs.len());
        let (outputs, captures) = (outputs?, std::mem::take(&mut frame.captures));
        let is_complex = [&lambda.inputs, &lambda.outputs].map(|words| frame.complex(words));
        let is_ambiguous = frame.is_ambiguous && lambda.outputs.iter().any(|word| word.text == DROPPED);
        Ok(Closure { program: frame.finish(&outputs, lambda)?, captures, is_complex, is_ambiguous })
    }

    /// `received` are the words that the caller binds to the outputs.
    fn body(
        &mut self,
        frame: &mut Frame<'t>,
        lambda: &Lambda<'t>,
        received: &[Word<'t>],
    ) -> Read<'t, Vec<Atom>> {
        for statement in &lambda.equations {
            let results =
                self.statement(frame, statement).map_err(|fault| fault.under(statement.string("source")))?;
            statement.results.iter().zip(results).for_each(|(word, result)| frame.define(word, result));
        }
        let output = |(at, word): (usize, &Word<'t>)| {
            let dropped = received.get(at).filter(|result| [result.text, word.text] == [DROPPED; 2]);
            match dropped.and_then(|result| frame.dropped.get(&result.ty)) {
                Some(&atom) => Ok(atom),
                None => self.atom(frame, "read", word),
            }
        };
        lambda.outputs.iter().enumerate().map(output).collect()
    }

    fn statement(&mut self, frame: &mut Frame<'t>, statement: &Statement<'t>) -> Read<'t, Vec<Atom>> {
        let Statement { results, primitive: name, parameters, operands } = statement;
        let (mut closures, mut rule_fault) = (Vec::new(), None);
        for (key, parameter) in
            parameters.iter().filter(|(key, _)| key.ends_with("jaxpr") || *key == "branches")
        {
            match self.closures(key, parameter, results, &mut closures) {
                Ok(()) => {}
                // A rule that cannot be read matters only to whoever differentiates the call.
                Err(fault) if matches!(*key, "jvp_jaxpr" | "vjp_jaxpr") => {
                    rule_fault = Some(fault.to_string())
                }
                Err(fault) => {
                    return Err(Fault { function: fault.function.or(statement.string("name")), ..fault });
                }
            }
        }
        let mut captures: Vec<_> =
            closures.iter().flat_map(|(_, closure)| &closure.captures).copied().collect();
        captures.sort_unstable();
        captures.dedup();
        let captured =
            captures.iter().map(|constant| self.variable(frame, constant)).collect::<Read<Vec<_>>>()?;
        let atoms = operands.iter().map(|word| self.atom(frame, name, word)).collect::<Read<Vec<_>>>()?;
        frame.is_ambiguous |= closures.iter().any(|(_, closure)| closure.is_ambiguous);
        let (is_complex, operands) = ([operands, results].map(|words| frame.complex(words)), atoms);
        frame.has_dead_code |= *name == "cholesky" || is_complex.iter().any(|marks| marks.contains(&true));
        let types = results.iter().map(|word| declared(name, word)).collect::<Read<Vec<_>>>()?;
        let lower = || {
            let capture_types = frame.b.types_of(&captured)?;
            let program = |(key, mut closure): (_, Closure<'_>)| {
                let marks = closure.is_complex.each_ref().map(Vec::as_slice);
                if key == "vjp_jaxpr" && marks.concat().contains(&true) {
                    closure.program =
                        complex::conjugated(&closure.program, operands.len() + types.len(), marks)?;
                }
                Ok((key, closure.taking(&captures, &capture_types)?))
            };
            let bind = Bind {
                name,
                parameters,
                asked: &vec![false.into(); parameters.len()],
                programs: closures.into_iter().map(program).collect::<Result<_>>()?,
                rule_fault,
                captured: &captured,
                operands: &operands,
                types: &types,
                is_complex: is_complex.each_ref().map(Vec::as_slice),
            };
            bind.lower(&mut frame.b)
        };
        lower().map_err(|error| Fault::new(name, error))
    }

    fn closures(
        &mut self,
        key: &'t str,
        parameter: &Parameter<'t>,
        results: &[Word<'t>],
        closures: &mut Vec<(&'t str, Closure<'t>)>,
    ) -> Read<'t, ()> {
        let closure = match *parameter {
            Parameter::Text("None") => return Ok(()),
            Parameter::Branches(ref branches) => {
                return branches.iter().try_for_each(|branch| self.closures(key, branch, results, closures));
            }
            Parameter::Lambda(ref lambda) => self.nested(lambda, results),
            Parameter::Text(name) => match self.shared.get(name).cloned() {
                None => Err(Fault::new(name, format_args!("there is no shared jaxpr `{name}`"))),
                Some((_, Some(closure))) => closure,
                Some((lambda, None)) => {
                    let closure = self.nested(lambda, &[]);
                    self.shared.insert(name, (lambda, Some(closure.clone())));
                    closure
                }
            },
        };
        closures.push((key, closure?));
        Ok(())
    }

    /// A variable of the frame, or a stored constant, which its first use makes an input.
    fn variable(&self, frame: &mut Frame<'t>, name: &'t str) -> Read<'t, Atom> {
        if name == DROPPED && frame.is_ambiguous {
            return Err(Fault::new(name, lost("which of several values `_` stands for")));
        }
        if let Some(&(atom, _)) = frame.variables.get(name) {
            return Ok(atom);
        }
        let word =
            self.stored.get(name).ok_or_else(|| Fault::new(name, format_args!("`{name}` is not defined")))?;
        frame.input(word)?;
        frame.captures.push(name);
        Ok(frame.variables[name].0)
    }

    fn atom(&self, frame: &mut Frame<'t>, operation: &str, word: &Word<'t>) -> Read<'t, Atom> {
        if word.ty.is_none() {
            return self.variable(frame, word.text);
        }
        let ty = declared(operation, word)?;
        if ty.shape.rank() > usize::from(is_complex(word)) {
            return Err(Fault::new(word.text, lost("the elements of this array")));
        }
        match is_complex(word) {
            true => complex::literal(&mut frame.b, word.text, ty.dtype),
            false => Python(word.text).scalar(ty.dtype).map(Atom::Literal),
        }
        .map_err(|error| Fault::new(word.text, error))
    }
}

impl Closure<'_> {
    /// The program that takes all of `captures` first. They are sorted, and include its own.
    fn taking(self, captures: &[&str], types: &[Type]) -> Result<Arc<Program>> {
        if self.captures == captures {
            return Ok(self.program);
        }
        Builder::build(&[types, &self.program.input_types()[self.captures.len()..]].concat(), |b, inputs| {
            let own = self.captures.iter().map(|name| inputs[captures.partition_point(|other| other < name)]);
            b.inline(&self.program, &own.chain(inputs[captures.len()..].iter().copied()).collect::<Vec<_>>())
        })
    }
}

fn declared<'t>(operation: &str, word: &Word<'t>) -> Read<'t, ArrayType> {
    let text = word.ty.unwrap_or(word.text);
    array_type(operation, text).map_err(|error| Fault::new(text, error))
}

/// What to say of something that JAX does not print.
pub(crate) fn lost(what: &str) -> String {
    format!("printed text has lost {what}; write the function with `abaca.export`, which keeps it")
}
