//! Each combinator against a naive model, on empty, single and long inputs, and on every executor.

use abaca_autograd::combinators::{
    Delayed, Edge, Segments, foreign, generate, inspect, linear_index, unravel_index,
};
use abaca_autograd::{
    AnyTensor, Either, Maybe, Parameters, Recorder, Result, Tensor, check_gradient, compile, cond,
    custom_jvp, grad, reference, s, while_loop,
};

type Int = Tensor<i64>;

/// Rows and columns: empty either way, single, and past the sizes of a loop's lanes and a subtree.
const SHAPES: [[usize; 2]; 7] = [[0, 3], [3, 0], [1, 1], [1, 7], [5, 4], [600, 3], [2, 4300]];

fn matrix([rows, columns]: [usize; 2]) -> (Int, Vec<Vec<i64>>) {
    let model: Vec<Vec<i64>> =
        (0..rows).map(|i| (0..columns).map(|j| ((i * 7 + j * j) % 11) as i64 - 3).collect()).collect();
    (Tensor::from_vec(model.concat(), [rows, columns]).unwrap(), model)
}

/// The elements of `function(x)`, which are the same from the reference executor.
#[track_caller]
fn run(x: &Int, function: impl Fn(&Int) -> Result<Int>) -> Vec<i64> {
    let (result, mut recorder) = (function(x).unwrap(), Recorder::default());
    let _ = recorder.record_like(x, |x| function(&x)).unwrap();
    let recorded = recorder.finish().unwrap();
    let arguments =
        recorded.captured.into_iter().chain(x.tensors()).map(|tensor| tensor.into_value().unwrap());
    let plain = reference::run(&recorded.programs[0], arguments.collect()).unwrap().remove(0);
    assert_eq!(AnyTensor::from(plain).typed::<i64>().unwrap(), result);
    result.to_vec().unwrap()
}

/// Neither commutative nor associative.
fn mix(state: i64, x: i64) -> i64 {
    state.wrapping_mul(3).wrapping_sub(x)
}

fn mixed(state: Int, x: Int) -> Result<Int> {
    Ok(state * 3 - x)
}

fn states(seed: i64, row: impl Iterator<Item = i64>) -> Vec<i64> {
    row.fold(vec![seed], |mut states, x| {
        states.push(mix(states[states.len() - 1], x));
        states
    })
}

fn each_row(model: &[Vec<i64>], function: impl Fn(&[i64]) -> Vec<i64>) -> Vec<i64> {
    model.iter().flat_map(|row| function(row)).collect()
}

#[test]
fn producers_match_their_models() {
    for shape @ [rows, columns] in SHAPES {
        let (x, model) = matrix(shape);
        let table = |function: &dyn Fn(usize, usize) -> i64| {
            (0..rows * columns).map(|i| function(i / columns, i % columns)).collect::<Vec<_>>()
        };
        let numbered = |_: &Int| generate(shape, |position| Ok(linear_index(&position, shape)))?.compute();
        assert_eq!(run(&x, numbered), table(&|i, j| (i * columns + j) as i64));
        assert_eq!(run(&x, |x| x.delay().map(|x| Ok(&x * &x))?.compute()), table(&|i, j| model[i][j].pow(2)));
        let column_numbers = generate([columns], |[j]| Ok(j)).unwrap();
        assert_eq!(
            run(&x, |x| x.delay().zip_with(&column_numbers, mixed)?.compute()),
            table(&|i, j| mix(model[i][j], j as i64))
        );
        let turned = |x: &Int| {
            x.t().delay().transform(shape, |[i, j]| Ok([columns as i64 - 1 - j, i]), |x| Ok(-x))?.compute()
        };
        assert_eq!(run(&x, turned), table(&|i, j| -model[i][columns - 1 - j]));
        assert_eq!(
            run(&x, |x| x
                .delay()
                .backpermute([rows * columns], |[k]| Ok(unravel_index(&k, shape)))?
                .compute()),
            model.concat()
        );
        assert_eq!(run(&x, |x| x.delay().replicate(1, 2)?.compute()), each_row(&model, |row| row.repeat(2)));
        assert_eq!(
            run(&x, |x| x.delay().slice(s![.., ..;2])?.compute()),
            each_row(&model, |row| row.iter().copied().step_by(2).collect())
        );
        assert_eq!(run(&x, |x| x.delay().reshape([columns, rows])?.compute()), model.concat());
        assert_eq!(
            run(&x, |x| Delayed::unit(&x.sum_all())?.replicate(0, 2)?.compute()),
            [model.concat().iter().sum::<i64>(); 2]
        );
    }
}

