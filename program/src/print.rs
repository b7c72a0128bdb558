//! The printed form of programs.

use std::fmt::{self, Display, Formatter};

use abaca_scalar::Monoid;
use abaca_shape::Run;

use crate::{
    ArrayType, Atom, CallKind, ConvAxis, Equation, Padding, Primitive, Program, Reduction, Type, Var,
};

/// Shows items with commas between them.
pub struct Listed<'a, T>(pub &'a [T]);

impl<T: Display> Display for Listed<'_, T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .enumerate()
            .try_for_each(|(i, item)| write!(f, "{}{item}", if i == 0 { "" } else { ", " }))
    }
}

impl Display for ArrayType {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}

impl Display for Type {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Stack => f.write_str("stack"),
        }
    }
}

impl Display for Var {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Atom {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Var(var) => var.fmt(f),
            Self::Literal(value) => write!(f, "{value:?}"),
        }
    }
}

impl Display for Padding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "({}, {}, {})", self.low, self.high, self.interior)
    }
}

impl Display for ConvAxis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "(pad {}, step {}, dilation {})", self.padding, self.step, self.dilation)
    }
}

impl Display for Reduction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fold(monoid) => monoid.op().name(),
            Self::ArgMin => "argmin",
            Self::ArgMax => "argmax",
            Self::FirstMax => "first_max",
        })
    }
}

fn run_text(&Run { start, len, step }: &Run) -> String {
    if step == 1 {
        format!("{start}..{}", start.saturating_add(len))
    } else {
        format!("{len} from {start} by {step}")
    }
}

/// The name and parameters, without the nested programs.
impl Display for Primitive {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        use Primitive::*;
        let parameters = match self {
            Map(op) => return op.fmt(f),
            Iota { dtype, len } => format!("{dtype}, {len}"),
            Broadcast(shape) | Reshape(shape) => Listed(shape).to_string(),
            Transpose(axes) => Listed(axes).to_string(),
            Slice(runs) => runs.iter().map(run_text).collect::<Vec<_>>().join(", "),
            Windows { axis, size, step, dilation } => {
                format!("axis {axis}, size {size}, step {step}, dilation {dilation}")
            }
            Concat(axis) | Sort(axis) | Argsort(axis) => format!("axis {axis}"),
            Pad(paddings) => Listed(paddings).to_string(),
            Reduce { reduction, axes } => format!("{reduction}, axes {axes:?}"),
            Cumulative { monoid, axis } => format!("{}, axis {axis}", monoid.op()),
            Dot { batch, inner } => format!("batch {batch}, inner {inner}"),
            Conv(axes) => Listed(axes).to_string(),
            Matrix(op) => return write!(f, "{}", format!("{op:?}").to_lowercase()),
            Gather { axis, bounds } => format!("axis {axis}, {bounds:?}").to_lowercase(),
            Scatter { axis, bounds, combine } => {
                let combine = combine.map(Monoid::op).map_or("set", |op| op.name());
                format!("{combine}, axis {axis}, {bounds:?}").to_lowercase()
            }
            While { constants, .. } => format!("constants {constants}"),
            Scan { length, constants, carries, reverse, .. } => {
                format!(
                    "length {length}, constants {constants}, carries {carries}{}",
                    if *reverse { ", reverse" } else { "" }
                )
            }
            Call { kind: CallKind::Attention(_), .. } => "attention".to_owned(),
            Call { kind: CallKind::Checkpoint, .. } => "checkpoint".to_owned(),
            Call { kind: CallKind::Custom(rule), .. } => format!("custom {}", rule.name),
            Call { kind: CallKind::Solve(_), .. } => "solve".to_owned(),
            Call { kind: CallKind::Opaque { name, .. }, .. } => format!("opaque {name}"),
            _ => return f.write_str(self.name()),
        };
        write!(f, "{}[{parameters}]", self.name())
    }
}

/// One line, without types or nested programs.
impl Display for Equation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} = {}({})", Listed(&self.results), self.primitive, Listed(&self.operands))
    }
}

/// One equation a line. Each nested program follows its equation, and numbers its own variables.
impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.print(f, 0)
    }
}

impl Program {
    fn print(&self, f: &mut Formatter<'_>, indent: usize) -> fmt::Result {
        let typed = |vars: &[Var]| {
            vars.iter().map(|&var| format!("{var}: {}", self.type_of(var))).collect::<Vec<_>>().join(", ")
        };
        writeln!(f, "{:indent$}fn({}) {{", "", typed(&self.inputs))?;
        for Equation { primitive, operands, results } in &self.equations {
            writeln!(f, "{:indent$}  {} = {primitive}({})", "", typed(results), Listed(operands))?;
            for nested in primitive.programs() {
                nested.print(f, indent + 4)?;
                writeln!(f)?;
            }
        }
        write!(f, "{0:indent$}  return ({1})\n{0:indent$}}}", "", Listed(&self.outputs))
    }
}
