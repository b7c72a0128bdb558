//! Random functions with loops, branches, tables and stacks; and what the builder and a run refuse.

use std::sync::atomic::AtomicBool;

use abaca_loops::{Address, Builder, Compiled, Error, Outside, Storage, Tape, Value};
use abaca_scalar::{DType, Op, Scalar};
use fastrand::Rng;

use crate::operations::{all, canonical};
use crate::{TYPES, agree, bytes, number};

struct Writer {
    b: Builder,
    rng: Rng,
    /// For each of `TYPES`, an input and a table that is read and written.
    buffers: Vec<[Address; 2]>,
    /// Small arrays that are in scope.
    arrays: Vec<Vec<Value>>,
    operations: Vec<(Op, Vec<DType>)>,
    stack: Value,
    groups: u32,
    /// The elements of each buffer, and the most of an array.
    len: usize,
}

impl Writer {
    /// Some values of a type: an earlier array as it is, or shuffled, or loads and constants.
    fn array(&mut self, dtype: DType, len: usize) -> Vec<Value> {
        let alike: Vec<_> = self
            .arrays
            .iter()
            .rev()
            .filter(|array| self.b.dtype(array[0]) == dtype)
            .take(5)
            .cloned()
            .collect();
        let (input, shift) = (self.buffer(dtype, 0), self.rng.usize(..self.len));
        let (old, manner) = (self.rng.choice(&alike), self.rng.u8(..10));
        let element = |i: usize| match (old, manner) {
            (Some(old), 0..5) => old[i % old.len()],
            (Some(old), 5) => old[(i + shift) % old.len()],
            (Some(_), 6) => *self.rng.choice(self.rng.clone().choice(&alike).unwrap()).unwrap(),
            (_, 7) if self.rng.bool() => self.b.constant(number(&mut self.rng, dtype)),
            _ => self.b.load(dtype, &input.plus(((i + shift) % self.len * dtype.size()) as isize)),
        };
        (0..len).map(element).collect()
    }

    fn buffer(&self, dtype: DType, which: usize) -> Address {
        self.buffers[TYPES.iter().position(|&other| other == dtype).unwrap()][which].clone()
    }

    fn any_array(&mut self) -> Vec<Value> {
        let (dtype, len) = (self.rng.choice(TYPES).unwrap(), self.rng.usize(1..=self.len));
        self.array(dtype, len)
    }

    fn group(&mut self) -> u32 {
        self.groups += 1;
        self.b.group(self.groups, 0);
        self.groups
    }

    /// Arrays like these, as one list with their groups, and then the stack.
    fn like(&mut self, arrays: &[Vec<Value>]) -> Vec<(u32, Value)> {
        let mut values = Vec::new();
        for array in arrays {
            let (group, like) = (self.group(), self.array(self.b.dtype(array[0]), array.len()));
            values.extend(like.into_iter().map(|value| (group, value)));
        }
        values.push((0, self.stack));
        values
    }

    fn adopt(&mut self, like: &[Vec<Value>], mut values: &[Value]) {
        self.arrays.extend(like.iter().map(|array| values.split_off(..array.len()).unwrap().to_vec()));
        self.stack = values[0];
    }

    fn steps(&mut self, count: usize, depth: usize) {
        for _ in 0..count {
            match self.rng.u8(..if depth < 3 { 24 } else { 21 }) {
                0..15 => self.map(),
                15..19 => self.access(),
                19 | 20 => self.frame(),
                kind => self.control(kind, depth),
            }
        }
    }

    fn map(&mut self) {
        let common = [Op::Add, Op::Mul, Op::Sub, Op::StrongMul, Op::Select, Op::Lt];
        let is_common = self.rng.u8(..4) > 0;
        let fits: Vec<_> =
            self.operations.iter().filter(|(op, _)| !is_common || common.contains(op)).collect();
        let lens = if self.len > 32 { [1, 5, 8, 16, 16, 19, 32, 35] } else { [1, 1, 2, 3, 4, 4, 8, 11] };
        let ((op, types), len) = (self.rng.choice(fits).unwrap().clone(), self.rng.choice(lens).unwrap());
        let operands: Vec<_> = [types[0], types[types.len() - 1], types[types.len() - 1]]
            .map(|dtype| self.array(dtype, len))
            .into();
        let is_fused = op == Op::Mul && self.rng.bool();
        self.group();
        let result = |i: usize| {
            let [x, y, z] = [0, 1, 2].map(|operand| operands[operand][i]);
            if is_fused { self.b.mul_add(x, y, z) } else { self.b.apply(op, &[x, y, z][..op.arity()]) }
        };
        let results = (0..len).map(result).collect();
        self.arrays.push(results);
    }

