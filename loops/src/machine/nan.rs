//! Where to look for NaN, so that code can use IEEE arithmetic in place of strong zeros.
//!
//! The two differ only where IEEE gives NaN. Arithmetic passes a NaN on, so only the ends of its chains need a
//! check, and a sum that a loop carries needs one only after the loop.

use abaca_scalar::Op;

use crate::ir::{Flow, Kind};
use crate::{Function, Value};

/// How many instructions are searched for a chain from a carry to its next value.
const LONGEST_CHAIN: usize = 256;

fn passes_nan(function: &Function, value: Value) -> bool {
    use Op::*;
    function[value].dtype.is_float()
        && matches!(
            function[value].kind,
            Kind::Apply(Add | Sub | Neg | Mul | MulAdd | Div | StrongMul | StrongDiv)
        )
}

/// Marks the values to check, if there is any strong zero. A marked phi is checked after its loop.
pub fn checks(function: &Function) -> Option<Vec<bool>> {
    let mut carries = vec![false; function.instructions.len()];
    let mut checks = carries.clone();
    for &value in function.blocks.iter().flatten().filter(|&&value| passes_nan(function, value)) {
        let instruction = &function[value];
        let mut is_suspect = matches!(instruction.kind, Kind::Apply(op) if op.ieee().is_some());
        // A reader in another block may not run.
        for operand in
            instruction.operands.iter().filter(|&&operand| function[operand].block == instruction.block)
        {
            is_suspect |= carries[operand.index()];
            checks[operand.index()] = false;
        }
        (carries[value.index()], checks[value.index()]) = (is_suspect, is_suspect);
    }
    for control in &function.controls {
        let (body, next) = &control.bodies[0];
        // A NaN that is let through could keep a loop inside from ending.
        let is_innermost =
            || !function.blocks[*body].iter().any(|&value| matches!(function[value].kind, Kind::Control(_)));
        if matches!(control.flow, Flow::Loop { counter: Some(_), .. }) && is_innermost() {
            for (&phi, &next) in control.phis.iter().zip(next) {
                if function[next].block as usize == *body
                    && checks[next.index()]
                    && keeps_nan(function, phi, next)
                {
                    (checks[next.index()], checks[phi.index()]) = (false, true);
                }
            }
        }
    }
    carries.contains(&true).then_some(checks)
}

fn keeps_nan(function: &Function, phi: Value, next: Value) -> bool {
    let mut reached = vec![next];
    for searched in 0..LONGEST_CHAIN {
        match reached.get(searched) {
            None => break,
            Some(&value) if value == phi => return true,
            Some(&value) if value > phi && passes_nan(function, value) => {
                reached.extend(&function[value].operands)
            }
            Some(_) => {}
        }
    }
    false
}
