//! The kernels that both executors launch, in one cache that is keyed by what they do.
//!
//! So the layers of a model share their kernels and machine code, and so do its plans for other lengths, whose blocks of
//! rows are alike.

use std::cell::Cell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use abaca_kernels::machine::{Assemble, Formula, Map};
use abaca_kernels::routine::{Grid, Place};
use abaca_kernels::{
    Cumulative, Dot, Gather, GatherScatter, Kernel, Matrices, Operand, Reduce, Scatter, Sort,
};
use abaca_program::{List, Primitive, Reduction, Type};
use abaca_scalar::{Backend, DType, Monoid};
use abaca_shape::{Bounds, Layout};
use abaca_storage::Cache;
use rustc_hash::FxBuildHasher;

use crate::{Array, Error, Result, SharedLayout, depthwise};

/// With its operands' types and layouts, all that a kernel depends on.
#[derive(Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// A primitive whose result is row-major, and is not among the key's operands.
    Eager(Primitive),
    Primitive(Primitive),
    /// A product whose third operand has a factor for each `run` elements of the second.
    ScaledDot {
        inner: usize,
        run: usize,
    },
    GatherScatter([Bounds; 2], Option<Monoid>),
    /// A fused loop, whether it is machine code where it can be, and any parts as [`Assemble::computing`] takes them.
    Map(Formula, bool, Vec<(usize, Layout)>),
    /// Stages over blocks of rows, with what tells one group from another as numbers, and each scatter's inputs and kind.
    Blocks(Grid, Vec<Place>, Vec<usize>, Vec<(Vec<Operand>, Bounds, Option<Monoid>)>),
}

pub struct Planned {
    pub kernel: Arc<dyn Kernel>,
    /// The type and layout of its first output.
    pub result: (DType, SharedLayout),
}

/// A kernel is planned for the back end that is active.
type Key = (Work, Vec<Operand>, Backend);

static KERNELS: Cache<Key, Planned> = Cache::new(32 << 20);

/// About what a kernel and its key take, with a page of machine code. None grows with its operands.
const KERNEL_BYTES: usize = 8 << 10;

thread_local!(static PLANNED_BYTES: Cell<usize> = const { Cell::new(0) });

/// What `work` gives, and about the bytes of the kernels that it had to plan.
pub fn counting<R>(work: impl FnOnce() -> R) -> (R, usize) {
    let before = PLANNED_BYTES.get();
    (work(), PLANNED_BYTES.get().wrapping_sub(before))
}

pub fn free_kernels() {
    KERNELS.clear();
}

fn planned(kernel: Arc<dyn Kernel>) -> Planned {
    let Operand { dtype, layout } = kernel.outputs()[0].clone();
    Planned { kernel, result: (dtype, layout.into()) }
}

/// The kernel of some work on its inputs and then its outputs. `make` plans it, unless that has been done.
pub fn shared_with(
    work: Work,
    operands: Vec<Operand>,
    make: impl FnOnce(&Work, &[Operand]) -> Result<Arc<dyn Kernel>>,
) -> Result<Arc<dyn Kernel>> {
    let make = |(work, operands, _): &Key| {
        // A group keeps its stages' kernels, and a long formula has long code.
        let parts = match work {
            Work::Blocks(_, places, ..) => places.len(),
            Work::Map(formula, ..) => formula.cost().div_ceil(32),
            _ => 1,
        };
        let bytes = parts.max(1) * KERNEL_BYTES;
        PLANNED_BYTES.set(PLANNED_BYTES.get().wrapping_add(if matches!(work, Work::Blocks(..)) {
            KERNEL_BYTES
        } else {
            bytes
        }));
        Ok::<_, Error>((planned(make(work, operands)?), bytes))
    };
    Ok(KERNELS.get_or_make((work, operands, Backend::active()), make)?.kernel.clone())
}

/// [`shared_with`] for work that is no group.
pub fn shared(work: Work, operands: Vec<Operand>) -> Result<Arc<dyn Kernel>> {
    shared_with(work, operands, |work, operands| {
        let (output, inputs) = operands.split_last().expect("a kernel has an output");
        Ok(match (work, inputs) {
            (Work::Primitive(primitive), _) => plan(primitive, inputs, output.clone())?,
            (&Work::ScaledDot { inner, run }, [x, y, factors]) => {
                Arc::new(Dot::scaled([x.clone(), y.clone()], (factors.clone(), run), output.clone(), inner)?)
            }
            (&Work::GatherScatter(bounds, combine), [_, table, indices, sources]) => {
                Arc::new(GatherScatter::new(
                    [table, indices, sources].map(Operand::clone),
                    bounds,
                    combine,
                    output.clone(),
                )?)
            }
            (Work::Map(formula, _, parts), _) if !parts.is_empty() => {
                Arc::new(Assemble::computing(formula, operands.to_vec(), parts.clone())?)
            }
            (Work::Map(formula, true, _), _) => Arc::new(Map::compiled(formula, operands.to_vec())?),
            (Work::Map(formula, false, _), _) => Arc::new(Map::new(formula, operands.to_vec())?),
            _ => unreachable!("{work:?} is planned by its caller"),
        })
    })
}

