//! Chooses what an innermost loop keeps in registers from one trip to the next, besides its phis.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::Emitter;
use crate::machine::allocate::bank;
use crate::machine::ir::{Class, Flow, Kind, Reg};
use crate::machine::isa::Location;

impl Emitter<'_> {
    /// The values from outside that a loop reads most, each with a register that neither its body nor a phi needs.
    pub(super) fn residents(&self, control: usize, phis: &[Location]) -> Vec<(Reg, Location)> {
        let (machine, lifetimes) = (self.a.machine, self.a.lifetimes);
        let [begin, end] = lifetimes.spans[control];
        let is_outside = |reg: Reg| {
            lifetimes.set[reg as usize] < begin
                || matches!(machine[reg].kind, Kind::Constant(_) | Kind::Word(_))
        };
        let (mut reads, mut live, mut most_live) = (FxHashMap::<Reg, usize>::default(), [0usize; 3], [0; 3]);
        for (&reg, time) in self.list[begin as usize + 1..=end as usize].iter().zip(begin + 1..) {
            let (operands, class) = (&machine[reg].operands, machine[reg].class);
            if matches!(machine[reg].kind, Kind::Begin(inner) if !matches!(machine.controls[inner].flow, Flow::Branch(_)))
            {
                return Vec::new();
            }
            for (number, &operand) in operands.iter().enumerate() {
                if is_outside(operand) {
                    *reads.entry(operand).or_default() += 1;
                } else if machine[operand].kind != Kind::Phi
                    && lifetimes.next_read(operand, time).is_none()
                    && !operands[..number].contains(&operand)
                {
                    live[bank(machine[operand].class)] -= 1;
                }
            }
            live[bank(class)] += usize::from(class != Class::Effect);
            most_live[bank(class)] = most_live[bank(class)].max(live[bank(class)]);
        }
        let mut wanted: Vec<_> = reads.into_iter().collect();
        wanted.sort_unstable_by_key(|&(reg, count)| (Reverse(count), reg));
        let mut residents = Vec::new();
        for (own, registers) in self.isa.registers().free.into_iter().enumerate() {
            let is_own = |reg: Reg| bank(machine[reg].class) == own;
            let is_taken = |register: &Location| {
                machine.controls[control]
                    .phis
                    .iter()
                    .zip(phis)
                    .any(|(&phi, location)| is_own(phi) && location == register)
            };
            let free = registers
                .iter()
                .map(|&register| Location::Register(register))
                .filter(|register| !is_taken(register));
            // One more is left for what is fetched when it is read.
            let spare = free.skip(most_live[own] + 1);
            residents.extend(wanted.iter().map(|&(reg, _)| reg).filter(|&reg| is_own(reg)).zip(spare));
        }
        residents
    }
}
