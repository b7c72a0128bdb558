//! Gathers and scatters against their plain meaning.

use abaca_kernels::{Bounds, DType, Error, Gather, GatherScatter, Monoid, Operand, Scatter, Shape};
use abaca_scalar::Scalar;

use crate::arrays::{Array, Random, check, combine, computed, monoid_for, row_major};

/// Random indices into some axes of a shape.
struct Case {
    extents: Vec<usize>,
    axis: usize,
    bounds: Bounds,
    indices: Vec<Array>,
    picked: Vec<usize>,
    /// For each picked element, its cell, unless it is dropped.
    cells: Vec<Option<usize>>,
}

impl Case {
    fn random(random: &mut Random, most: usize) -> Self {
        let ranks = [&[0, 0, 0, 1, 2][..], &[0, 1, 1, 1, 1, 2, 3], &[0, 1, 1, 2], &[0, 1, 1, 1, 2]];
        let [outer, count, inner, rank] = ranks.map(|ranks| random.pick(ranks));
        let all = random.extents(outer + inner + if count == 0 { 0 } else { rank }, most);
        let (row, picks) = all.split_at(outer + inner);
        let room = most / row.iter().map(|&n| n.max(1)).product::<usize>();
        let indexed: Vec<usize> = random.extents(count, room).iter().map(|&n| n.max(1)).collect();
        Self::new(random, [&row[..outer], &indexed, &row[outer..]], picks)
    }

    fn new(random: &mut Random, [outer, indexed, inner]: [&[usize]; 3], picks: &[usize]) -> Self {
        let bounds = random.pick(&[Bounds::Check, Bounds::Clamp, Bounds::Drop]);
        let shape = Shape::new(picks).unwrap();
        let (mut indices, mut slots) = (Vec::new(), vec![Some(0); shape.count()]);
        // As most programs have them: wide, side by side or all alike, and in range.
        let are_usual = random.one_in(3);
        for (number, &extent) in indexed.iter().enumerate() {
            let usual = [DType::I32, DType::U32, DType::I64];
            let dtype = random.pick(if are_usual { &usual } else { &DType::ALL[1..9] });
            let extents: Vec<usize> =
                picks.iter().map(|&n| if number > 0 && random.one_in(3) { 1 } else { n }).collect();
            let layout = if are_usual { row_major(&extents) } else { random.layout(&extents, true) };
            let skewed = random.one_in(4);
            let most = extent.min(Scalar::highest(dtype).word().min(1 << 30) as usize) as i64;
            let index = Array::from_fn(dtype, layout, || {
                match random.below(if skewed { 3.min(most) } else { most } as usize) as i64 {
                    at if are_usual => Scalar::from_i64(dtype, at),
                    _ if bounds != Bounds::Check && random.one_in(10) => {
                        Scalar::from_word(dtype, random.word())
                    }
                    at if dtype.is_signed() && random.one_in(10) => Scalar::from_i64(dtype, -1 - at),
                    at => Scalar::from_i64(dtype, at),
                }
            });
            for (slot, value) in
                slots.iter_mut().zip(index.values_at(&index.operand.layout.broadcast(&shape).unwrap()))
            {
                let at: i128 = if dtype.is_signed() { value.to::<i64>().into() } else { value.word().into() };
                let at = match bounds {
                    Bounds::Check => at.rem_euclid(extent as i128),
                    Bounds::Clamp => at.clamp(0, extent as i128 - 1),
                    Bounds::Drop | Bounds::Strict => at,
                };
                *slot = slot
                    .filter(|_| (0..extent as i128).contains(&at))
                    .map(|slot| slot * extent + at as usize);
            }
            indices.push(index);
        }
        let [before, within, after] = [outer, indexed, inner].map(|axes| axes.iter().product::<usize>());
        let mut cells = Vec::new();
        for (i, slot) in (0..before).flat_map(|i| slots.iter().map(move |slot| (i, slot))) {
            cells.extend((0..after).map(|j| slot.map(|slot| (i * within + slot) * after + j)));
        }
        Self {
            extents: [outer, indexed, inner].concat(),
            axis: outer.len(),
            bounds,
            indices,
            picked: [outer, picks, inner].concat(),
            cells,
        }
    }

    fn operands(&self) -> Vec<Operand> {
        self.indices.iter().map(Array::operand).collect()
    }

    fn inputs<'a>(&'a self, first: &'a Array) -> Vec<&'a Array> {
        [first].into_iter().chain(&self.indices).collect()
    }

    fn check_gather(&self, random: &mut Random, dtype: DType) {
        let (input, output) = (random.input(dtype, &self.extents), random.output(dtype, &self.picked));
        let values = input.values();
        let expected: Vec<Scalar> =
            self.cells.iter().map(|cell| cell.map_or(Scalar::zero(dtype), |cell| values[cell])).collect();
        let plan =
            || Gather::new(input.operand(), &self.operands(), self.axis, self.bounds, output.operand());
        check(plan, &self.inputs(&input), &output, &expected);
    }

