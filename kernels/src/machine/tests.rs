//! Random formulas over random layouts, against `Op::apply` one element at a time.

use abaca_scalar::{Backend, DType, Op, Scalar};
use abaca_shape::{Layout, Run, Shape};
use abaca_storage::Buffer;
use fastrand::Rng;

use super::formula::Node;
use super::{Formula, Map, SmallMap, Source, Target, Term, copy, map};
use crate::{Bases, Kernel, Operand};

const TYPES: [DType; 8] =
    [DType::F32, DType::F32, DType::F32, DType::F64, DType::F16, DType::I32, DType::I64, DType::Bool];

fn shape(rng: &mut Rng) -> Shape {
    loop {
        let extent = |_| rng.choice([1, 2, 3, 3, 5, 10, 16, 17, 40, 70, 200, 1100, 2500]).unwrap();
        let extents: Vec<usize> = (0..4).map(extent).collect();
        let shape = Shape::new(&extents[rng.usize(..=4)..]).unwrap();
        if shape.count() < if rng.u8(..20) == 0 { 90_000 } else { 6000 } {
            return shape;
        }
    }
}

/// A view of `shape` that may be transposed, stepped, reversed and, if it is only read, broadcast.
fn layout(rng: &mut Rng, shape: &Shape, read: bool) -> Layout {
    let mut order: Vec<usize> = (0..shape.rank()).collect();
    if rng.u8(..4) == 0 {
        rng.shuffle(&mut order);
    }
    let stretch = read && rng.bool();
    let run = |&axis: &usize| {
        let len = if stretch && rng.bool() { 1 } else { shape[axis] };
        match rng.u8(..14) {
            0 => (Run { start: len - 1, len, step: -1 }, len),
            1 => (Run { start: 1, len, step: 2 }, 2 * len),
            2 => (Run { start: 1, len, step: 1 }, len + 3),
            _ => (Run::all(len), len),
        }
    };
    let (runs, extents): (Vec<_>, Vec<_>) = order.iter().map(run).unzip();
    let back: Vec<_> = (0..order.len()).map(|axis| order.iter().position(|&a| a == axis).unwrap()).collect();
    let whole = Layout::contiguous(Shape::new(&extents).unwrap());
    whole.slice(&runs).unwrap().transpose(&back).unwrap().broadcast(shape).unwrap()
}

fn element(rng: &mut Rng, dtype: DType) -> Scalar {
    let scale = [0.0, 1.0, 1.0, 1.0, if rng.u8(..30) == 0 { 1e12 } else { 1.0 }][rng.usize(..5)];
    Scalar::from_f64(dtype, (rng.f64() * 8.0 - 4.0) * scale)
}

fn filled(rng: &mut Rng, operand: &Operand) -> Buffer {
    let mut buffer = Buffer::new(operand.bytes()).unwrap();
    let pool: Vec<_> = (0..61).map(|_| element(rng, operand.dtype).word().to_le_bytes()).collect();
    for slot in buffer.bytes_mut().chunks_mut(operand.dtype.size()) {
        slot.copy_from_slice(&pool[rng.usize(..61)][..slot.len()]);
    }
    buffer
}

fn read(operand: &Operand, buffer: &Buffer) -> Vec<Scalar> {
    let size = operand.dtype.size();
    let word =
        |at: usize| buffer.bytes()[at * size..][..size].iter().rfold(0, |word, &b| word << 8 | u64::from(b));
    let canonical =
        |x: Scalar| if x.to::<f64>().is_nan() { Scalar::from_f64(x.dtype(), f64::NAN) } else { x };
    operand.layout.offsets().map(|at| canonical(Scalar::from_word(operand.dtype, word(at)))).collect()
}

