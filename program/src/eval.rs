//! Walks a program through an emitter: this inlines it, runs it or tapes it.

use crate::error::ensure;
use crate::print::Listed;
use crate::{Atom, Emit, List, Program, Var};

/// A program with the number of times that each variable is read, so that a walk can give each value
/// away at its last use.
#[derive(Clone, Debug)]
pub struct Interpreter<'p> {
    program: &'p Program,
    uses: abaca_shape::List<u32, FEW>,
}

/// A program of so few variables is walked with no allocation for them.
const FEW: usize = 8;

impl<'p> Interpreter<'p> {
    /// Prepares to walk `program` any number of times.
    pub fn new(program: &'p Program) -> Self {
        let mut uses = abaca_shape::List::from_elem(0, program.types.len());
        let operands = program.equations.iter().flat_map(|equation| &equation.operands);
        for var in operands.chain(&program.outputs).filter_map(|atom| atom.var()) {
            uses[var.index()] += 1;
        }
        Self { program, uses }
    }

    /// Emits each equation in turn, and returns the outputs.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, or the emitter fails.
    pub fn eval<E: Emit>(&self, e: &mut E, mut arguments: Vec<E::Value>) -> Result<Vec<E::Value>, E::Error> {
        let program = self.program;
        let fits = |(argument, input): (_, &Var)| e.has_type(argument, &program.types[input.index()]);
        if arguments.len() != program.inputs.len() || !arguments.iter().zip(&program.inputs).all(fits) {
            program.check_arguments(arguments.iter().map(|argument| e.type_of(argument)))?;
        }
        let mut slots = abaca_shape::List::<_, FEW>::new();
        self.uses.iter().for_each(|&uses| slots.push(Slot { uses, value: None }));
        for (input, argument) in program.inputs.iter().zip(arguments.drain(..)) {
            slots[input.index()].fill(argument);
        }
        for equation in &program.equations {
            let mut operands = List::new();
            for &operand in &equation.operands {
                operands.push(read(e, &mut slots, operand)?);
            }
            for (result, value) in equation.results.iter().zip(e.emit(&equation.primitive, operands)?) {
                slots[result.index()].fill(value);
            }
        }
        let mut outputs = arguments;
        for &output in &program.outputs {
            outputs.push(read(e, &mut slots, output)?);
        }
        Ok(outputs)
    }
}

struct Slot<V> {
    uses: u32,
    value: Option<V>,
}

impl<V> Slot<V> {
    #[inline(always)]
    fn fill(&mut self, value: V) {
        self.value = (self.uses > 0).then_some(value);
    }
}

#[inline(always)]
fn read<E: Emit>(e: &mut E, slots: &mut [Slot<E::Value>], atom: Atom) -> Result<E::Value, E::Error> {
    match atom {
        Atom::Literal(value) => e.literal(value),
        Atom::Var(var) => {
            let slot = &mut slots[var.index()];
            slot.uses -= 1;
            let value = if slot.uses == 0 { slot.value.take() } else { slot.value.clone() };
            Ok(value.expect("a checked program binds a variable before it reads it"))
        }
    }
}

impl Program {
    /// Emits each equation in turn, and returns the outputs.
    ///
    /// # Errors
    /// If the arguments do not have the inputs' types, or the emitter fails.
    pub fn eval<E: Emit>(&self, e: &mut E, arguments: Vec<E::Value>) -> Result<Vec<E::Value>, E::Error> {
        Interpreter::new(self).eval(e, arguments)
    }

    /// Checks that arguments of these types fit the inputs.
    ///
    /// # Errors
    /// If their number or a type is wrong. The error shows what was expected.
    pub fn check_arguments(&self, types: impl ExactSizeIterator<Item = crate::Type>) -> crate::Result<()> {
        let (expected, given) = (self.inputs.len(), types.len());
        ensure!(
            given == expected,
            "call",
            "expected {expected} inputs ({}), got {given}",
            Listed(&self.input_types())
        );
        for (position, (input, ty)) in self.inputs.iter().zip(types).enumerate() {
            let expected = &self.types[input.index()];
            ensure!(types: ty == *expected, "call", "expected input {position} to be {expected}, got {ty}");
        }
        Ok(())
    }
}
