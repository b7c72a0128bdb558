//! JAX's calls, branches and loops.

use super::custom;
use super::reader::{Bind, Lowered};
use crate::error::ensure;
use crate::{Atom, Builder, CallKind, Primitive};

/// A called jaxpr of up to this many equations is inlined. A larger one stays shared, so that a
/// program's size stays in proportion to its text.
const INLINED: usize = 64;

impl Bind<'_> {
    pub(super) fn control(&self, b: &mut Builder) -> Lowered {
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
                Primitive::Call { body, kind: kind.unwrap_or_else(|| CallKind::Opaque(name.into())) }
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
            "while" => {
                // JAX gives the condition and the body their own constants; here both take them all.
                let first: usize = self.get("cond_nconsts")?.number()?;
                let constants =
                    self.split(first.saturating_add(self.get("body_nconsts")?.number()?))?.0.len();
                let types = b.types_of(self.operands)?;
                let (condition, body) = (self.program("cond_jaxpr")?, self.program("body_jaxpr")?);
                let condition = Builder::build(&types, |b, all| {
                    b.inline(condition, &[&all[..first], &all[constants..]].concat())
                })?;
                Primitive::While {
                    condition,
                    body: Builder::build(&types, |b, all| b.inline(body, &all[first..]))?,
                    constants,
                }
            }
            _ => return Ok(None),
        };
        Ok(Some(b.apply(primitive, self.operands)?.to_vec()))
    }
}
