//! Turns the syntax tree into programs, checking each equation against its printed types.

use std::sync::Arc;

use abaca_program::{
    ArrayType, Atom, Builder, Emit, Error, Listed, MAX_DEPTH, Program, Result, Type, ensure,
};
use rustc_hash::FxHashMap;

use crate::parameters::{Python, array_type};
use crate::syntax::{File, Lambda, Parameter, Statement, Word};
use crate::{Fault, Jaxpr, MAX_SIZE};

pub(crate) fn translate<'t>(file: &File<'t>) -> Result<Jaxpr, Fault<'t>> {
    let shared = file.shared.iter().map(|(name, lambda)| (*name, (lambda, None))).collect();
    let program = Reader { shared, depth: 0 }.lambda(&file.main)?;
    Ok(Jaxpr { program, constants: file.main.constants.len() })
}

struct Reader<'f, 't> {
    /// Each shared jaxpr, translated at its first use.
    shared: FxHashMap<&'t str, (&'f Lambda<'t>, Option<Arc<Program>>)>,
    depth: usize,
}

type Scope<'t> = FxHashMap<&'t str, Atom>;

impl<'t> Reader<'_, 't> {
    fn lambda(&mut self, lambda: &Lambda<'t>) -> Result<Arc<Program>, Fault<'t>> {
        // This also stops a shared jaxpr that calls itself.
        if self.depth > MAX_DEPTH {
            return Err(Fault::new(lambda.start, Error::TooDeep));
        }
        if let Some(constant) = lambda.constants.first().filter(|_| self.depth > 0) {
            return Err(Fault::new(
                constant.text,
                "the text has lost the value of this nested jaxpr's constant",
            ));
        }
        self.depth += 1;
        let (mut b, mut scope) = (Builder::new(), Scope::default());
        for input in lambda.constants.iter().chain(&lambda.inputs) {
            scope.insert(input.text, b.input(declared(input)?.into()));
        }
        for statement in &lambda.equations {
            let results = self.statement(&mut b, &scope, statement)?;
            scope.extend(statement.results.iter().map(|result| result.text).zip(results));
        }
        self.depth -= 1;
        match b.finish(&atoms(&scope, &lambda.outputs)?) {
            Ok(program) if program.size() > MAX_SIZE => Err(Fault::too_long(lambda.start)),
            result => result.map_err(|error| Fault::new(lambda.start, error)),
        }
    }

    fn statement(
        &mut self,
        b: &mut Builder,
        scope: &Scope<'t>,
        statement: &Statement<'t>,
    ) -> Result<Vec<Atom>, Fault<'t>> {
        let mut programs = Vec::new();
        for (key, parameter) in
            statement.parameters.iter().filter(|(key, _)| key.ends_with("jaxpr") || *key == "branches")
        {
            self.programs(key, parameter, &mut programs)?;
        }
        let (operands, types) = (
            atoms(scope, &statement.operands)?,
            statement.results.iter().map(declared).collect::<Result<Vec<_>, _>>()?,
        );
        let bind = Bind {
            name: statement.primitive,
            parameters: &statement.parameters,
            programs,
            operands: &operands,
            types: &types,
        };
        bind.checked(b).map_err(|error| Fault::new(statement.primitive, error))
    }

    fn programs(
        &mut self,
        key: &'t str,
        parameter: &Parameter<'t>,
        programs: &mut Vec<(&'t str, Arc<Program>)>,
    ) -> Result<(), Fault<'t>> {
        let program = match *parameter {
            Parameter::Text("None") => return Ok(()),
            Parameter::Branches(ref branches) => {
                return branches.iter().try_for_each(|branch| self.programs(key, branch, programs));
            }
            Parameter::Lambda(ref lambda) => self.lambda(lambda)?,
            Parameter::Text(name) => match self.shared.get(name).cloned() {
                None => return Err(Fault::new(name, format_args!("there is no shared jaxpr `{name}`"))),
                Some((_, Some(program))) => program,
                Some((lambda, None)) => {
                    let program = self.lambda(lambda)?;
                    self.shared.insert(name, (lambda, Some(program.clone())));
                    program
                }
            },
        };
        programs.push((key, program));
        Ok(())
    }
}

