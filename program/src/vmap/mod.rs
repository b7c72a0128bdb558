//! Batching: one program for many rows at once.

mod control;
mod mask;
mod rules;
mod stacks;

use std::sync::Arc;

use abaca_scalar::Scalar;
use rustc_hash::FxHashMap;

use self::stacks::Frames;
use crate::error::ensure;
use crate::flow::{Dependence, Flow, Marks, marked};
use crate::lower::broadcast_in_dim;
use crate::{Atom, Builder, Emit, Error, List, Primitive, Program, Result, Type};

/// The program that does what `program` does for each of `rows` rows. The inputs that `batched` marks,
/// and all outputs, get a new first axis. Each row has the bits that it would have alone.
///
/// Where rows disagree on a branch or a trip count they are masked: an arm that a row does not take
/// raises no error and puts no NaN in its derivatives. Only these go row by row: a foreign kernel, the
/// tape of a `while` loop under a branch that rows disagree on, and such a loop's derivatives beyond the first.
///
/// # Errors
/// If there is not one mark for each input, or an output or a marked input is a stack.
pub fn vmap(program: &Arc<Program>, batched: &[bool], rows: usize) -> Result<Arc<Program>> {
    ensure!(
        batched.len() == program.inputs.len(),
        "vmap",
        "there are {} marks for {} inputs",
        batched.len(),
        program.inputs.len()
    );
    let (types, outputs) = (program.input_types(), vec![true; program.outputs.len()]);
    let has_stack =
        marked(&types, batched).contains(&Type::Stack) || program.output_types().contains(&Type::Stack);
    ensure!(!has_stack, "vmap", "a stack has no rows");
    let mut batcher = Batcher {
        b: Builder::new(),
        rows,
        flow: Flow::new(Dependence::Value),
        done: FxHashMap::default(),
        frames: Frames::default(),
        spoilt: Vec::new(),
        is_ragged: false,
    };
    if rows > 0 {
        let vectorised = batcher.program(program, batched, &outputs);
        if !batcher.is_ragged && !batcher.frames.may_be_confused() {
            return vectorised;
        }
    }
    batcher.nested(&types, batched, &outputs, |batcher, inputs| batcher.row_by_row(program, &inputs))
}

/// What stands for one row's value: that value for all rows, or each row's along a first axis.
#[derive(Clone, Copy, Debug)]
struct Lanes {
    atom: Atom,
    is_batched: bool,
}

impl Lanes {
    fn shared(atom: Atom) -> Self {
        Self { atom, is_batched: false }
    }

    fn batched(atom: Atom) -> Self {
        Self { atom, is_batched: true }
    }
}

fn marks(values: &[Lanes]) -> Marks {
    values.iter().map(|value| value.is_batched).collect()
}

fn with_marks(atoms: impl IntoIterator<Item = Atom>, marks: &[bool]) -> Vec<Lanes> {
    atoms.into_iter().zip(marks).map(|(atom, &is_batched)| Lanes { atom, is_batched }).collect()
}

/// Takes primitives as one row would apply them, and emits them for all rows.
struct Batcher {
    b: Builder,
    rows: usize,
    flow: Flow,
    done: FxHashMap<(Arc<Program>, Marks, Marks), Arc<Program>>,
    frames: Frames,
    /// The stacks of the current program from which finished rows may have lost frames.
    spoilt: Vec<Atom>,
    /// Whether batching stopped at a stack that rows cannot share.
    is_ragged: bool,
}

impl Emit for Batcher {
    type Value = Lanes;
    type Error = Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Lanes>) -> Result<List<Lanes>> {
        if !operands.iter().any(|operand| operand.is_batched) {
            let atoms: List<_> = operands.iter().map(|operand| operand.atom).collect();
            return Ok(self.b.apply(primitive.clone(), &atoms)?.into_iter().map(Lanes::shared).collect());
        }
        if operands.iter().any(|operand| self.spoilt.contains(&operand.atom)) {
            return Err(self.ragged());
        }
        let row_types: List<_> = operands.iter().map(|operand| self.type_of(operand)).collect();
        let types = primitive.infer(&row_types)?;
        let results = self.flow.results(primitive, &marks(&operands), types.len());
        Ok(match primitive {
            Primitive::Push | Primitive::Pop(_) | Primitive::AddStacks => {
                self.on_stack(primitive, &operands)?
            }
            Primitive::Foreign(_) => {
                let program =
                    Builder::build(&row_types, |b, inputs| Ok(b.apply(primitive.clone(), inputs)?.to_vec()))?;
                self.row_by_row(&program, &operands)?.into()
            }
            _ if primitive.is_nested() => self.control(primitive, &operands, &results)?.into(),
            _ => List::from_elem(Lanes::batched(self.array(primitive, &operands)?), 1),
        })
    }

    fn literal(&mut self, value: Scalar) -> Result<Lanes> {
        Ok(Lanes::shared(Atom::Literal(value)))
    }

    fn type_of(&self, value: &Lanes) -> Type {
        let ty = self.b.type_of(&value.atom);
        if value.is_batched { ty.row().unwrap_or(ty) } else { ty }
    }
}

