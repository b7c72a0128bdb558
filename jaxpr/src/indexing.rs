//! JAX's gathers, scatters and dynamic slices.

use abaca_program::lower::{self, SliceAxes};
use abaca_program::{Atom, Builder, Emit, Result, ensure};
use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::Bounds;

use crate::bind::{Bind, Lowered};

impl Bind<'_> {
    pub(crate) fn indexing(&self, b: &mut Builder) -> Lowered {
        let result = match (self.name, self.operands) {
            ("dynamic_slice", [x, starts @ ..]) => {
                lower::dynamic_slice(b, x, starts, &self.get("slice_sizes")?.axes()?)?
            }
            ("dynamic_update_slice", [x, update, starts @ ..]) => {
                lower::dynamic_update_slice(b, *x, update, starts)?
            }
            ("gather", [x, starts]) => {
                let axes = self.slice_axes([
                    "start_index_map",
                    "collapsed_slice_dims",
                    "start_indices_batching_dims",
                    "offset_dims",
                ])?;
                self.ignore(&["fill_value"]);
                let fill = (self.bounds(Bounds::Clamp)? == Bounds::Drop)
                    .then(|| self.fill(b.dtype(x)))
                    .transpose()?;
                lower::gather_slices(b, x, starts, &axes, &self.get("slice_sizes")?.axes()?, fill)?
            }
            (
                "scatter" | "scatter-add" | "scatter-sub" | "scatter-mul" | "scatter-min" | "scatter-max",
                &[x, starts, updates],
            ) => self.scatter(b, x, starts, updates)?,
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    fn slice_axes(&self, [indexed, collapsed, starts_batch, within]: [&str; 4]) -> Result<SliceAxes> {
        let numbers = self.get("dimension_numbers")?;
        Ok(SliceAxes {
            indexed: numbers.field(indexed)?,
            collapsed: numbers.field(collapsed)?,
            operand_batch: numbers.field("operand_batching_dims")?,
            starts_batch: numbers.field(starts_batch)?,
            within: numbers.field(within)?,
        })
    }

    /// What an index out of range does. `promised` is for one that JAX was told would not be.
    fn bounds(&self, promised: Bounds) -> Result<Bounds> {
        match self.get("mode")?.variant() {
            "CLIP" => Ok(Bounds::Clamp),
            "FILL_OR_DROP" => Ok(Bounds::Drop),
            "PROMISE_IN_BOUNDS" => Ok(promised),
            mode => Err(self.unsupported("mode", mode)),
        }
    }

    fn fill(&self, dtype: DType) -> Result<Scalar> {
        match self.optional("fill_value") {
            Some(value) if value.0.ends_with(['j', ')']) && !value.0.starts_with("np.") => {
                crate::complex::real_literal(value.0, dtype)
            }
            Some(value) => value.scalar(dtype),
            None if dtype.is_float() => Ok(Scalar::from_f64(dtype, f64::NAN)),
            None => Ok(if dtype.is_signed() { Scalar::lowest(dtype) } else { Scalar::highest(dtype) }),
        }
    }

    fn scatter(&self, b: &mut Builder, x: Atom, starts: Atom, mut updates: Atom) -> Result<Atom> {
        let axes = self.slice_axes([
            "scatter_dims_to_operand_dims",
            "inserted_window_dims",
            "scatter_indices_batching_dims",
            "update_window_dims",
        ])?;
        let bounds = self.bounds(Bounds::Drop)?;
        // Each primitive but plain `scatter` has its operator in its name too.
        self.ignore(&["update_jaxpr", "update_consts"]);
        let combine = match (self.name, b.dtype(&x)) {
            ("scatter", _) => {
                ensure!(
                    self.programs("update_jaxpr").next().is_none(),
                    self.name,
                    "applying a function to the cells is not supported"
                );
                None
            }
            ("scatter-max", _) | ("scatter-add", DType::Bool) => Some(Monoid::Max),
            ("scatter-min", _) | ("scatter-mul", DType::Bool) => Some(Monoid::Min),
            ("scatter-mul", _) => Some(Monoid::Product),
            _ => Some(Monoid::Sum),
        };
        if self.name == "scatter-sub" {
            updates = b.map(Op::Neg, &[&updates])?;
        }
        lower::scatter_slices(b, x, &starts, &updates, &axes, bounds, combine)
    }
}