#[test]
fn folds_and_scans_run_in_order() {
    for shape in SHAPES {
        let ((x, model), seed) = (matrix(shape), || Tensor::scalar(5));
        let (left, right) = (
            |row: &[i64]| states(5, row.iter().copied()),
            |row: &[i64]| states(5, row.iter().copied().rev()),
        );
        let reversed = |states: Vec<i64>| states.into_iter().rev().collect::<Vec<_>>();
        let flipped = |x, state| mixed(state, x);
        assert_eq!(
            run(&x, |x| x.delay().fold(seed(), mixed)),
            each_row(&model, |row| left(row).split_off(row.len()))
        );
        assert_eq!(run(&x, |x| x.delay().scan_left(seed(), mixed)), each_row(&model, left));
        assert_eq!(
            run(&x, |x| x.delay().scan_right(seed(), flipped)),
            each_row(&model, |row| reversed(right(row)))
        );
        let rejoined = |(before, total): (Int, Int), is_left: bool| {
            let total = total.expand_dims(1)?;
            Tensor::concatenate(&if is_left { [before, total] } else { [total, before] }, 1)
        };
        assert_eq!(
            run(&x, |x| rejoined(x.delay().scan_left_with_total(seed(), mixed)?, true)),
            each_row(&model, left)
        );
        assert_eq!(
            run(&x, |x| rejoined(x.delay().scan_right_with_total(seed(), flipped)?, false)),
            each_row(&model, |row| reversed(right(row)))
        );

        let left1 = |row: &[i64]| {
            row.split_first().map_or(vec![], |(&first, rest)| states(first, rest.iter().copied()))
        };
        assert_eq!(run(&x, |x| x.delay().scan_left1(mixed)), each_row(&model, left1));
        assert_eq!(
            run(&x, |x| x.delay().scan_right1(flipped)),
            each_row(&model, |row| reversed(left1(&reversed(row.to_vec()))))
        );
        match shape[1] {
            0 => assert!(x.delay().fold1(mixed).unwrap_err().to_string().contains("[3, 0]")),
            len => assert_eq!(
                run(&x, |x| x.delay().fold1(mixed)),
                each_row(&model, |row| left1(row).split_off(len - 1))
            ),
        }
    }
}

#[test]
fn parallel_forms_keep_the_order_of_operands() {
    for shape in SHAPES {
        let (x, model) = matrix(shape);
        // The maps s ↦ 3s - x compose associatively, and the offset of a composition is a fold of `mix`.
        let maps = |x: &Int| x.delay().map(|x| Ok((Tensor::scalar(3), -x)));
        let compose = |(a, b): (Int, Int), (c, d): (Int, Int)| Ok((a * &c, b * c + d));
        let total = run(&x, |x| Ok(maps(x)?.reduce((Tensor::scalar(1), Tensor::scalar(5)), compose)?.1));
        assert_eq!(total, each_row(&model, |row| states(5, row.iter().copied()).split_off(row.len())));
        assert_eq!(
            run(&x, |x| Ok(maps(x)?.associative_scan(compose)?.1)),
            each_row(&model, |row| states(0, row.iter().copied()).split_off(1))
        );
    }
}

#[test]
fn a_scan_of_matrices_multiplies_from_left_to_right() -> Result<()> {
    let matrices = Tensor::from([[[1, 1], [0, 1]], [[1, 0], [1, 1]], [[2, 0], [0, 3]]]);
    let products = Delayed::new(&matrices, 1)?.associative_scan(|a, b| a.matmul(&b))?;
    assert_eq!(products.to_vec()?, [1, 1, 0, 1, 2, 1, 1, 1, 4, 3, 2, 3]);
    Ok(())
}

