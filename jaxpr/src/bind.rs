//! One use of a JAX primitive, and the checks that every lowering of one must pass.

use std::cell::Cell;
use std::sync::Arc;

use abaca_program::{ArrayType, Atom, Builder, Emit, Error, Listed, Program, Result, Type, ensure};

use crate::parameters::Python;
use crate::syntax::Parameter;

/// The parameters that cannot change a result. Any other is an error unless its primitive reads it.
#[rustfmt::skip]
pub const IGNORED: &[&str] = &[
    // The types of the results say the same.
    "bit_width", "dtype", "impl", "index_dtype", "new_dtype", "new_sizes", "preferred_element_type", "shape",
    "weak_type",
    // Where arrays live.
    "context_mesh", "copy_semantics", "ctx_mesh", "devices", "donated_invars", "dst_sharding", "in_layouts",
    "in_shardings", "layout", "out_layouts", "out_sharding", "out_shardings", "sharding", "srcs",
    "concrete_mesh", "memory_space", "unconstrained_dims",
    // Advice to the compiler.
    "_split_transpose", "branches_platforms", "compiler_options_kvs", "differentiated", "inline",
    "keep_unused", "linear", "policy", "prevent_cse", "unroll",
    // Shortcuts that Abaca does not take.
    "accuracy", "indices_are_sorted", "is_stable", "unique_indices",
    // Labels.
    "name", "source",
];

/// Each family of primitives lowers those that it knows, and gives `None` for others.
pub(crate) struct Bind<'a> {
    pub name: &'a str,
    pub parameters: &'a [(&'a str, Parameter<'a>)],
    /// Whether the lowering has looked at each parameter.
    pub asked: &'a [Cell<bool>],
    /// The parameters that are jaxprs. Each takes `captured` before its own inputs.
    pub programs: Vec<(&'a str, Arc<Program>)>,
    /// Why a custom rule is not among them.
    pub rule_fault: Option<String>,
    pub captured: &'a [Atom],
    pub operands: &'a [Atom],
    /// The printed types of the results.
    pub types: &'a [ArrayType],
    /// Whether each operand is complex, and each result.
    pub is_complex: [&'a [bool]; 2],
}

/// What a family of primitives makes of an equation.
pub(crate) type Lowered = Result<Option<Vec<Atom>>>;

impl<'a> Bind<'a> {
    /// Lowers it with no regard to complex numbers, and checks nothing.
    pub fn real(&self, b: &mut Builder) -> Result<Vec<Atom>> {
        let families = [
            Self::elementwise,
            Self::array,
            Self::indexing,
            Self::windowed,
            Self::control,
            Self::random,
            Self::algebra,
        ];
        let results = families.iter().find_map(|family| family(self, b).transpose());
        results.ok_or_else(|| Error::invalid(self.name, "unknown primitive"))?
    }

    pub fn has_complex(&self) -> bool {
        self.is_complex.iter().any(|marks| marks.contains(&true))
    }

    pub fn lower(&self, b: &mut Builder) -> Result<Vec<Atom>> {
        let results = match self.has_complex() {
            true => self.control(b)?.map_or_else(|| self.complex(b), Ok)?,
            false => self.real(b)?,
        };
        let found: Vec<_> = results.iter().map(|result| b.type_of(result)).collect();
        let agrees = found.iter().map(Type::as_array).eq(self.types.iter().map(Some));
        ensure!(
            agrees,
            self.name,
            "it gives ({}), but the text says ({})",
            Listed(&found),
            Listed(self.types)
        );
        for ((key, value), asked) in self.parameters.iter().zip(self.asked) {
            let is_settled = asked.get() || IGNORED.contains(key) || matches!(value, Parameter::Text("None"));
            ensure!(is_settled, self.name, "parameter `{key}` is not supported");
        }
        Ok(results)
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

    fn ask(&self, key: &str) -> Option<&'a Parameter<'a>> {
        let position = self.parameters.iter().position(|(name, _)| *name == key)?;
        self.asked[position].set(true);
        Some(&self.parameters[position].1)
    }

    /// Accepts parameters that cannot change this primitive's results.
    pub fn ignore(&self, keys: &[&str]) {
        for key in keys {
            self.ask(key);
        }
    }

    /// A parameter, unless it is missing or `None`.
    pub fn optional(&self, key: &str) -> Option<Python<'a>> {
        let &Parameter::Text(text) = self.ask(key)? else { return None };
        Some(Python(text)).filter(|text| !text.is_none())
    }

    pub fn get(&self, key: &str) -> Result<Python<'a>> {
        self.optional(key).ok_or_else(|| self.missing(key))
    }

    pub fn programs(&self, key: &str) -> impl Iterator<Item = &Arc<Program>> {
        self.ask(key);
        self.programs.iter().filter(move |(name, _)| *name == key).map(|(_, program)| program)
    }

    pub fn program(&self, key: &str) -> Result<&Arc<Program>> {
        self.programs(key).next().ok_or_else(|| self.missing(key))
    }

    fn missing(&self, key: &str) -> Error {
        Error::invalid(self.name, format_args!("parameter `{key}` is missing"))
    }

    /// The error for a parameter whose value is none of those that are known.
    pub fn unsupported(&self, key: &str, value: &str) -> Error {
        Error::invalid(self.name, format_args!("`{key}={value}` is not supported"))
    }
}
