//! Turns `x.get(i)`, where `i` is part of an element's own position, into a view of `x`.
//!
//! In `generate([n, n], |[i, j]| x[i] - x[j])` the two lookups become `x` stretched along each axis. So nothing is
//! gathered, and the cotangent of `x` is two sums rather than `2n²` scattered additions.

use abaca_program::lower::broadcast_in_dim;
use abaca_program::{Atom, Builder, Emit, Equation, Primitive};
use abaca_shape::Axes;

use super::Delayed;
use crate::transform::{Traced, trace};
use crate::{Parameters, Result, Tensors};

impl<E: Parameters> Delayed<E> {
    /// The same array, for one whose sources are its positions.
    pub(super) fn with_lookups_as_views(self) -> Result<Self> {
        let Traced { program, captured, result } = &self.element;
        let input = |atom: &Atom| program.inputs().iter().position(|&input| Atom::Var(input) == *atom);
        // The captured array that an equation reads, and the axis of the position that indexes each of its first.
        let lookup = |equation: &Equation| {
            let (Primitive::Gather { axis: 0, .. }, [table, indices @ ..]) =
                (&equation.primitive, &equation.operands[..])
            else {
                return None;
            };
            let table = captured.get(input(table)?)?;
            let axes = indices
                .iter()
                .map(|index| input(index)?.checked_sub(captured.len()))
                .collect::<Option<Axes>>()?;
            let fits = |(i, &axis): (usize, &usize)| {
                !axes[..i].contains(&axis) && self.shape[axis] <= table.shape()[i]
            };
            axes.iter().enumerate().all(fits).then_some((table, axes))
        };
        let lookups: Vec<_> = program.equations().iter().map(lookup).collect();
        if lookups.iter().all(Option::is_none) {
            return Ok(self);
        }
        let sources = trace(&(), |()| {
            let mut sources = self.sources.replay()?;
            for (table, axes) in lookups.iter().flatten() {
                let (mut part, mut order) = ((*table).clone(), (0..table.shape().rank()).collect::<Axes>());
                for (i, &axis) in axes.iter().enumerate() {
                    part = Tensors.narrow(&part, i, 0, self.shape[axis])?;
                }
                order[..axes.len()].sort_by_key(|&i| axes[i]);
                let places = order
                    .iter()
                    .map(|&i| axes.get(i).copied().unwrap_or_else(|| self.shape.rank() + i - axes.len()));
                let (part, extents) = (
                    Tensors.transpose(&part, &order)?,
                    [&self.shape[..], &table.shape()[axes.len()..]].concat(),
                );
                sources.push(broadcast_in_dim(&mut Tensors, &part, &extents, &places.collect::<Axes>())?);
            }
            Ok(sources)
        })?;

        let (mut b, mut atoms) = (Builder::new(), vec![None; program.types().len()]);
        program
            .inputs()
            .iter()
            .for_each(|&input| atoms[input.index()] = Some(b.input(program.type_of(input))));
        let renamed = |atoms: &[Option<Atom>], old: &[Atom]| -> Vec<Atom> {
            old.iter().map(|&atom| atom.var().and_then(|var| atoms[var.index()]).unwrap_or(atom)).collect()
        };
        for (equation, lookup) in program.equations().iter().zip(&lookups) {
            let results = match lookup {
                Some(_) => [b.input(program.type_of(equation.results[0]))].into_iter().collect(),
                None => b.apply(equation.primitive.clone(), &renamed(&atoms, &equation.operands))?,
            };
            equation.results.iter().zip(results).for_each(|(old, new)| atoms[old.index()] = Some(new));
        }
        let program = b.finish(&renamed(&atoms, program.outputs()))?;
        let element = Traced { program, captured: captured.clone(), result: result.clone() };
        Ok(Self { shape: self.shape.clone(), sources, element })
    }
}