#[test]
fn segmented_folds_match_their_models() {
    for (rows, lengths) in [
        (2, vec![]),
        (2, vec![0]),
        (1, vec![1]),
        (3, vec![2, 0, 3]),
        (2, (0..300).map(|i| i % 4 + 1).collect::<Vec<i32>>()),
    ] {
        let total = lengths.iter().sum::<i32>() as usize;
        let ((x, model), segments) =
            (matrix([rows, total]), Segments::new(&Tensor::from(lengths.clone()), total).unwrap());
        let by_segment = |fold: &dyn Fn(&mut dyn Iterator<Item = i64>) -> i64| {
            each_row(&model, |row| {
                let mut row = row.iter().copied();
                lengths.iter().map(|&len| fold(&mut row.by_ref().take(len as usize))).collect()
            })
        };
        assert_eq!(
            run(&x, |x| x.delay().fold_segments(&segments, Tensor::scalar(5), mixed)),
            by_segment(&|run| run.fold(5, mix))
        );
        assert_eq!(
            run(&x, |x| x.delay().fold_segments(&segments, Tensor::scalar(5), |a, b| Ok(a + b))),
            by_segment(&|run| 5 + run.sum::<i64>())
        );
        if lengths.contains(&0) {
            assert!(x.delay().fold1_segments(&segments, mixed).unwrap_err().to_string().contains("is empty"));
        } else {
            assert_eq!(
                run(&x, |x| x.delay().fold1_segments(&segments, mixed)),
                by_segment(&|run| run.reduce(mix).unwrap())
            );
        }
    }
}

#[test]
fn a_segmented_sum_of_f32_rounds_at_each_step() -> Result<()> {
    let (x, segments) = (Tensor::from([16_777_216f32, 1.0, 1.0]), Segments::new(&Tensor::from([3]), 3)?);
    assert_eq!(
        x.delay().fold_segments(&segments, Tensor::scalar(0.0), |sum, x| Ok(sum + x))?.to_vec()?,
        [16_777_216.0]
    );
    Ok(())
}

#[test]
fn segments_that_do_not_fit_are_errors() {
    let error =
        |lengths: [i32; 2], total| Segments::new(&Tensor::from(lengths), total).unwrap_err().to_string();
    assert!(error([2, 2], 5).contains("add up to 4, but the axis has 5"));
    assert!(error([6, -1], 5).contains("segment 1 has the length -1"));
    let segments = Segments::new(&Tensor::from([2]), 2).unwrap();
    assert!(
        matrix([1, 3])
            .0
            .delay()
            .fold_segments(&segments, Tensor::scalar(0), mixed)
            .unwrap_err()
            .to_string()
            .contains("cover 2")
    );
}

#[test]
fn permute_and_filter_match_their_models() {
    for shape in &SHAPES[..6] {
        let (x, model) = matrix(*shape);
        let scattered = |combine: fn(i64, i64) -> i64| {
            let mut cells = vec![1; 8];
            model
                .concat()
                .into_iter()
                .filter(|&x| x >= 0)
                .for_each(|x| cells[x as usize] = combine(cells[x as usize], x));
            cells
        };
        let permuted = |combine: fn(Int, Int) -> Result<Int>| {
            run(&x, |x| {
                let to = |position: [Int; 2]| {
                    x.get(position).and_then(|x| Maybe::when(&x.greater_equal(0)?, || Ok([&x / 4, &x % 4])))
                };
                x.delay().permute(&Tensor::ones([2, 4]), to, combine)
            })
        };
        assert_eq!(permuted(mixed), scattered(mix));
        assert_eq!(permuted(|old, new| Ok(old + new)), scattered(|old, new| old + new));
        assert_eq!(permuted(|_, new| Ok(new)), scattered(|_, new| new));
        let positive: Vec<_> = model.concat().into_iter().filter(|&x| x > 0).collect();
        assert_eq!(x.delay().filter(|x| x.greater(0)).unwrap().to_vec().unwrap(), positive);
    }
}

