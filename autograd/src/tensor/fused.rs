//! Functions of several equations that even eager code runs as one fused plan.

use std::sync::Arc;

use abaca_program::{Atom, Builder, CallKind, CustomRule, Emit, List, Mode, Primitive, Type};
use abaca_scalar::{DType, DefaultFloatMode};

use crate::cache::{Cache, EQUATION_BYTES};
use crate::{AnyTensor, Recorder, Result, Tensors};

type Key = (&'static str, List<u64>, List<Type>);

static CALLS: Cache<Key, Primitive> = Cache::new(8 << 20);
static BUILT: Cache<Key, Primitive> = Cache::new(8 << 20);

pub(crate) fn free_calls() {
    BUILT.clear();
    CALLS.clear();
}

/// From a list of tensors to one.
pub(super) type Formula<'a> = &'a dyn Fn(&[AnyTensor]) -> Result<AnyTensor>;

/// From a builder's inputs to its outputs.
pub(super) type Build<'a> = &'a dyn Fn(&mut Builder, &[Atom]) -> Result<Vec<Atom>>;

/// [`call`], with both formulas seeing `f32` in place of a half, so that a result is rounded once.
pub(super) fn fused(
    name: &'static str,
    parameters: &[u64],
    operands: &[&AnyTensor],
    body: Formula<'_>,
    tangent: Option<Formula<'_>>,
) -> Result<AnyTensor> {
    let tangent = tangent.map(|tangent| move |arguments: &[AnyTensor]| widened(tangent, arguments));
    let tangent = tangent.as_ref().map(|tangent| tangent as Formula<'_>);
    call(name, parameters, operands, &|operands| widened(body, operands), tangent)
}

/// Calls a function, which is recorded once for each name, parameters and types.
///
/// `body` takes the operands. `tangent`, if there is one, takes them, the result and their tangents.
pub(super) fn call(
    name: &'static str,
    parameters: &[u64],
    operands: &[&AnyTensor],
    body: Formula<'_>,
    tangent: Option<Formula<'_>>,
) -> Result<AnyTensor> {
    remembered(name, parameters, operands, &|types| {
        let (mut recorder, mut result) = (Recorder::default(), Vec::new());
        recorder.record(types, |operands| Ok(vec![body(&operands).inspect(|y| result.push(y.ty()))?]))?;
        if let Some(tangent) = tangent {
            recorder
                .record(&[types, &result[..], types].concat(), |arguments| Ok(vec![tangent(&arguments)?]))?;
        }
        let mut programs = recorder.finish()?.programs;
        let body = programs.remove(0);
        let rule = programs.pop().map(|program| CustomRule {
            name: name.into(),
            mode: Mode::Forward,
            program,
            constants: 0,
        });
        let kind = rule.map_or(CallKind::Plain, |rule| CallKind::Custom(Arc::new(rule)));
        Ok(Primitive::Call { body, kind })
    })
}

/// Applies the call that `make` gives for the operands' types. It is made once for a name, parameters and types.
pub(super) fn remembered(
    name: &'static str,
    parameters: &[u64],
    operands: &[&AnyTensor],
    make: &dyn Fn(&[Type]) -> Result<Primitive>,
) -> Result<AnyTensor> {
    let key = (name, parameters.into(), operands.iter().map(|operand| operand.ty()).collect());
    let call = CALLS.get_or_make(key, |(_, _, types)| {
        let call = make(types)?;
        let bytes = call.programs().iter().map(|program| (program.size() + 2) * EQUATION_BYTES).sum();
        Result::<_>::Ok((call, bytes))
    })?;
    Tensors.one(Primitive::clone(&call), operands)
}

/// Calls a function that is built once for each name, parameters and types.
pub(super) fn built(
    name: &'static str,
    parameters: &[u64],
    operands: &[&AnyTensor],
    build: Build<'_>,
) -> Result<Vec<AnyTensor>> {
    let key = (name, parameters.into(), operands.iter().map(|operand| operand.ty()).collect());
    let call = BUILT.get_or_make(key, |(_, _, types)| {
        // Its constants are computed here, and must not depend on the caller's rounding.
        let (_mode, mut b) = (DefaultFloatMode::enter(), Builder::new());
        let inputs: Vec<_> = types.iter().map(|ty| b.input(ty.clone())).collect();
        let outputs = build(&mut b, &inputs)?;
        let body = b.finish(&outputs)?.pruned()?;
        Result::<_>::Ok((Primitive::call(body.clone()), (body.size() + 2) * EQUATION_BYTES))
    })?;
    Ok(Tensors.emit(&call, operands.iter().map(|&operand| operand.clone()).collect())?.into_vec())
}

fn widened(formula: Formula<'_>, arguments: &[AnyTensor]) -> Result<AnyTensor> {
    let dtype = arguments[0].dtype();
    if !dtype.is_half() {
        return formula(arguments);
    }
    let arguments =
        arguments.iter().map(|argument| argument.convert(DType::F32)).collect::<Result<Vec<_>>>()?;
    formula(&arguments)?.convert(dtype)
}

/// A [`Formula`] written once with typed tensors, for whichever of `f32` and `f64` it is given.
macro_rules! formula {
    (|$($x:pat_param),+| $body:expr) => {
        &|arguments: &[$crate::AnyTensor]| {
            if arguments[0].dtype() == abaca_scalar::DType::F64 {
                $crate::tensor::fused::formula!(@typed f64, arguments, $($x),+ => $body)
            } else {
                $crate::tensor::fused::formula!(@typed f32, arguments, $($x),+ => $body)
            }
        }
    };
    (@typed $t:ty, $arguments:ident, $($x:pat_param),+ => $body:expr) => {{
        let [$($x),+] = &std::array::from_fn(|position| $crate::Tensor::<$t>::wrap($arguments[position].clone()));
        let result: $crate::Tensor<$t> = $body;
        Ok(result.any)
    }};
}

pub(super) use formula;
