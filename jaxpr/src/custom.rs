//! Calls that have a derivative rule of their own.

use std::sync::Arc;

use abaca_program::formula::Term;
use abaca_program::{Atom, Builder, CallKind, CustomRule, Emit, Mode, Primitive, Program, Result};
use abaca_scalar::Op;

use crate::bind::Bind;
use crate::reader::lost;

impl Bind<'_> {
    /// An exported `custom_call` has its rule, or says why not. A printed call has only the rule's name.
    pub(crate) fn custom(&self) -> Result<Primitive> {
        self.ignore(&["jvp", "fwd", "bwd", "symbolic_zeros"]);
        let name = self.optional("name").map_or(self.name, |name| name.string());
        let constants = self.optional("num_consts").map_or(Ok(0), |count| count.number())?;
        let constants = self.captured.len() + self.split(constants)?.0.len();
        let rules = [("vjp_jaxpr", Mode::Reverse), ("jvp_jaxpr", Mode::Forward)];
        let kind = match rules.into_iter().find_map(|(key, mode)| Some((self.programs(key).next()?, mode))) {
            Some((program, mode)) => rule(name, mode, program.clone(), constants),
            None => {
                let why = match (self.optional("why"), &self.rule_fault) {
                    (Some(why), _) => why.string().to_owned(),
                    (_, Some(fault)) => format!("its rule cannot be run: {fault}"),
                    _ => lost("its custom rule"),
                };
                CallKind::Opaque { name: name.into(), why: why.into() }
            }
        };
        Ok(Primitive::Call { body: self.program("call_jaxpr")?.clone(), kind })
    }
}

pub(crate) fn rule(name: &str, mode: Mode, program: Arc<Program>, constants: usize) -> CallKind {
    CallKind::Custom(Arc::new(CustomRule { name: name.into(), mode, program, constants }))
}

/// `log(exp(x) + exp(y))` of two arrays of one type, with the rule that keeps infinities from giving NaN.
pub(crate) fn log_add_exp(b: &mut Builder, x: Atom, y: Atom) -> Result<Atom> {
    let ty = b.type_of(&x);
    let body = Builder::build(&vec![ty.clone(); 2], |b, inputs| {
        b.formula(|f| {
            let (x, y) = (f.term(inputs[0]), f.term(inputs[1]));
            let gap = x - y;
            let sum = x.zip(Op::Max, y) + (-gap.map(Op::Abs)).map(Op::Exp).map(Op::Log1p);
            vec![gap.is_nan().select(x + y, sum).atom]
        })
    })?;
    let tangent = Builder::build(&vec![ty; 5], |b, inputs| {
        b.formula(|f| {
            let [x, y, sum, tx, ty] = std::array::from_fn(|i| f.term(inputs[i]));
            vec![(tx * share(x, sum) + ty * share(y, sum)).atom]
        })
    })?;
    b.one(Primitive::Call { body, kind: rule("logaddexp", Mode::Forward, tangent, 0) }, &[&x, &y])
}

/// An operand's share of a sum of exponentials. An infinite operand takes it all.
fn share<'f>(x: Term<'f>, sum: Term<'f>) -> Term<'f> {
    let finite = |x: Term<'f>| x.equals(f64::INFINITY).select(x.number(0.0), x);
    (finite(x) - finite(sum)).map(Op::Exp)
}