fn formula(rng: &mut Rng) -> Formula {
    use Op::*;
    let (mut formula, main) = (Formula::default(), rng.choice(TYPES).unwrap());
    let mut terms: Vec<Term> = Vec::new();
    for _ in 0..rng.usize(1..5) {
        terms.push(
            formula.input(
                [rng.choice(TYPES).unwrap(), DType::Bool].get(rng.usize(..8)).copied().unwrap_or(main),
            ),
        );
    }
    terms.insert(0, formula.constant(element(rng, main)));
    for _ in 0..rng.usize(..24) {
        let other =
            [Convert(rng.choice(TYPES).unwrap()), rng.choice(Op::PLAIN).copied().unwrap()][rng.usize(..2)];
        let op = rng
            .choice([
                Add,
                Add,
                Sub,
                Mul,
                Mul,
                MulAdd,
                Div,
                StrongMul,
                StrongDiv,
                Max,
                Min,
                Neg,
                Abs,
                Relu,
                Sqrt,
                Floor,
                Lt,
                Select,
                other,
                Convert(main),
            ])
            .unwrap();
        let mut pick = || if rng.bool() { terms[terms.len() - 1] } else { terms[rng.usize(..terms.len())] };
        let operands = [pick(), pick(), pick()];
        terms.extend(formula.apply(op, &operands[..op.arity()]));
    }
    formula.output(terms[terms.len() - 1]).unwrap();
    for _ in 0..rng.usize(..3) {
        formula.output(terms[rng.usize(..terms.len())]).unwrap();
    }
    formula
}

fn oracle(formula: &Formula, inputs: &[Vec<Scalar>], at: usize) -> Vec<Scalar> {
    let mut values = Vec::<Scalar>::new();
    for node in &formula.nodes {
        values.push(match node {
            Node::Input(input) => inputs[*input][at],
            Node::Constant(value) => *value,
            Node::Apply(op, operands) => op.apply(&operands.iter().map(|&i| values[i]).collect::<Vec<_>>()),
        });
    }
    formula.outputs.iter().map(|&node| values[node]).collect()
}

fn same(a: Scalar, b: Scalar) -> bool {
    a == b || (a.to::<f64>().is_nan() && b.to::<f64>().is_nan())
}

#[test]
fn fused_maps_equal_the_oracle_and_overwrite_only_when_they_say_so() {
    let mut overwritten = 0;
    Backend::for_each(|backend| {
        for seed in 0..900 {
            let rng = &mut Rng::with_seed(seed + 1000 * backend as u64);
            let (formula, shape) = (formula(rng), shape(rng));
            let inputs = formula.inputs.len();
            let mut operands: Vec<_> = (formula.inputs.iter().chain(&formula.outputs).enumerate())
                .map(|(i, &node)| Operand {
                    dtype: formula.types[node],
                    layout: layout(rng, &shape, i < inputs),
                })
                .collect();
            if rng.bool() {
                operands[0].layout = operands[inputs].layout.clone();
            }
            let mut buffers: Vec<_> = operands.iter().map(|operand| filled(rng, operand)).collect();
            let arguments: Vec<_> = (0..inputs).map(|i| read(&operands[i], &buffers[i])).collect();

            let plan =
                [Map::new, Map::compiled][usize::from(seed % 3 > 0)](&formula, operands.clone()).unwrap();
            let mut buffer_numbers: Vec<_> = (0..operands.len()).collect();
            if plan.may_overwrite(0, 0) {
                (buffer_numbers[inputs], overwritten) = (0, overwritten + 1);
            }
            let bases: Vec<_> = buffers.iter_mut().map(|buffer| buffer.bytes_mut().as_mut_ptr()).collect();
            // SAFETY: each buffer fits its operand, and two share one only if the plan allows it.
            unsafe {
                plan.run(Bases(&buffer_numbers.iter().map(|&number| bases[number]).collect::<Vec<_>>()))
            }
            .unwrap();

            let results: Vec<_> =
                (inputs..operands.len()).map(|i| read(&operands[i], &buffers[buffer_numbers[i]])).collect();
            for at in 0..shape.count() {
                let want = oracle(&formula, &arguments, at);
                assert!(
                    results.iter().zip(want).all(|(got, want)| same(got[at], want)),
                    "{backend}, seed {seed}, element {at}: {plan:#?}"
                );
            }
        }
    });
    assert!(overwritten > 50, "{overwritten}");
}