    fn access(&mut self) {
        let (values, index_type) = (self.any_array(), self.rng.choice(&TYPES[..5]).copied().unwrap());
        let (dtype, index) = (self.b.dtype(values[0]), self.array(index_type, 1)[0]);
        let outside = if self.rng.u8(..30) == 0 { Outside::WrapsOrFails } else { Outside::Clamps };
        let (position, size) =
            (self.b.position(index, self.len - values.len() + 1, outside), dtype.size() as isize);
        let (which, writes) = (self.rng.usize(..2), self.rng.bool());
        let start = self.buffer(dtype, which).stepped(position, size);
        self.group();
        if which == 1 && writes {
            (0..).zip(values).for_each(|(i, value)| self.b.store(&start.plus(i * size), value));
        } else {
            self.arrays.push(
                (0..values.len() as isize).map(|i| self.b.load(dtype, &start.plus(i * size))).collect(),
            );
        }
    }

    fn frame(&mut self) {
        let offsets = (0..5).map(|i| 8 * i);
        if self.rng.bool() {
            let values: Vec<_> = offsets.zip(self.array(DType::F64, 5)).collect();
            self.stack = self.b.push(self.stack, 7, 40, &values);
        } else {
            let (stack, values) =
                self.b.pop(self.stack, 40, &offsets.map(|offset| (offset, DType::F64)).collect::<Vec<_>>());
            self.stack = stack;
            self.arrays.push(values);
        }
    }

    fn control(&mut self, kind: u8, depth: usize) {
        let like: Vec<_> = (0..self.rng.usize(..6)).map(|_| self.any_array()).collect();
        let (outer, stack, count) = (self.arrays.len(), self.stack, self.rng.usize(1..5));
        let phis = if kind == 21 {
            let index = self.array(DType::I32, 1)[0];
            let arm = self.b.position(index, count, Outside::Clamps);
            self.b.begin_branch(arm);
            loop {
                self.stack = stack;
                self.steps(5, depth + 1);
                let results = self.like(&like);
                self.arrays.truncate(outer);
                if let Some(phis) = self.b.end_arm(&results) {
                    break phis;
                }
            }
        } else {
            let [zero, one, limit] = [0, 1, count as i32 - 1].map(|number| self.b.constant(number.into()));
            let (mut carries, goes_on) = (self.like(&like), self.b.apply(Op::Lt, &[zero, limit]));
            carries.extend([(0, zero), (0, goes_on)]);
            let (_, phis) = self.b.begin_loop((kind == 22).then_some(count), &carries);
            self.adopt(&like, &phis);
            self.steps(8, depth + 1);
            let mut next: Vec<_> = self.like(&like).into_iter().map(|next| next.1).collect();
            let trips = self.b.apply(Op::Add, &[phis[phis.len() - 2], one]);
            next.extend([trips, self.b.apply(Op::Lt, &[trips, limit])]);
            self.b.end_loop(&next, false);
            self.arrays.truncate(outer);
            phis
        };
        self.adopt(&like, &phis);
    }
}

fn check(seed: u64) -> Vec<String> {
    let (mut b, mut rng) = (Builder::default(), Rng::with_seed(seed));
    // Longer arrays get the widest vectors.
    let len = if seed % 5 < 2 { 35 } else { 12 };
    let inputs = TYPES.map(|dtype| {
        bytes((0..len).map(|_| {
            if seed.is_multiple_of(2) {
                number(&mut rng, dtype)
            } else {
                Scalar::from_f64(dtype, rng.f64() * 3.0)
            }
        }))
    });
    let buffers: Vec<_> = TYPES
        .map(|dtype| [Storage::Input, Storage::Scratch].map(|storage| b.buffer(storage, len * dtype.size())))
        .into();
    for (dtype, [_, table]) in TYPES.into_iter().zip(&buffers) {
        let one = b.constant(Scalar::one(dtype));
        (0..len).for_each(|i| b.store(&table.plus((i * dtype.size()) as isize), one));
    }
    let stack = b.constant(0u64.into());
    let mut writer = Writer {
        b,
        rng,
        buffers,
        arrays: Vec::new(),
        operations: all(&TYPES).collect(),
        stack,
        groups: 0,
        len,
    };
    writer.steps(30, 0);
    for array in std::mem::take(&mut writer.arrays).iter().rev().take(12) {
        let size = writer.b.dtype(array[0]).size();
        let output = writer.b.buffer(Storage::Output, array.len() * size);
        writer.group();
        for (i, &value) in array.iter().enumerate() {
            let value = canonical(&mut writer.b, value);
            writer.b.store(&output.plus((i * size) as isize), value);
        }
    }
    let (function, what) = (writer.b.finish(), format!("seed {seed}"));
    // Of several bad indices, either engine may meet any first.
    let [interpreted, compiled] =
        [Compiled::interpreted(function.clone()), Compiled::new(function.clone()).unwrap()]
            .map(|engine| crate::outputs(&engine, &inputs));
    if matches!((interpreted, compiled), (Err(Error::Index { .. }), Err(Error::Index { .. }))) {
        Vec::new()
    } else {
        agree(function, &inputs, &what).concat()
    }
}

