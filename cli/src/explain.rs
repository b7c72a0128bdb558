//! Shows what a program becomes.

use std::io::Write;

use abaca_autograd::Jaxpr;
use abaca_autograd::compiler::Plan;
use abaca_program::derivative::{Taped, subtape};
use anyhow::Result;

use crate::job;

pub fn explain(function: &Jaxpr, wrt: Option<&[usize]>, out: &mut impl Write) -> Result<()> {
    let program = job::program(function, wrt)?;
    let plan = Plan::with_constants(&program, function.stored().to_vec())?;
    if !function.names().is_empty() {
        writeln!(out, "inputs")?;
        for (position, (name, ty)) in function.names().iter().zip(function.input_types()).enumerate() {
            writeln!(out, "  {position:<4} {:<20} {name}", ty.to_string())?;
        }
        writeln!(out)?;
    }
    writeln!(out, "program\n{program}\n")?;
    if let Some(wrt) = wrt {
        let taped = subtape(function.program(), &job::program_inputs(function, wrt)?)?;
        let bytes = taped
            .iter()
            .filter_map(|value| value.ty.as_array())
            .fold(0, |total, array| array.bytes().saturating_add(total));
        writeln!(out, "tape: {} values, {bytes} bytes before fusion", taped.len())?;
        for Taped { ty, origin } in taped {
            writeln!(out, "  {:<20} {origin}", ty.to_string())?;
        }
        writeln!(out)?;
    }
    Ok(writeln!(out, "plan\n{plan}")?)
}