#[test]
fn stencils_match_their_models_at_every_edge() {
    let outside = |[i, j]: [Int; 2]| Ok(i * 100 + j);
    for shape @ [rows, columns] in [[0, 3], [1, 1], [2, 5], [130, 70]] {
        let (x, model) = matrix(shape);
        for edge in [
            Edge::Clamp,
            Edge::Mirror,
            Edge::Wrap,
            Edge::Constant(Tensor::scalar(9)),
            Edge::Function(&outside),
        ] {
            let fold_in = |mut at: i64, len: i64| match edge {
                Edge::Wrap => at.rem_euclid(len),
                Edge::Mirror if len > 1 => loop {
                    at = if at < 0 {
                        -at
                    } else if at >= len {
                        2 * len - 2 - at
                    } else {
                        break at;
                    };
                },
                _ => at.clamp(0, len - 1),
            };
            let read = |i: i64, j: i64| match (&edge, (fold_in(i, rows as i64), fold_in(j, columns as i64))) {
                (Edge::Constant(_), inside) if inside != (i, j) => 9,
                (Edge::Function(_), inside) if inside != (i, j) => i * 100 + j,
                (_, (i, j)) => model[i as usize][j as usize],
            };
            let cells = (0..rows as i64).flat_map(|i| (0..columns as i64).map(move |j| (i, j)));
            let want: Vec<_> =
                cells.map(|(i, j)| mix(mix(read(i - 3, j), read(i + 2, j - 1)), read(i, j + 2))).collect();
            let stencil = |x: &Int| {
                x.delay()
                    .stencil([3, 2], edge.clone(), |x| {
                        Ok((x.at([-3, 0])? * 3 - x.at([2, -1])?) * 3 - x.at([0, 2])?)
                    })?
                    .compute()
            };
            assert_eq!(run(&x, stencil), want, "{edge:?} on {shape:?}");
        }
    }
}

#[test]
fn a_stencil_can_read_two_arrays_in_three_dimensions() -> Result<()> {
    let x = Int::arange(8)?.reshape([2, 2, 2])?;
    let (wrapped, clamped) =
        (x.delay().neighbours([1, 0, 0], Edge::Wrap)?, x.delay().neighbours([0, 1, 1], Edge::Clamp)?);
    let sums = wrapped.zip_with(&clamped, |a, b| Ok(a.at([1, 0, 0])? * 10 + b.at([0, 1, -1])?))?.compute()?;
    assert_eq!(sums.to_vec()?, [42, 52, 62, 72, 6, 16, 26, 36]);
    assert!(
        wrapped
            .map(|a| a.at([0, 1, 0]).cloned())
            .unwrap_err()
            .to_string()
            .contains("beyond radius [1, 0, 0]")
    );
    Ok(())
}

#[test]
fn lanes_that_disagree_are_masked() -> Result<()> {
    let (table, indices) = (Tensor::from([4.0, 9.0]).tracked(), Tensor::from([1i64, 7, 0, 1]));
    let looked_up = indices
        .delay()
        .map(|i| cond(&i.less(2)?, || Ok(table.get(&i)?.sqrt()), || Ok(Tensor::scalar(0.0))))?
        .compute()?;
    assert_eq!(looked_up.to_vec()?, [3.0, 0.0, 2.0, 3.0]);
    assert_eq!(looked_up.sum_all().backward()?.wrt(&table)?.to_vec()?, [0.25, 1.0 / 3.0]);
    let error = indices.delay().map(|i| table.get(i))?.compute().unwrap_err().to_string();
    assert!(error.contains("index 7") && error.contains("extent 2"), "{error}");

    let roots = |x: &Tensor<f64>| {
        let signed =
            x.delay().map(|x| Either::choose(&x.greater(0.0)?, || Ok((-&x).sqrt()), || Ok(x.sqrt())))?;
        signed
            .map(|root| root.case(|root| Ok(-root), |root| Ok(root.clone())))?
            .consume(|roots| Ok(roots.sum_all()))
    };
    assert_eq!(grad(roots).call(Tensor::from([4.0, -16.0]))?.to_vec()?, [0.25, 0.125]);
    Ok(())
}

#[test]
fn each_lane_loops_for_as_long_as_it_needs() {
    let collatz = |n: i64| {
        std::iter::successors(Some(n), |&n| (n > 1).then(|| if n % 2 == 0 { n / 2 } else { 3 * n + 1 }))
            .count() as i64
            - 1
    };
    let steps = run(&Int::arange(700).unwrap(), |x| {
        let next = |(n, steps): (Int, Int)| {
            Ok((cond(&(&n % 2).equal(0)?, || Ok(&n / 2), || Ok(&n * 3 + 1))?, steps + 1))
        };
        x.delay().map(|n| Ok(while_loop((n, Tensor::scalar(0)), |(n, _)| n.greater(1), next)?.1))?.compute()
    });
    assert_eq!(steps, (0..700).map(collatz).collect::<Vec<_>>());
}