#[test]
fn transposed_inputs_of_many_bands_equal_the_oracle() {
    Backend::for_each(|backend| {
        for (seed, extents) in (0..).zip([[1, 150, 600], [3, 70, 259], [1, 5, 9000], [2, 4500, 7]].repeat(3))
        {
            let (rng, shape) = (&mut Rng::with_seed(seed), Shape::new(&extents).unwrap());
            let (mut formula, dtype) =
                (Formula::default(), [DType::F32, DType::F64, DType::I16][seed as usize % 3]);
            let across = Shape::new(&[extents[0], extents[2], extents[1]]).unwrap();
            let mut layouts = vec![Layout::contiguous(across).transpose(&[0, 2, 1]).unwrap()];
            let mut result = formula.input(dtype);
            for _ in 0..seed % 5 % 3 {
                let other = formula.input(dtype);
                result = formula.apply(Op::Sub, &[result, other]).unwrap();
                layouts.push(if rng.bool() { layout(rng, &shape, true) } else { layouts[0].clone() });
            }
            formula.output(result).unwrap();
            let operands: Vec<_> = layouts
                .into_iter()
                .chain([Layout::contiguous(shape)])
                .map(|layout| Operand { dtype, layout })
                .collect();
            let mut buffers: Vec<_> = operands.iter().map(|operand| filled(rng, operand)).collect();
            let mut output = buffers.pop().unwrap();
            let plan = [Map::new, Map::compiled][seed as usize / 4 % 2](&formula, operands.clone()).unwrap();
            crate::launch(
                &plan,
                &Vec::from_iter(buffers.iter().map(Buffer::bytes)),
                &mut [output.bytes_mut()],
            )
            .unwrap();
            let arguments: Vec<_> =
                operands.iter().zip(&buffers).map(|(operand, buffer)| read(operand, buffer)).collect();
            let found = read(&operands[buffers.len()], &output);
            assert!(
                (0..found.len()).all(|at| found[at] == oracle(&formula, &arguments, at)[0]),
                "{backend}, seed {seed}"
            );
        }
    });
}

#[test]
fn transposes_into_rows_that_share_cache_sets_move_every_element() {
    Backend::for_each(|backend| {
        for (dtype, [rows, columns]) in [DType::F32, DType::F64].into_iter().zip([[70, 203], [37, 129]]) {
            let whole = |extents: [usize; 2]| Layout::contiguous(Shape::new(&extents).unwrap());
            let from = Operand { dtype, layout: whole([columns, rows]).transpose(&[1, 0]).unwrap() };
            let to = Operand {
                dtype,
                layout: whole([rows, 256]).slice(&[Run::all(rows), Run::all(columns)]).unwrap(),
            };
            let rng = &mut Rng::with_seed(0);
            let (source, mut target) = (filled(rng, &from), filled(rng, &to));
            copy(
                Source::Array(dtype, &from.layout, source.bytes()),
                Target(dtype, &to.layout, target.bytes_mut()),
            )
            .unwrap();
            assert_eq!(read(&to, &target), read(&from, &source), "{backend:?}");
        }
    });
}

#[test]
fn direct_calls_equal_the_oracle_and_decline_what_does_not_fit() {
    for (seed, len) in (0..300).zip([1, 2, 7, 33, 128, 129, 700].into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let dtype = rng.choice([DType::F32, DType::F64, DType::I8, DType::U16]).unwrap();
        let (types, shape) = ([DType::Bool, dtype, dtype], Shape::new(&[len]).unwrap());
        let operands = types.map(|dtype| {
            Operand::contiguous(dtype, Shape::new(&[if rng.bool() { 1 } else { len }]).unwrap())
        });
        let (buffers, result) =
            (operands.each_ref().map(|operand| filled(rng, operand)), Operand::contiguous(dtype, shape));
        let (map, sources, mut output) = (
            SmallMap::new(Op::Select, &types).unwrap(),
            buffers.each_ref().map(Buffer::bytes),
            filled(rng, &result),
        );
        map.run(&sources, output.bytes_mut()).unwrap();
        let arguments = [0, 1, 2].map(|i| read(&operands[i], &buffers[i]));
        let want = (0..len)
            .map(|at| Op::Select.apply(&arguments.each_ref().map(|values| values[at % values.len()])));
        assert!(want.eq(read(&result, &output)), "seed {seed}");
        let long = Buffer::zeroed((len + 1) * dtype.size()).unwrap();
        assert!(map.run(&[sources[0], sources[1], long.bytes()], output.bytes_mut()).is_none());
        assert!(map.run(&[sources[0], sources[1]], output.bytes_mut()).is_none());
    }
}

