//! Gives traced values registers.
//!
//! Several vectors are in flight at once, step by step, to hide each step's latency. When registers run
//! out, the value that is needed last makes room: a constant is loaded again, and others go to the stack.

use abaca_loops::x86::encode::{Class, Register, Target};
use abaca_loops::x86::symbols::{Step, Value};

use super::assembler::{Assembler, Source};
use super::nest::Vector;

/// The most vectors in flight.
const UNROLL: usize = 4;

/// The steps that a map's results need.
pub struct Body<'a> {
    steps: &'a [Step],
    target: Target,
    order: Vec<Value>,
    /// How many vectors the registers can have in flight.
    pub copies: usize,
}

impl<'a> Body<'a> {
    pub fn new(steps: &'a [Step], target: Target) -> Self {
        let mut is_needed = vec![false; steps.len()];
        let (mut live, mut most_live, mut order) = ([0usize; 2], [1; 2], Vec::new());
        for (value, step) in steps.iter().enumerate().rev() {
            if is_constant(*step) || !(is_needed[value] || is_effect(*step)) {
                continue;
            }
            order.push(value);
            live[class(*step, target) as usize] -= usize::from(is_needed[value]);
            for operand in step.operands().filter(|&operand| !is_constant(steps[operand])) {
                live[class(steps[operand], target) as usize] +=
                    usize::from(!std::mem::replace(&mut is_needed[operand], true));
            }
            most_live = [0, 1].map(|class| most_live[class].max(live[class]));
        }
        order.reverse();
        // Spills cost less than idle pipelines, so long chains get their copies however few the registers.
        let roomy = 2 * target.registers(Class::Vector).len() / most_live[0];
        let copies = if target.avx512 { roomy.min(12 / most_live[1]).clamp(1, UNROLL) } else { UNROLL };
        Self { steps, target, order, copies }
    }

    pub fn len(&self) -> usize {
        self.order.len()
    }

    /// Emits the steps for at most `copies` vectors, unless they need more stack than there is.
    pub fn emit(&self, assembler: &mut Assembler<'_>, vectors: &[Vector]) -> Option<()> {
        Allocator::new(self.steps, &self.order, vectors.len(), self.target).run(assembler, vectors)
    }
}

fn is_effect(step: Step) -> bool {
    matches!(step, Step::Store(..) | Step::Guard(_) | Step::Prefetch(..))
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

    fn run(mut self, assembler: &mut Assembler<'_>, vectors: &[Vector]) -> Option<()> {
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
            let result = if is_effect(step) { 0 } else { self.take(instance, freed, assembler)? };
            operands.zip(next_uses).for_each(|(operand, next_use)| self.places[operand].next_use = next_use);
            assembler.step(step, result, sources, &vectors[instance % UNROLL])?;
        }
        Some(())
    }

    /// The register of an operand, loaded if it has none.
    fn fetch(&mut self, instance: Instance, assembler: &mut Assembler<'_>) -> Option<Register> {
        if let Some(register) = self.places[instance].register {
            return Some(register);
        }
        let register = self.take(instance, None, assembler)?;
        let source = match self.steps[instance / UNROLL] {
            Step::Constant(word) => Source::Constant(word),
            Step::Uniform(operand) => Source::Uniform(operand),
            _ => Source::Spill(self.places[instance].spill?, self.class(instance)),
        };
        assembler.fetch(register, source)?;
        Some(register)
    }

    fn take(
        &mut self,
        instance: Instance,
        freed: Option<Register>,
        assembler: &mut Assembler<'_>,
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
                assembler.stack(register, spill, class, true)?;
            }
        }
        self.places[instance].register = Some(register);
        Some(register)
    }
}