/// The kernel of a primitive on these arrays, which it checks. It builds no key unless it must plan.
#[inline]
pub fn eager(primitive: &Primitive, arrays: &[&Array]) -> Result<Arc<Planned>> {
    let mut hasher = FxBuildHasher.build_hasher();
    primitive.hash(&mut hasher);
    for (dtype, layout) in arrays.iter().map(|array| (array.dtype(), array.layout())) {
        dtype.hash(&mut hasher);
        layout.shape().iter().zip(layout.strides()).for_each(|axis| axis.hash(&mut hasher));
        layout.offset().hash(&mut hasher);
    }
    let hash = hasher.finish();
    let fits = |(work, operands, backend): &Key| {
        let is_alike =
            |(old, new): (&Operand, &&Array)| old.dtype == new.dtype() && old.layout == *new.layout();
        matches!(work, Work::Eager(old) if old == primitive)
            && *backend == Backend::active()
            && operands.len() == arrays.len()
            && operands.iter().zip(arrays).all(is_alike)
    };
    KERNELS.find(hash, fits).map_or_else(|| plan_eager(primitive, arrays, hash), Ok)
}

#[cold]
fn plan_eager(primitive: &Primitive, arrays: &[&Array], hash: u64) -> Result<Arc<Planned>> {
    let operands: Vec<_> = arrays.iter().map(|array| array.operand()).collect();
    let types: List<Type> = arrays.iter().map(|array| array.ty().into()).collect();
    let Some(Type::Array(ty)) = primitive.infer(&types)?.pop() else { return Err(no_kernel(primitive)) };
    let output = match primitive {
        Primitive::Scatter { .. } => operands[0].clone(),
        _ => Operand::contiguous(ty.dtype, ty.shape),
    };
    // A kernel may see its output in another shape.
    let result = (output.dtype, output.layout.clone().into());
    let planned = Arc::new(Planned { kernel: plan(primitive, &operands, output)?, result });
    KERNELS.insert(
        hash,
        (Work::Eager(primitive.clone()), operands, Backend::active()),
        planned.clone(),
        KERNEL_BYTES,
    );
    Ok(planned)
}

/// A scatter updates its output in place, so its first operand is not among its kernel's inputs.
fn plan(primitive: &Primitive, inputs: &[Operand], output: Operand) -> Result<Arc<dyn Kernel>> {
    Ok(match (primitive, inputs) {
        (Primitive::Reduce { reduction, axes }, [x]) => {
            Arc::new(Reduce::new(kernel_reduction(*reduction), x.clone(), axes, output)?)
        }
        (&Primitive::Cumulative { monoid, axis }, [x]) => {
            Arc::new(Cumulative::new(monoid, x.clone(), axis, output)?)
        }
        (&Primitive::Sort(axis), [x]) => Arc::new(Sort::values(x.clone(), axis, output)?),
        (&Primitive::Argsort(axis), keys) => Arc::new(Sort::positions(keys, axis, output)?),
        (&Primitive::Dot { batch, inner }, [x, y]) => {
            Arc::new(Dot::new(x.clone(), y.clone(), output, batch, inner)?)
        }
        (Primitive::Conv(axes), [x, kernel]) => Arc::new(depthwise::plan(axes, [x, kernel], &output)?),
        (&Primitive::Matrix(op), _) => Arc::new(Matrices::new(op, inputs)?),
        (&Primitive::Gather { axis, bounds }, [x, indices @ ..]) => {
            Arc::new(Gather::new(x.clone(), indices, axis, bounds, output)?)
        }
        (&Primitive::Scatter { axis, bounds, combine }, [_, updates, indices @ ..]) => {
            Arc::new(Scatter::new(updates.clone(), indices, axis, bounds, combine, output)?)
        }
        _ => return Err(no_kernel(primitive)),
    })
}

fn no_kernel(primitive: &Primitive) -> Error {
    Error::invalid(primitive.name(), "it has no kernel")
}

pub fn kernel_reduction(reduction: Reduction) -> abaca_kernels::Reduction {
    match reduction {
        Reduction::Fold(monoid) => monoid.into(),
        Reduction::FirstMax => Monoid::Max.into(),
        Reduction::ArgMin => abaca_kernels::Reduction::ArgMin,
        Reduction::ArgMax => abaca_kernels::Reduction::ArgMax,
    }
}