/// Each operation beside so many live values that machine code has to spill some.
#[test]
fn compiled_maps_equal_interpreted_ones_under_register_pressure() {
    Backend::for_each(|backend| {
        for (&op, dtype) in Op::PLAIN.iter().flat_map(|op| [(op, DType::F32), (op, DType::F64)]) {
            let (rng, mut formula) = (&mut Rng::with_seed(0), Formula::default());
            let (x, y) = (formula.input(dtype), formula.input(dtype));
            let mut terms = vec![x, y];
            for i in 0..40 {
                terms.push(
                    formula.apply([Op::Add, Op::Sub, Op::Max][i % 3], &[terms[i], terms[i + 1]]).unwrap(),
                );
            }
            let masks: Vec<_> = (0..9)
                .map(|i| formula.apply([Op::Lt, Op::Le, Op::Ne][i % 3], &[terms[i], y]).unwrap())
                .collect();
            let Ok(result) =
                formula.apply(op, &[if op == Op::Select { masks[0] } else { y }, x, y][3 - op.arity()..])
            else {
                continue;
            };
            let mut sum = formula.apply(Op::Convert(dtype), &[result]).unwrap();
            for (i, &term) in terms.iter().enumerate().rev() {
                let picked = formula.apply(Op::Select, &[masks[i % 9], term, y]).unwrap();
                sum = formula.apply(Op::Sub, &[picked, sum]).unwrap();
            }
            formula.output(sum).unwrap();

            let vector = Operand::contiguous(dtype, Shape::new(&[157]).unwrap());
            let inputs = [filled(rng, &vector), filled(rng, &vector)];
            let [interpreted, compiled] = [Map::new, Map::compiled].map(|plan| {
                let (plan, mut output) =
                    (plan(&formula, vec![vector.clone(); 3]).unwrap(), filled(rng, &vector));
                crate::launch(&plan, &inputs.each_ref().map(Buffer::bytes), &mut [output.bytes_mut()])
                    .unwrap();
                (read(&vector, &output), format!("{plan:?}").contains("Some(Native"))
            });
            assert!(interpreted.0 == compiled.0, "{backend}: {op} on {dtype}");
            assert!(
                op != Op::Exp || compiled.1 == abaca_loops::allows_machine_code().unwrap(),
                "{backend}: {dtype}"
            );
        }
    });
}

#[test]
fn eager_maps_equal_the_oracle_in_place() {
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let (dtype, op) =
            (rng.choice(&TYPES[..6]).copied().unwrap(), rng.choice([Op::Sub, Op::Max]).unwrap());
        // The first is large enough for threads.
        let shape = if seed == 0 { Shape::new(&[333, 1001]).unwrap() } else { shape(rng) };
        let x = Operand { dtype, layout: layout(rng, &shape, false) };
        let y =
            if rng.u8(..4) == 0 { Layout::contiguous(Shape::scalar()) } else { layout(rng, &shape, true) };
        let stretched = Operand { dtype, layout: y.broadcast(&shape).unwrap() };
        let (mut xs, ys) = (filled(rng, &x), filled(rng, &stretched));
        let want: Vec<_> =
            read(&x, &xs).into_iter().zip(read(&stretched, &ys)).map(|(x, y)| op.apply(&[y, x])).collect();
        map(
            op,
            &[Source::Array(dtype, &y, ys.bytes()), Source::Target],
            Target(dtype, &x.layout, xs.bytes_mut()),
        )
        .unwrap();
        assert!(read(&x, &xs) == want, "seed {seed}");
    }
}

#[test]
fn operands_that_do_not_fit_are_errors() {
    let vector = |len| Layout::contiguous(Shape::new(&[len]).unwrap());
    let (three, four) = (vector(3), vector(4));
    let negate = |source, layout| {
        map(Op::Neg, &[source], Target(DType::I8, layout, &mut [0; 4])).unwrap_err().to_string()
    };
    assert!(negate(Source::Array(DType::I8, &four, &[0; 3]), &four).contains("has 3 bytes"));
    assert!(negate(Source::Array(DType::U8, &four, &[0; 4]), &four).contains("do not give i8"));
    assert!(negate(Source::Array(DType::I8, &three, &[0; 3]), &four).contains("[3]"));
    assert!(negate(Source::Target, &vector(1).broadcast(four.shape()).unwrap()).contains("twice"));
}
