//! JAX's convolution and windowed reductions.

use std::sync::Arc;

use abaca_program::lower::{self, Window, inverse};
use abaca_program::{Atom, Builder, Emit, Program, Reduction, Result, ensure, jvp, vjp};
use abaca_scalar::{DType, Monoid, Op};
use abaca_shape::Axes;

use crate::bind::{Bind, Lowered};

impl Bind<'_> {
    pub(crate) fn windowed(&self, b: &mut Builder) -> Lowered {
        let result = match (self.name, self.operands) {
            ("conv_general_dilated", &[x, kernel]) => {
                self.multiplied(b, x, kernel, |b, x, kernel| self.conv(b, x, kernel))?
            }
            ("reduce_window_sum", [x]) => {
                lower::pool(b, Reduction::Fold(Monoid::Sum), x, &self.pool_windows()?)?
            }
            ("reduce_window_max" | "reduce_window_min", &[x]) => {
                let pool = self.first_extreme(b, x, self.name.ends_with("max"))?;
                b.inline(&pool, &[x])?[0]
            }
            // These two are JAX's derivatives of pooling, so they are ours.
            ("select_and_scatter_add" | "select_and_gather_add", &[derivative, x]) => {
                // Only floats have derivatives, and an `f64` holds a narrow integer exactly.
                let dtype = b.dtype(&x);
                let float = if dtype.is_float() || dtype.size() == 8 { dtype } else { DType::F64 };
                let (derivative, x) = (b.convert(&derivative, float)?, b.convert(&x, float)?);
                let pool = match self.get("select_prim")?.0 {
                    order @ ("ge" | "le") => self.first_extreme(b, x, order == "ge")?,
                    other => return Err(self.unsupported("select_prim", other)),
                };
                let rule =
                    if self.name.contains("scatter") { vjp(&pool, &[true]) } else { jvp(&pool, &[true]) };
                let result = b.inline(&*rule?, &[x, derivative])?[1];
                let whole = b.convert(&result, if float == dtype { dtype } else { DType::I64 })?;
                b.convert(&whole, dtype)?
            }
            ("reduce_window", _) => {
                let ((xs, seeds), windows) = (self.split(self.types.len())?, self.pool_windows()?);
                let views = xs
                    .iter()
                    .zip(seeds)
                    .map(|(x, seed)| lower::windows(b, x, seed, &windows))
                    .collect::<Result<Vec<_>>>()?;
                let (views, mut axes): (Vec<_>, Vec<_>) = views.into_iter().unzip();
                return self.reduce_with(b, &views, seeds, &axes.pop().unwrap_or_default()).map(Some);
            }
            _ => return Ok(None),
        };
        Ok(Some(vec![result]))
    }

    /// Windows of these sizes, with the dilations of the input and of the window in these parameters.
    fn windows(&self, sizes: &[usize], [spread, dilation]: [&str; 2]) -> Result<Vec<Window>> {
        let each =
            |key| self.optional(key).map_or(Ok(Axes::from_elem(1, sizes.len())), |numbers| numbers.axes());
        let (steps, spreads, dilations, paddings) =
            (each("window_strides")?, each(spread)?, each(dilation)?, self.get("padding")?.paddings()?);
        let fits = [steps.len(), spreads.len(), dilations.len(), paddings.len()] == [sizes.len(); 4]
            && !spreads.contains(&0);
        ensure!(fits, self.name, "its parameters do not describe {} axes", sizes.len());
        let window = |(i, mut padding): (usize, lower::SignedPadding)| {
            padding.interior = spreads[i] - 1;
            Window { size: sizes[i], step: steps[i], dilation: dilations[i], padding }
        };
        Ok(paddings.into_iter().enumerate().map(window).collect())
    }

    fn pool_windows(&self) -> Result<Vec<Window>> {
        self.windows(&self.get("window_dimensions")?.axes()?, ["base_dilation", "window_dilation"])
    }

    /// Pooling of an array like `x`, whose derivative goes to each window's first winner.
    fn first_extreme(&self, b: &Builder, x: Atom, greatest: bool) -> Result<Arc<Program>> {
        let windows = self.pool_windows()?;
        Builder::build(&[b.type_of(&x)], |b, x| {
            let pooled = if greatest {
                lower::pool(b, Reduction::FirstMax, &x[0], &windows)?
            } else if b.dtype(&x[0]).is_float() {
                let negated = b.map(Op::Neg, &[&x[0]])?;
                let pooled = lower::pool(b, Reduction::FirstMax, &negated, &windows)?;
                b.map(Op::Neg, &[&pooled])?
            } else {
                lower::pool(b, Reduction::Fold(Monoid::Min), &x[0], &windows)?
            };
            Ok(vec![pooled])
        })
    }

    fn conv(&self, b: &mut Builder, x: Atom, kernel: Atom) -> Result<Atom> {
        let numbers = self.get("dimension_numbers")?;
        let (input, weights, output) =
            (numbers.field("lhs_spec")?, numbers.field("rhs_spec")?, numbers.field("out_spec")?);
        let rank = input.len();
        ensure!(
            rank >= 2 && weights.len() == rank && output.len() == rank,
            self.name,
            "its dimension numbers differ in rank"
        );
        let channels_last = |spec: &[usize]| [&spec[..1], &spec[2..], &spec[1..2]].concat();
        let mut x = b.transpose(&x, &channels_last(&input))?;
        let kernel = b.transpose(&kernel, &[&weights[2..], &[weights[1], weights[0]]].concat())?;
        let (mut groups, batch_groups) =
            (self.get("feature_group_count")?.number()?, self.get("batch_group_count")?.number::<usize>()?);
        if batch_groups > 1 {
            // Each group of the batch becomes a group of channels.
            let shape = b.shape(&x);
            let (batch, space) = (shape[0] / batch_groups, &shape[1..rank - 1]);
            x = b.reshape(&x, &[&[batch_groups, batch], &shape[1..]].concat())?;
            x = lower::move_axis(b, &x, 0, rank - 1)?;
            x = b.reshape(&x, &[&[batch], space, &[batch_groups * shape[rank - 1]]].concat())?;
            groups = batch_groups;
        }
        let windows = self.windows(&b.shape(&kernel)[..rank - 2], ["lhs_dilation", "rhs_dilation"])?;
        let result = lower::conv_grouped(b, &x, &kernel, &windows, groups)?;
        b.transpose(&result, &inverse(&channels_last(&output)))
    }
}