#[test]
fn random_functions_have_the_interpreters_bits() {
    let seen: Vec<_> = (0..600).flat_map(check).collect();
    let x86 = "vpermps vpermpd vinsertps vinsertf128 vshufps vfmadd132pd vfmadd231ps vucomisd call vpermt2ps kandw vblendmpd";
    for wanted in x86.split(' ').chain("tbl zip1 ext bsl bit bif fmadd fcmp csel blr".split(' ')) {
        assert!(seen.iter().any(|mnemonic| mnemonic == wanted), "no function used {wanted}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn many_more_random_functions_have_the_interpreters_bits() {
    (600..30_000).for_each(|seed| _ = check(seed));
}

fn both(b: Builder) -> [Compiled; 2] {
    let function = b.finish();
    [Compiled::interpreted(function.clone()), Compiled::new(function).unwrap()]
}

#[test]
fn a_bad_index_and_a_short_buffer_are_errors() {
    for (index, outside) in [(-4i32, Outside::WrapsOrFails), (3, Outside::WrapsOrFails), (-1, Outside::Fails)]
    {
        let mut b = Builder::default();
        let input = b.buffer(Storage::Input, 4);
        let loaded = b.load(DType::I32, &input);
        b.position(loaded, 3, outside);
        for engine in both(b) {
            assert_eq!(
                crate::outputs(&engine, &[index.to_le_bytes().into()]),
                Err(Error::Index { index: index.into(), extent: 3 })
            );
            assert_eq!(crate::outputs(&engine, &[vec![0; 3]]), Err(Error::Buffer { number: 0 }));
        }
    }
}

#[test]
fn an_endless_loop_is_cancelled() {
    let mut b = Builder::default();
    let yes = b.constant(true.into());
    b.begin_loop(None, &[(0, yes)]);
    b.end_loop(&[yes], false);
    for engine in both(b) {
        assert_eq!(
            engine.run(&[], &mut [], &mut Tape::default(), &AtomicBool::new(true)),
            Err(Error::Cancelled)
        );
    }
}

#[test]
fn the_tape_grows_and_a_trip_can_give_its_frames_back() {
    for frees in [false, true] {
        let mut b = Builder::default();
        let (empty, output) = (b.constant(0u64.into()), b.buffer(Storage::Output, 8));
        let stack = b.begin_loop(Some(20_000), &[(0, empty)]).1[0];
        let pushed = b.push(stack, 9, 8, &[(0, stack)]);
        b.end_loop(&[if frees { empty } else { pushed }], frees);
        b.store(&output, stack);
        for engine in both(b) {
            let (mut tape, mut stack) = (Tape::default(), [0; 8]);
            engine.run(&[], &mut [&mut stack], &mut tape, &false.into()).unwrap();
            let frames =
                std::iter::successors(tape.last(u64::from_le_bytes(stack)), |frame| tape.last(frame.0));
            let whole =
                frames.filter(|(below, layout, bytes)| *layout == 9 && bytes[..8] == below.to_le_bytes());
            assert_eq!((whole.count(), tape.top()), if frees { (0, 8) } else { (20_000, 320_008) });
        }
    }
}

#[test]
#[should_panic(expected = "an access can leave its buffer")]
fn an_access_that_can_leave_its_buffer_is_refused() {
    let mut b = Builder::default();
    let input = b.buffer(Storage::Input, 24);
    let i = b.begin_loop(Some(4), &[]).0.unwrap();
    b.load(DType::F64, &input.stepped(i, 8));
}

#[test]
#[should_panic(expected = "outside its block")]
fn a_counter_is_refused_after_its_loop() {
    let mut b = Builder::default();
    let input = b.buffer(Storage::Input, 32);
    let i = b.begin_loop(Some(4), &[]).0.unwrap();
    b.end_loop(&[], false);
    b.load(DType::F64, &input.stepped(i, 8));
}
