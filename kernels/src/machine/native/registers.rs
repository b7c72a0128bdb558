//! Gives traced values registers, and emits the loops.
//!
//! Several vectors are in flight at once, step by step, to hide each step's latency. When registers run
//! out, the value that is needed last makes room: a constant is loaded again, and others go to the stack.

use super::trace::{Step, Value};
use super::x86::{Assembler, Class, Register, Source, Target};

/// The most vectors in flight.
const UNROLL: usize = 4;

/// The code of `fn(slots, len, pool)` and its pool, unless it needs what the target lacks.
pub fn compile(steps: &[Step], target: Target) -> Option<(Vec<u8>, Vec<u64>)> {
    let mut is_needed = vec![false; steps.len()];
    let (mut live, mut most_live, mut order) = ([0usize; 2], [1; 2], Vec::new());
    for (value, step) in steps.iter().enumerate().rev() {
        if is_constant(*step) || !(is_needed[value] || matches!(step, Step::Store(..))) {
            continue;
        }
        order.push(value);
        live[class(*step, target) as usize] -= usize::from(is_needed[value]);
        for operand in step.operands().filter(|&operand| !is_constant(steps[operand])) {
            live[class(steps[operand], target) as usize] +=
                usize::from(!std::mem::replace(&mut is_needed[operand], true));
        }
        most_live = [0, 1].map(|class| most_live[class].max(live[class]));
        if !target.avx512 && matches!(step, Step::Load(_, true) | Step::Store(_, true, _)) {
            return None;
        }
    }
    order.reverse();
    // A few spills cost less than idle pipelines.
    let copies = (target.registers(Class::Vector).len() * 5 / 4 / most_live[0])
        .clamp(1, UNROLL)
        .min(8 / most_live[1])
        .max(1);
    let copies = if copies == 3 { 2 } else { copies };

    let mut assembler = Assembler::new(target);
    for (copies, is_partial) in
        [(copies, false), (1, false), (1, true)].into_iter().skip(usize::from(copies == 1))
    {
        assembler.repeat(copies, is_partial, |assembler| {
            Allocator::new(steps, &order, copies, target).run(assembler)
        })?;
    }
    Some(assembler.finish())
}

fn is_constant(step: Step) -> bool {
    matches!(step, Step::Constant(_) | Step::Uniform(_))
}

fn class(step: Step, target: Target) -> Class {
    if target.avx512 && matches!(step, Step::Compare(..) | Step::Masks(..) | Step::Not(_)) {
        Class::Mask
    } else {
        Class::Vector
    }
}

/// A value in one of the copies: `value * UNROLL + copy`. All copies share a constant.
type Instance = usize;

const NEVER: usize = usize::MAX;

#[derive(Clone, Copy)]
struct Place {
    register: Option<Register>,
    spill: Option<usize>,
    next_use: usize,
}

struct Allocator<'a> {
    steps: &'a [Step],
    target: Target,
    /// Each instance to compute, with the next use of each of its operands after that.
    program: Vec<(Instance, [usize; 3])>,
    places: Vec<Place>,
    /// For each class and register, what it holds.
    holders: [[Option<Instance>; 32]; 2],
    free_spills: Vec<usize>,
    spills: usize,
}

impl<'a> Allocator<'a> {
    fn new(steps: &'a [Step], order: &[Value], copies: usize, target: Target) -> Self {
        let places = vec![Place { register: None, spill: None, next_use: NEVER }; steps.len() * UNROLL];
        let program = order
            .iter()
            .flat_map(|value| (0..copies).map(move |copy| (value * UNROLL + copy, [NEVER; 3])))
            .collect();
        let mut this = Self {
            steps,
            target,
            program,
            places,
            holders: [[None; 32]; 2],
            free_spills: Vec::new(),
            spills: 0,
        };
        for time in (0..this.program.len()).rev() {
            let operands = this.operands(this.program[time].0);
            operands
                .clone()
                .enumerate()
                .for_each(|(i, operand)| this.program[time].1[i] = this.places[operand].next_use);
            operands.for_each(|operand| this.places[operand].next_use = time);
        }
        this
    }

    fn operands(&self, instance: Instance) -> impl Iterator<Item = Instance> + Clone + use<'a> {
        let steps = self.steps;
        steps[instance / UNROLL]
            .operands()
            .map(move |value| value * UNROLL + if is_constant(steps[value]) { 0 } else { instance % UNROLL })
    }

    fn class(&self, instance: Instance) -> Class {
        class(self.steps[instance / UNROLL], self.target)
    }

    fn run(mut self, assembler: &mut Assembler) -> Option<()> {
        for (instance, next_uses) in std::mem::take(&mut self.program) {
            let (step, operands) = (self.steps[instance / UNROLL], self.operands(instance));
            // An operand's next use is now, so no other operand can evict it.
            let mut sources = [0; 3];
            for (source, operand) in sources.iter_mut().zip(operands.clone()) {
                *source = self.fetch(operand, assembler)?;
            }
            let mut freed = None;
            for (operand, _) in operands.clone().zip(next_uses).filter(|&(_, next_use)| next_use == NEVER) {
                let (class, place) = (self.class(operand), &mut self.places[operand]);
                self.free_spills.extend(place.spill.take());
                if let Some(register) = place.register.take() {
                    self.holders[class as usize][usize::from(register)] = None;
                    freed = freed.or((class == self.class(instance)).then_some(register));
                }
            }
            let result =
                if matches!(step, Step::Store(..)) { 0 } else { self.take(instance, freed, assembler)? };
            operands.zip(next_uses).for_each(|(operand, next_use)| self.places[operand].next_use = next_use);
            assembler.step(step, result, sources, instance % UNROLL);
        }
        Some(())
    }

    /// The register of an operand, loaded if it has none.
    fn fetch(&mut self, instance: Instance, assembler: &mut Assembler) -> Option<Register> {
        if let Some(register) = self.places[instance].register {
            return Some(register);
        }
        let register = self.take(instance, None, assembler)?;
        let source = match self.steps[instance / UNROLL] {
            Step::Constant(word) => Source::Constant(word),
            Step::Uniform(slot) => Source::Uniform(slot),
            _ => Source::Spill(self.places[instance].spill?, self.class(instance)),
        };
        assembler.fetch(register, source);
        Some(register)
    }

    fn take(
        &mut self,
        instance: Instance,
        freed: Option<Register>,
        assembler: &mut Assembler,
    ) -> Option<Register> {
        let class = self.class(instance);
        let holders = &self.holders[class as usize];
        let next_use = |&register: &Register| {
            holders[usize::from(register)].map_or(NEVER, |holder| self.places[holder].next_use)
        };
        let register = freed.or_else(|| self.target.registers(class).max_by_key(next_use))?;
        if let Some(evicted) = self.holders[class as usize][usize::from(register)].replace(instance) {
            let place = &mut self.places[evicted];
            place.register = None;
            if place.spill.is_none() && !is_constant(self.steps[evicted / UNROLL]) {
                let spill = self.free_spills.pop().unwrap_or(self.spills);
                self.spills = self.spills.max(spill + 1);
                place.spill = Some(spill);
                assembler.spill(register, spill, class)?;
            }
        }
        self.places[instance].register = Some(register);
        Some(register)
    }
}