#[test]
fn every_combinator_is_differentiable_in_what_it_reads_and_captures() -> Result<()> {
    type Real = Tensor<f64>;
    let segments = Segments::new(&Tensor::from([3, 1]), 4)?;
    let everything = |(x, w): &(Real, Real)| {
        let bend = |a: Real, b: Real| Ok((a * w.get(0)? + b).sin());
        let (array, seed) = (x.delay().map(|x| Ok(x * w.get(1)?))?, w.get(2)?);
        let grow = |x: Real| while_loop(x.abs() + 0.5, |x| x.less(3.0), |x| Ok(x * (w.get(2)? + 1.0)));
        let parts = [
            array.fold(seed.clone(), bend)?,
            array.scan_right1(bend)?,
            array.reduce(seed.clone(), bend)?,
            array.associative_scan(bend)?,
            array.fold_segments(&segments, seed.clone(), bend)?,
            array.fold_segments(&segments, seed.clone(), |a, b| Ok(a + b))?,
            array.fold1_segments(&segments, bend)?,
            array.permute(w, |[i, _]| Ok(Maybe::right(&(), [i])), bend)?,
            array.backpermute([5], |[k]| Ok([&k % 2, k % 4]))?.map(grow)?.compute()?,
            array.stencil([1, 1], Edge::Constant(seed), |x| Ok(x.at([1, -1])? * x.at([0, 1])?))?.compute()?,
        ];
        Ok(parts.iter().fold(Tensor::scalar(0.0), |sum, part| sum + part.sin().sum_all()))
    };
    check_gradient(
        everything,
        &(Tensor::from([[0.3, -0.7, 0.2, 0.9], [1.1, 0.4, -0.5, 0.6]]), Tensor::from([0.8, 1.2, 0.7])),
        2,
    )
}

#[test]
fn producers_make_no_intermediate_array() -> Result<()> {
    let x = Tensor::<f32>::arange(3000)?;
    let pairs = |x: &Tensor<f32>| {
        x.delay().replicate(1, 1)?.zip_with(&x.delay(), |a, b| Ok(a - b))?.map(|d| Ok(d.abs()))
    };
    let folded = compile(|x: &Tensor<f32>| pairs(x)?.fold(Tensor::scalar(0.0), |sum, d| Ok(sum + d)))
        .explain(&(x.clone(),))?;
    let summed = compile(|x: &Tensor<f32>| pairs(x)?.consume(|d| d.sum([1]))).explain(&(x,))?;
    for plan in [folded, summed] {
        let peak: usize = plan
            .rsplit("peak memory: ")
            .next()
            .and_then(|rest| rest.split(' ').next()?.parse().ok())
            .unwrap();
        assert!(peak < 100_000, "{plan}");
    }
    Ok(())
}

#[test]
fn a_foreign_kernel_takes_a_derivative_of_its_own() -> Result<()> {
    let cube = |x: &Tensor<f64>| {
        foreign("cube", x, x, |x| Ok(x.into_vec()?.into_iter().map(|x| x * x * x).collect()))
    };
    let x = Tensor::from([1.0, 2.0]);
    assert!(
        grad(|x: &Tensor<f64>| Ok(cube(x)?.sum_all())).call(&x).unwrap_err().to_string().contains("cube")
    );
    let cube = custom_jvp(cube, |x, _, tangent| Ok(x * x * tangent * 3.0));
    assert_eq!(
        compile(grad(|x: &Tensor<f64>| Ok(inspect("cubes", &cube(x)?)?.sum_all()))).call(&x)?.to_vec()?,
        [3.0, 12.0]
    );
    Ok(())
}

#[test]
fn rotations_bounds_and_bases_are_rusts() -> Result<()> {
    let (x, counts) = (Tensor::from([-100i8; 5]), [0, 3, 8, 11, -1]);
    assert_eq!(
        x.rotate_left(Tensor::from(counts))?.to_vec()?,
        counts.map(|count| (-100i8).rotate_left(count as u32))
    );
    assert_eq!(
        x.rotate_right(Tensor::from(counts))?.to_vec()?,
        counts.map(|count| (-100i8).rotate_right(count as u32))
    );
    assert_eq!((Tensor::<i16>::lowest().item()?, Tensor::<u8>::highest().item()?), (i16::MIN, u8::MAX));
    assert_eq!(Tensor::scalar(16.0).log_base(4.0)?.item()?, 2.0);
    Ok(())
}
