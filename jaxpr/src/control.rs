//! JAX's calls, branches and loops.

use abaca_program::lower::expand_dims;
use abaca_program::{Atom, Builder, CallKind, Emit, Error, Primitive, Reduction, Result, Type, ensure};
use abaca_scalar::{Monoid, Op};
use abaca_shape::Axes;

use crate::custom;
use crate::reader::{Bind, Lowered};

/// A called jaxpr of up to this many equations is inlined. A larger one stays shared, so that a
/// program's size stays in proportion to its text.
const INLINED: usize = 64;

impl Bind<'_> {
    pub(crate) fn control(&self, b: &mut Builder) -> Lowered {
        let primitive = match self.name {
            "jit" | "pjit" | "closed_call" | "core_call" => {
                let body = self.program("jaxpr").or_else(|_| self.program("call_jaxpr"))?;
                if body.size() <= INLINED {
                    return b.inline(body, self.operands).map(Some);
                }
                Primitive::call(body.clone())
            }
            "remat2" | "checkpoint" => {
                Primitive::Call { body: self.program("jaxpr")?.clone(), kind: CallKind::Checkpoint }
            }
            "custom_jvp_call" | "custom_vjp_call" => {
                let (body, name) = (
                    self.program("call_jaxpr")?.clone(),
                    self.optional("name").map_or(self.name, |name| name.0),
                );
                let kind = custom::known(name, self.optional("jvp").map(|rule| rule.0), &body)?;
                Primitive::Call {
                    body,
                    kind: kind.unwrap_or_else(|| CallKind::Opaque {
                        name: name.into(),
                        why: "its custom derivative rule is not known".into(),
                    }),
                }
            }
            "cond" => Primitive::Cond(self.programs("branches").cloned().collect()),
            "platform_index" => {
                let platforms = self.get("platforms")?.items()?;
                let ours =
                    platforms.iter().position(|platform| platform.is_none() || platform.0.contains("'cpu'"));
                ensure!(ours.is_some(), self.name, "there is no branch for the CPU");
                return Ok(ours.map(|index| vec![Atom::Literal((index as i32).into())]));
            }
            "scan" => Primitive::Scan {
                body: self.program("jaxpr")?.clone(),
                length: self.get("length")?.number()?,
                constants: self.get("num_consts")?.number()?,
                carries: self.get("num_carry")?.number()?,
                reverse: self.get("reverse")?.flag()?,
            },
            "while" => self.while_loop(b)?,
            _ => return Ok(None),
        };
        Ok(Some(b.apply(primitive, self.operands)?.to_vec()))
    }

    /// JAX gives the condition and the body their own constants; here both take them all. Under `jax.vmap`
    /// the condition is an array: the loop goes on while any of it holds, and the other rows stand still.
    fn while_loop(&self, b: &Builder) -> Result<Primitive> {
        let first: usize = self.get("cond_nconsts")?.number()?;
        let constants = self.split(first.saturating_add(self.get("body_nconsts")?.number()?))?.0.len();
        let (types, test, step) =
            (b.types_of(self.operands)?, self.program("cond_jaxpr")?, self.program("body_jaxpr")?);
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
                return b.inline(step, &all[first..]);
            }
            let live = live(b, all)?;
            let pick = |b: &mut Builder, yes: &Atom, no: &Atom| {
                let live =
                    expand_dims(b, &live, &(flags.shape.rank()..b.shape(no).rank()).collect::<Axes>())?;
                b.map(Op::Select, &[&live, yes, no])
            };
            let mut guarded = all[first..constants].to_vec();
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
