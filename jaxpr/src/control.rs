//! JAX's calls, branches and loops.

use std::sync::Arc;

use abaca_program::lower::expand_dims;
use abaca_program::{
    Atom, Builder, CallKind, Emit, Error, Failure, Foreign, Primitive, Reduction, Result, Type, ensure,
};
use abaca_scalar::{Monoid, Op};
use abaca_shape::Axes;

use crate::bind::{Bind, Lowered};
use crate::parameters::Python;

/// A called jaxpr of up to this many equations is inlined. A larger one stays shared, so that a
/// program's size stays in proportion to its text.
const INLINED: usize = 64;
/// A complex operation is dozens of real ones, and a call that stays must interleave the parts.
const COMPLEX_INLINED: usize = 1024;

impl Bind<'_> {
    pub(crate) fn control(&self, b: &mut Builder) -> Lowered {
        let operands = || [self.captured, self.operands].concat();
        let primitive = match self.name {
            "jit" | "pjit" | "closed_call" | "core_call" => {
                let body = self.program("jaxpr").or_else(|_| self.program("call_jaxpr"))?;
                if self.has_complex() && body.equations().len() <= COMPLEX_INLINED {
                    return body.eval(&mut b.forwarding(), operands()).map(Some);
                }
                if body.equations().len() <= INLINED {
                    return b.inline(body, &operands()).map(Some);
                }
                Primitive::call(body.clone())
            }
            "remat2" | "checkpoint" => {
                Primitive::Call { body: self.program("jaxpr")?.clone(), kind: CallKind::Checkpoint }
            }
            "custom_call" | "custom_jvp_call" | "custom_vjp_call" => self.custom()?,
            "cond" => {
                let (index, rest) = self.split(1)?;
                let branches = Primitive::Cond(self.programs("branches").cloned().collect());
                return Ok(Some(b.apply(branches, &[index, self.captured, rest].concat())?.to_vec()));
            }
            "fail" => self.failure()?,
            "refused" => return Err(Error::invalid(self.get("name")?.string(), self.get("why")?.string())),
            "pure_callback" | "io_callback" | "debug_callback" | "debug_print" => {
                return Err(Error::invalid(self.name, "a program cannot call back into Python"));
            }
            "platform_index" => {
                let platforms = self.get("platforms")?.items()?;
                let ours = platforms.iter().position(|platform| {
                    platform.is_none() || platform.0.split(['"', '\'']).any(|name| name == "cpu")
                });
                ensure!(ours.is_some(), self.name, "there is no branch for the CPU");
                return Ok(ours.map(|index| vec![Atom::Literal((index as i32).into())]));
            }
            "scan" => Primitive::Scan {
                body: self.program("jaxpr")?.clone(),
                length: self.get("length")?.number()?,
                constants: self.captured.len().saturating_add(self.get("num_consts")?.number()?),
                carries: self.get("num_carry")?.number()?,
                reverse: self.get("reverse")?.flag()?,
            },
            "while" => self.while_loop(b)?,
            _ => return Ok(None),
        };
        Ok(Some(b.apply(primitive, &operands())?.to_vec()))
    }

    /// A check that has failed, as Equinox's `error_if` makes. The operand picks the error's message.
    fn failure(&self) -> Result<Primitive> {
        let name = self.get("name")?.string();
        let arm = |message: Python<'_>| {
            let kernel = Arc::new(Failure(message.string().to_owned()));
            let fail =
                Foreign { name: name.to_owned(), operands: Vec::new(), results: self.types.to_vec(), kernel };
            Builder::build(&[], |b, _| Ok(b.apply(Primitive::Foreign(fail.into()), &[])?.to_vec()))
        };
        Ok(Primitive::Cond(self.get("messages")?.items()?.into_iter().map(arm).collect::<Result<_>>()?))
    }

    /// JAX gives the condition and the body their own constants; here both take them all. Under `jax.vmap`
    /// the condition is an array: the loop goes on while any of it holds, and the other rows stand still.
    fn while_loop(&self, b: &Builder) -> Result<Primitive> {
        let (captured, tested) = (self.captured.len(), self.get("cond_nconsts")?.number::<usize>()?);
        let own = self.split(tested.saturating_add(self.get("body_nconsts")?.number()?))?.0.len();
        let (first, constants) = (captured + tested, captured + own);
        let (types, test, step) = (
            b.types_of(&[self.captured, self.operands].concat())?,
            self.program("cond_jaxpr")?,
            self.program("body_jaxpr")?,
        );
        let [Type::Array(flags)] = &test.output_types()[..] else {
            return Err(Error::invalid(self.name, "the condition must be one array"));
        };
        let live = |b: &mut Builder, all: &[Atom]| {
            Ok::<_, Error>(b.inline(test, &[&all[..first], &all[constants..]].concat())?[0])
        };
        let condition = Builder::build(&types, |b, all| {
            let live = live(b, all)?;
            Ok(vec![b.reduce(
                Reduction::Fold(Monoid::Max),
                &live,
                &(0..flags.shape.rank()).collect::<Axes>(),
            )?])
        })?;
        let body = Builder::build(&types, |b, all| {
            if flags.shape.is_empty() {
                return b.inline(step, &[&all[..captured], &all[first..]].concat());
            }
            let live = live(b, all)?;
            let pick = |b: &mut Builder, yes: &Atom, no: &Atom| {
                let live =
                    expand_dims(b, &live, &(flags.shape.rank()..b.shape(no).rank()).collect::<Axes>())?;
                b.map(Op::Select, &[&live, yes, no])
            };
            let mut guarded = [&all[..captured], &all[first..constants]].concat();
            for carry in &all[constants..] {
                let stopped = b.one(Primitive::StopGradient, &[carry])?;
                guarded.push(pick(b, carry, &stopped)?);
            }
            b.inline(step, &guarded)?
                .iter()
                .zip(&all[constants..])
                .map(|(next, carry)| pick(b, next, carry))
                .collect()
        })?;
        Ok(Primitive::While { condition, body, constants })
    }
}
