//! Programs made ready to run many times, with exactly the eager executor's bits.
//!
//! The folders follow the pipeline. For `sum(exp(x - max(x, 1)), 1)` on `[4096, 1024]`:
//!
//! | Stage | What it does | For the example |
//! | --- | --- | --- |
//! | `lower` | inlines, folds views and constants, shares equal nodes, hoists out of loops | `m = max x; d = sub x m; e = exp d; s = sum e` |
//! | `live` | drops what no output needs | |
//! | `fuse` | groups nodes into blocks of rows, and maps into loops | `blocks of 8 rows { max; map(sub exp); sum }` |
//! | `dissolve` | writes nodes of a few elements, and their loops, as functions of scalars | nothing is that small |
//! | `emit` | plans each kernel and each buffer | one kernel, 32 KB of scratch for `e` |

pub(crate) mod attention;
mod borrowed;
mod design;
mod dissolve;
mod emit;
mod explain;
mod folded;
mod fuse;
mod graph;
mod host;
mod journal;
mod live;
mod lower;
mod profile;
mod run;
#[cfg(test)]
mod tests;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use abaca_program::{Program, Type};
use abaca_scalar::DType;
use abaca_shape::Layout;
use smallvec::SmallVec;

pub use self::attention::attention_alone;
use self::design::Design;
use self::emit::Emitted;
use self::folded::Folded;
use self::host::Duties;
pub(crate) use self::lower::pad_order;
use crate::{Array, Result, SharedLayout};

/// About what one equation of a program takes, with its operands and its result's type.
pub const EQUATION_BYTES: usize = 320;

type Marks = SmallVec<[bool; 16]>;

/// A program, fused and with its memory planned. Any number of threads can run one at once.
#[derive(Debug)]
pub struct Plan {
    program: Arc<Program>,
    /// How many of the program's first inputs are fixed.
    fixed: usize,
    /// The types of the other inputs.
    parameters: Vec<Type>,
    /// The type and layout of each output that is an array.
    results: Vec<Option<(DType, SharedLayout)>>,
    /// Which of those inputs are read.
    needed: Marks,
    /// The fixed inputs, and then what was computed from them. Each is contiguous.
    constants: Vec<Array>,
    folded: Folded,
    duties: Duties,
    /// The routine that leaves every argument intact.
    plain: Emitted,
    bytes: usize,
    /// The arguments that a run may overwrite, and those that one may which must keep them on an error.
    reusable: [Marks; 2],
    reusing: Mutex<Vec<(Marks, Arc<Emitted>)>>,
    /// It is kept for the first run, which may need a routine of its own.
    design: Mutex<Option<Design>>,
    has_design: AtomicBool,
}

impl Plan {
    /// Plans a program.
    ///
    /// # Errors
    /// If memory for its constants runs out.
    pub fn new(program: &Arc<Program>) -> Result<Self> {
        Self::with_constants(program, Vec::new())
    }

    /// Plans a program whose first inputs are always `constants`. What depends on them alone, such as
    /// a matrix in the layout that a product wants, is computed once.
    ///
    /// # Errors
    /// If the constants do not have those inputs' types, or memory runs out.
    pub fn with_constants(program: &Arc<Program>, constants: Vec<Array>) -> Result<Self> {
        Self::sharing(program, constants, &[])
    }

    /// Whether it has computed constants that another plan could share.
    pub fn has_folded(&self) -> bool {
        !self.folded.is_empty()
    }

    /// About how much memory the plan itself holds, less what it shares.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// [`with_constants`](Self::with_constants), sharing what `others` have computed from the same ones.
    pub fn sharing(program: &Arc<Program>, constants: Vec<Array>, others: &[Arc<Self>]) -> Result<Self> {
        let (fixed, types) = (constants.len(), program.input_types());
        let given: Vec<_> = constants
            .iter()
            .map(|array| array.ty().into())
            .chain(types.iter().skip(fixed).cloned())
            .collect();
        program.check_arguments(given.into_iter())?;
        let (program, others) = (program.pruned()?, Vec::from_iter(others.iter().map(|other| &other.folded)));
        let mut design = Design::new(&program, constants, &others)?;
        let (plain, kernel_bytes) =
            crate::kernel::counting(|| design.emit(&vec![false; types.len() - fixed]));
        let (folded, reusable) =
            (std::mem::take(&mut design.graph.folded), design.reusable(fixed..types.len()));
        let result =
            |ty: &Type| ty.as_array().map(|ty| (ty.dtype, Layout::contiguous(ty.shape.clone()).into()));
        let may_reuse = reusable.iter().any(|marks| marks.contains(&true));
        Ok(Self {
            fixed,
            parameters: types[fixed..].to_vec(),
            results: program.output_types().iter().map(result).collect(),
            needed: design.live.needed[fixed..types.len()].into(),
            constants: design.graph.constants.clone(),
            duties: Duties::new(&design.graph, &design.live),
            plain: plain?,
            bytes: program.size() * EQUATION_BYTES + design.emitted_bytes() + kernel_bytes + folded.bytes,
            folded,
            reusable,
            reusing: Mutex::default(),
            design: Mutex::new(may_reuse.then_some(design)),
            has_design: may_reuse.into(),
            program,
        })
    }

    /// Its design once more.
    fn redesign(&self) -> Result<Design> {
        Design::new(&self.program, self.constants[..self.fixed].to_vec(), &[&self.folded])
    }

    fn constant_bytes(&self, index: usize) -> &[u8] {
        self.constants[index].contiguous_bytes().ok().flatten().expect("a constant is dense and contiguous")
    }
}