impl Batcher {
    /// The type of a value that has this one in each row.
    fn with_rows(&self, ty: &Type) -> Result<Type> {
        if *ty == Type::Stack { Ok(Type::Stack) } else { ty.stacked(self.rows) }
    }

    /// A value with a row for each row.
    fn stretched(&mut self, value: Lanes) -> Result<Atom> {
        if self.spoilt.contains(&value.atom) {
            return Err(self.ragged());
        } else if value.is_batched {
            return Ok(value.atom);
        } else if self.type_of(&value) == Type::Stack {
            return self.stretched_stack(value.atom);
        }
        let shape = self.shape(&value);
        broadcast_in_dim(
            &mut self.b,
            &value.atom,
            &[&[self.rows], &shape[..]].concat(),
            &(1..=shape.rank()).collect::<Vec<_>>(),
        )
    }

    /// The values' atoms, with a first axis wherever `batched` asks for one.
    fn atoms(&mut self, values: &[Lanes], batched: &[bool]) -> Result<Vec<Atom>> {
        values
            .iter()
            .zip(batched)
            .map(|(&value, &batched)| if batched { self.stretched(value) } else { Ok(value.atom) })
            .collect()
    }

    /// Builds a program whose inputs have these types in each row.
    fn nested(
        &mut self,
        types: &[Type],
        inputs: &[bool],
        outputs: &[bool],
        body: impl FnOnce(&mut Self, Vec<Lanes>) -> Result<Vec<Lanes>>,
    ) -> Result<Arc<Program>> {
        let (outer, spoilt) = (std::mem::take(&mut self.b), std::mem::take(&mut self.spoilt));
        let input = |(ty, &batched): (&Type, &bool)| {
            let ty = if batched { self.with_rows(ty)? } else { ty.clone() };
            Ok(self.b.input(ty))
        };
        let atoms = types.iter().zip(inputs).map(input).collect::<Result<Vec<_>>>()?;
        let results = body(self, with_marks(atoms, inputs))?;
        let results = self.atoms(&results, outputs)?;
        self.spoilt = spoilt;
        std::mem::replace(&mut self.b, outer).finish(&results)
    }

    /// Batches a program. The marked outputs must include those that the marked inputs reach.
    fn program(&mut self, program: &Arc<Program>, inputs: &[bool], outputs: &[bool]) -> Result<Arc<Program>> {
        let key = (program.clone(), inputs.to_vec(), outputs.to_vec());
        if let Some(done) = self.done.get(&key) {
            return Ok(done.clone());
        }
        let batched =
            self.nested(&program.input_types(), inputs, outputs, |this, inputs| program.eval(this, inputs))?;
        Ok(self.done.entry(key).or_insert(batched).clone())
    }

    fn row_by_row(&mut self, program: &Program, operands: &[Lanes]) -> Result<Vec<Lanes>> {
        let mut order: Vec<_> = (0..operands.len()).collect();
        order.sort_by_key(|&position| operands[position].is_batched);
        let types: Vec<_> = order.iter().map(|&position| self.type_of(&operands[position])).collect();
        let body = Builder::build(&types, |b, inputs| {
            b.inline(program, &crate::lower::inverse(&order).iter().map(|&at| inputs[at]).collect::<Vec<_>>())
        })?;
        let constants = operands.iter().filter(|operand| !operand.is_batched).count();
        let scan = Primitive::Scan { body, length: self.rows, constants, carries: 0, reverse: false };
        let results =
            self.b.apply(scan, &order.iter().map(|&position| operands[position].atom).collect::<Vec<_>>())?;
        Ok(results.into_iter().map(Lanes::batched).collect())
    }
}
