//! A function as text: its loops and branches with a count of what they hold, or with `{:#}` every instruction.

use std::collections::BTreeMap;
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
        let is_plain = |value: &Value| !matches!(self[*value].kind, Kind::Control(_));
        for run in self.blocks[block].chunk_by(|a, b| is_plain(a) && is_plain(b)) {
            if let Kind::Control(index) = self[run[0]].kind {
                self.write_control(f, &self.controls[index], &self[run[0]].operands, depth)?;
            } else if f.alternate() {
                run.iter().try_for_each(|&value| writeln!(f, "{indent}{}", self.line(value).trim_end()))?;
            } else {
                let mut counts = BTreeMap::<_, usize>::new();
                run.iter().for_each(|&value| *counts.entry(verb(self[value].kind)).or_default() += 1);
                let counts: Vec<_> = counts.iter().map(|(verb, count)| format!("{count} {verb}")).collect();
                writeln!(f, "{indent}{}", counts.join(", "))?;
            }
        }
        Ok(())
    }

    fn line(&self, value: Value) -> String {
        let (instruction, operands) = (&self[value], self.names(&self[value].operands));
        let what = match instruction.kind {
            Kind::Store(place) => return format!("{} = {operands}", self.address(place)),
            Kind::Load(place) => self.address(place),
            Kind::Apply(op) => op.to_string(),
            kind => format!("{kind:?}").to_lowercase(),
        };
        format!("v{}:{} = {what} {operands}", value.0, instruction.dtype)
    }

    fn write_control(
        &self,
        f: &mut Formatter<'_>,
        control: &Control,
        operands: &[Value],
        depth: usize,
    ) -> fmt::Result {
        let (indent, is_whole) = ("  ".repeat(depth), f.alternate());
        let list = |values: &[Value]| {
            if is_whole { format!("({})", self.names(values)) } else { values.len().to_string() }
        };
        let (phis, from) =
            (list(&control.phis), if is_whole { format!(" from {}", list(operands)) } else { String::new() });
        match control.flow {
            Flow::Loop { counter: Some((counter, trips)), .. } => {
                writeln!(f, "{indent}for v{} in 0..{trips}, carrying {phis}{from}:", counter.0)
            }
            Flow::Loop { .. } => writeln!(f, "{indent}while, carrying {phis}{from}:"),
            Flow::Branch => writeln!(f, "{indent}branch{from}, giving {phis}:"),
        }?;
        for (block, given) in &control.bodies {
            self.write_block(f, *block, depth + 1)?;
            writeln!(f, "{indent}  yield {}", list(given))?;
        }
        Ok(())
    }
}

fn verb(kind: Kind) -> String {
    match kind {
        Kind::Apply(op) => op.to_string(),
        kind => format!("{kind:?}")
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .collect::<String>()
            .to_lowercase(),
    }
}