fn declared<'t>(word: &Word<'t>) -> Result<ArrayType, Fault<'t>> {
    let text = word.ty.unwrap_or(word.text);
    array_type(text).map_err(|error| Fault::new(text, error))
}

fn atoms<'t>(scope: &Scope<'t>, words: &[Word<'t>]) -> Result<Vec<Atom>, Fault<'t>> {
    let atom = |word: &Word<'t>| {
        if word.ty.is_none() {
            return scope
                .get(word.text)
                .copied()
                .ok_or_else(|| Fault::new(word.text, format_args!("`{}` is not defined", word.text)));
        }
        let ty = declared(word)?;
        if !ty.shape.is_empty() {
            return Err(Fault::new(word.text, "the text has lost the elements of this array"));
        }
        Python(word.text).scalar(ty.dtype).map(Atom::Literal).map_err(|error| Fault::new(word.text, error))
    };
    words.iter().map(atom).collect()
}

/// One use of a JAX primitive. Each family of primitives lowers those it knows, and gives `None` for others.
pub(crate) struct Bind<'a> {
    pub name: &'a str,
    parameters: &'a [(&'a str, Parameter<'a>)],
    programs: Vec<(&'a str, Arc<Program>)>,
    pub operands: &'a [Atom],
    /// The printed types of the results.
    pub types: &'a [ArrayType],
}

/// What a family of primitives makes of an equation.
pub(crate) type Lowered = Result<Option<Vec<Atom>>>;

impl<'a> Bind<'a> {
    fn checked(&self, b: &mut Builder) -> Result<Vec<Atom>> {
        for family in
            [Self::elementwise, Self::array, Self::indexing, Self::windowed, Self::control, Self::random]
        {
            if let Some(results) = family(self, b)? {
                let found: Vec<_> = results.iter().map(|result| b.type_of(result)).collect();
                let agrees = found.iter().map(Type::as_array).eq(self.types.iter().map(Some));
                ensure!(
                    agrees,
                    self.name,
                    "it gives ({}), but the text says ({})",
                    Listed(&found),
                    Listed(self.types)
                );
                return Ok(results);
            }
        }
        Err(Error::invalid(self.name, "unknown primitive"))
    }

    /// The operands, which must be `N`.
    pub fn exactly<const N: usize>(&self) -> Result<[Atom; N]> {
        self.operands.try_into().map_err(|_| {
            Error::invalid(self.name, format_args!("it takes {N} operands, not {}", self.operands.len()))
        })
    }

    /// The first `count` operands and the rest.
    pub fn split(&self, count: usize) -> Result<(&'a [Atom], &'a [Atom])> {
        self.operands
            .split_at_checked(count)
            .ok_or_else(|| Error::invalid(self.name, "it has too few operands"))
    }

    /// The printed type of the last result.
    pub fn result(&self) -> Result<&'a ArrayType> {
        self.types.last().ok_or_else(|| Error::invalid(self.name, "it needs a result"))
    }

    /// A parameter, unless it is missing or `None`.
    pub fn optional(&self, key: &str) -> Option<Python<'a>> {
        let text = self.parameters.iter().find_map(|parameter| match parameter {
            &(name, Parameter::Text(text)) if name == key => Some(Python(text)),
            _ => None,
        });
        text.filter(|text| !text.is_none())
    }

    pub fn get(&self, key: &str) -> Result<Python<'a>> {
        self.optional(key).ok_or_else(|| self.missing(key))
    }

    pub fn programs(&self, key: &str) -> impl Iterator<Item = &Arc<Program>> {
        self.programs.iter().filter(move |(name, _)| *name == key).map(|(_, program)| program)
    }

    pub fn program(&self, key: &str) -> Result<&Arc<Program>> {
        self.programs(key).next().ok_or_else(|| self.missing(key))
    }

    fn missing(&self, key: &str) -> Error {
        Error::invalid(self.name, format_args!("parameter `{key}` is missing"))
    }
}