    fn check_scatter(&self, random: &mut Random, dtype: DType, monoid: Option<Monoid>) {
        let (updates, target) = (random.input(dtype, &self.picked), random.output(dtype, &self.extents));
        let kept = if dtype.is_float() && monoid == Some(Monoid::Sum) { DType::F64 } else { dtype };
        let mut cells: Vec<Scalar> = target.values().iter().map(|x| x.convert(kept)).collect();
        for (cell, update) in
            self.cells.iter().zip(updates.values()).filter_map(|(cell, update)| cell.zip(Some(update)))
        {
            let [old, new] = [cells[cell], update].map(|x| x.convert(computed(kept)));
            cells[cell] = monoid.map_or(new, |monoid| combine(monoid, old, new)).convert(kept);
        }
        let expected: Vec<Scalar> = cells.iter().map(|x| x.convert(dtype)).collect();
        let plan = || {
            Scatter::new(
                updates.operand(),
                &self.operands(),
                self.axis,
                self.bounds,
                monoid,
                target.operand(),
            )
        };
        check(plan, &self.inputs(&updates), &target, &expected);
    }
}

fn check_random(seed: u64, most: usize) {
    let random = &mut Random::new(seed);
    let (case, dtype) = (Case::random(random, most), random.dtype());
    case.check_gather(random, dtype);
    let monoid = (!random.one_in(4)).then(|| monoid_for(random, dtype));
    case.check_scatter(random, dtype, monoid);
}

#[test]
fn small_cases_match_the_oracle() {
    (0..2500).for_each(|seed| check_random(seed, 3000));
}

#[test]
fn large_cases_match_the_oracle_on_any_threads() {
    (0..60).for_each(|seed| check_random(1 << 32 | seed, 150_000));
}

#[test]
fn sums_match_whether_they_are_streamed_or_sorted() {
    let random = &mut Random::new(1);
    for (slots, row, picks) in
        [(100, 16, 5000), (3000, 64, 3000), (40_000, 9, 700), (50, 3000, 20), (9000, 1, 900)]
    {
        for _ in 0..3 {
            Case::new(random, [&[], &[slots], &[row]], &[picks]).check_scatter(
                random,
                DType::F32,
                Some(Monoid::Sum),
            );
        }
    }
}

/// A scatter along the first axis at these positions, which are in range.
fn case_of(positions: &[i32], slots: usize, row: usize) -> Case {
    Case {
        extents: vec![slots, row],
        axis: 0,
        bounds: Bounds::Check,
        indices: vec![Array::new(positions, &[positions.len()])],
        picked: vec![positions.len(), row],
        cells: positions
            .iter()
            .flat_map(|&slot| (0..row).map(move |at| Some(slot as usize * row + at)))
            .collect(),
    }
}

#[test]
fn sorted_indices_and_short_rows_keep_their_order() {
    let random = &mut Random::new(2);
    for (slots, row) in [(9000, 1), (2000, 1), (300, 1), (20, 1), (500, 2), (500, 3), (500, 4), (40, 24)] {
        for (dtype, is_sorted) in
            [(DType::F32, true), (DType::F64, true), (DType::F32, false), (DType::F64, false)]
        {
            let mut positions: Vec<_> = (0..9000).map(|_| random.below(slots) as i32).collect();
            positions[..if is_sorted { 9000 } else { 3500 }].sort_unstable();
            case_of(&positions, slots, row).check_scatter(random, dtype, Some(Monoid::Sum));
        }
    }
}

#[test]
fn a_tables_rows_are_scattered_as_their_gather_would_be() {
    for seed in 0..40 {
        let random = &mut Random::new(seed);
        let [rows, slots, row, picks] =
            [&[3, 700][..], &[5, 900, 40_000], &[1, 3, 16], &[2, 3000]].map(|some| random.pick(some));
        let (dtype, bounds) = (
            random.pick(&[DType::F32, DType::F32, DType::F64, DType::I16]),
            random.pick(&[Bounds::Check, Bounds::Drop]),
        );
        let monoid = (!random.one_in(4)).then_some(Monoid::Sum);
        let mut sources: Vec<_> = (0..picks).map(|_| random.below(rows) as i64).collect();
        sources[1] -= if random.one_in(3) { rows as i64 } else { 0 };
        let positions: Vec<_> = (0..picks).map(|_| random.below(slots.min(1000)) as i32).collect();
        let (sources, positions) = (Array::new(&sources, &[picks]), Array::new(&positions, &[picks]));
        let (table, target) =
            (random.array(dtype, row_major(&[rows, row])), random.output(dtype, &[slots, row]));
        let copies = random.array(dtype, row_major(&[picks, row]));
        let gather = Gather::new(table.operand(), &[sources.operand()], 0, bounds, copies.operand()).unwrap();
        let copies = copies.written(&gather, &[&table, &sources]).unwrap();
        let scatter = Scatter::new(
            copies.operand(),
            &[positions.operand()],
            0,
            Bounds::Check,
            monoid,
            target.operand(),
        );
        let expected = target.written(&scatter.unwrap(), &[&copies, &positions]).unwrap().values();
        let inputs = [&table, &positions, &sources];
        let plan = || {
            GatherScatter::new(inputs.map(Array::operand), [bounds, Bounds::Check], monoid, target.operand())
        };
        check(plan, &inputs, &target, &expected);
    }
}

