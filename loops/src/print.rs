//! A function as text.

use std::fmt::{self, Display, Formatter};

use crate::ir::{BlockId, Control, Flow, Kind, Place};
use crate::{Function, Value};

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.write_block(f, 0, 0)
    }
}

impl Function {
    fn name(&self, value: Value) -> String {
        if let Kind::Constant(number) = self[value].kind {
            number.to_string()
        } else {
            format!("v{}", value.0)
        }
    }

    fn names(&self, values: &[Value]) -> String {
        values.iter().map(|&value| self.name(value)).collect::<Vec<_>>().join(" ")
    }

    fn address(&self, place: Place) -> String {
        let base = self.base(place);
        let terms: String =
            base.terms.iter().map(|(position, stride)| format!(" + v{} * {stride}", position.0)).collect();
        format!("{:?}{}[{}{terms}]", self.storage(place), base.buffer, place.offset).to_lowercase()
    }

    fn write_block(&self, f: &mut Formatter<'_>, block: BlockId, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        for &value in &self.blocks[block] {
            let (instruction, operands) = (&self[value], self.names(&self[value].operands));
            let what = match instruction.kind {
                Kind::Store(place) => {
                    writeln!(f, "{indent}{} = {operands}", self.address(place))?;
                    continue;
                }
                Kind::Control(index) => {
                    self.write_control(f, &self.controls[index], &operands, depth)?;
                    continue;
                }
                Kind::Apply(op) => op.to_string(),
                Kind::MulAdd => "mul_add".into(),
                Kind::Load(place) => self.address(place),
                Kind::Position { extent, outside } => {
                    format!("position[{extent}, {outside:?}]").to_lowercase()
                }
                kind => format!("{kind:?}").to_lowercase(),
            };
            writeln!(
                f,
                "{}",
                format!("{indent}v{}:{} = {what} {operands}", value.0, instruction.dtype).trim_end()
            )?;
        }
        Ok(())
    }

    fn write_control(
        &self,
        f: &mut Formatter<'_>,
        control: &Control,
        operands: &str,
        depth: usize,
    ) -> fmt::Result {
        let (indent, phis) = ("  ".repeat(depth), self.names(&control.phis));
        match control.flow {
            Flow::Loop { counter: Some((counter, trips)), .. } => {
                writeln!(f, "{indent}for v{} in 0..{trips}, carrying ({phis}) from ({operands}):", counter.0)
            }
            Flow::Loop { .. } => writeln!(f, "{indent}while, carrying ({phis}) from ({operands}):"),
            Flow::Branch => writeln!(f, "{indent}({phis}) = branch {operands}:"),
        }?;
        for (block, given) in &control.bodies {
            self.write_block(f, *block, depth + 1)?;
            writeln!(f, "{indent}  yield ({})", self.names(given))?;
        }
        Ok(())
    }
}