fn scatter(
    target: &[f32],
    updates: &Array,
    indices: &Array,
    bounds: Bounds,
    monoid: Option<Monoid>,
) -> Result<Vec<f32>, Error> {
    let target = Array::new(target, &[target.len()]);
    let plan = Scatter::new(updates.operand(), &[indices.operand()], 0, bounds, monoid, target.operand())?;
    Ok(target.written(&plan, &[updates, indices])?.buffer.into_vec()?)
}

#[test]
fn repeated_indices_add_and_the_last_set_wins() {
    let indices = Array::new(&[1, 1, 1, 0], &[4]);
    assert_eq!(
        scatter(&[0.0; 2], &Array::new(&[1f32; 4], &[4]), &indices, Bounds::Check, Some(Monoid::Sum)),
        Ok(vec![1.0, 3.0])
    );
    let updates = Array::new(&[1f32, 2.0, 3.0, 4.0], &[4]);
    assert_eq!(scatter(&[0.0; 2], &updates, &indices, Bounds::Check, None), Ok(vec![4.0, 3.0]));
    assert_eq!(scatter(&[0.0], &updates, &indices, Bounds::Drop, None), Ok(vec![4.0]));
}

#[test]
fn a_long_sum_into_one_cell_does_not_stick() {
    let (mut ones, mut zeros) = (Array::new(&[1f32], &[]), Array::new(&[0u8], &[]));
    let stretched = row_major(&[]).broadcast(&Shape::new(&[20_000_000]).unwrap()).unwrap();
    (ones.operand.layout, zeros.operand.layout) = (stretched.clone(), stretched);
    assert_eq!(scatter(&[0.0], &ones, &zeros, Bounds::Check, Some(Monoid::Sum)), Ok(vec![2e7]));
}

#[test]
fn a_bad_index_is_named_with_its_extent() {
    let gather = |len: usize, indices: &[i64], bounds| {
        let (input, output) =
            (Array::new(&[1f32, 2.0, 3.0, 4.0][..len], &[len]), Array::new(&[0f32; 2], &[2]));
        let indices = Array::new(indices, &[2]);
        let plan = Gather::new(input.operand(), &[indices.operand()], 0, bounds, output.operand())?;
        Ok::<_, Error>(output.written(&plan, &[&input, &indices])?.buffer.into_vec::<f32>()?)
    };
    assert_eq!(
        gather(4, &[9, -5], Bounds::Check).unwrap_err().to_string(),
        "index 9 is out of range for an axis of extent 4"
    );
    assert_eq!(
        gather(4, &[-4, i64::MIN], Bounds::Check),
        Err(Error::Index { index: i64::MIN.into(), extent: 4 })
    );
    assert_eq!(gather(4, &[9, -5], Bounds::Clamp), Ok(vec![4.0, 1.0]));
    assert_eq!(gather(4, &[9, -1], Bounds::Drop), Ok(vec![0.0, 0.0]));
    assert_eq!(gather(0, &[0, 0], Bounds::Clamp), Err(Error::Index { index: 0, extent: 0 }));
    assert_eq!(gather(0, &[0, 0], Bounds::Drop), Ok(vec![0.0, 0.0]));
    let one = Array::new(&[1f32], &[1]);
    assert_eq!(
        scatter(&[0.0], &one, &Array::new(&[u64::MAX], &[1]), Bounds::Check, None),
        Err(Error::Index { index: u64::MAX.into(), extent: 1 })
    );
}

#[test]
fn bad_plans_are_refused() {
    let array = |dtype, extents: &[usize]| Operand { dtype, layout: row_major(extents) };
    let plan = |index, axis, output: &[usize]| {
        let (input, output) = (array(DType::F32, &[4, 5]), array(DType::F32, output));
        Gather::new(input, &[array(index, &[3])], axis, Bounds::Check, output).unwrap_err().to_string()
    };
    assert_eq!(plan(DType::I32, 2, &[3]), "gather: shape [4, 5] does not have 1 axes from axis 2");
    assert_eq!(plan(DType::F32, 0, &[3, 5]), "gather: an index cannot be f32");
    assert_eq!(
        plan(DType::I32, 0, &[3, 4]),
        "gather: f32[4, 5] at indices [3] from axis 0 does not give f32[3, 4]"
    );
}
