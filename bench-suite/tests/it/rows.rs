use std::collections::HashSet;

use abaca_bench_suite::catalogue::{fixed, random};
use abaca_bench_suite::inputs::write_inputs;
use abaca_bench_suite::protocol::{Sample, read_inputs};
use abaca_bench_suite::race::check::{difference, tolerance};
use abaca_bench_suite::row::{Fill, Input, Operation, Row, Type, uneven_offsets};
use abaca_bench_suite::work::{Cost, Side, cost, is_excused};

fn named(id: &str) -> Row {
    fixed().into_iter().find(|row| row.id() == id).unwrap_or_else(|| panic!("there is no row {id}"))
}

#[test]
fn every_row_has_its_own_name_and_every_library_crate_a_row() {
    let rows = fixed();
    assert_eq!(rows.iter().map(Row::id).collect::<HashSet<_>>().len(), rows.len());
    let crates: HashSet<_> = rows.iter().map(|row| row.package.as_str()).collect();
    assert_eq!(
        crates,
        ["scalar", "threads", "jaxpr", "storage", "shape", "kernels", "program", "autograd", "nn"].into()
    );
}

#[test]
fn a_seed_decides_the_random_rows() {
    let rows = random(7, 200);
    assert_eq!(rows[..20], random(7, 20));
    assert_ne!(rows[0].inputs, random(8, 1)[0].inputs);
    let inputs = || rows.iter().flat_map(|row| &row.inputs);
    assert_eq!(inputs().map(|input| input.stored.len()).collect::<HashSet<_>>(), (1..=5).collect());
    assert!(inputs().any(|input| input.step > 1) && inputs().any(|input| !input.order.is_sorted()));
}

#[test]
fn small_rows_run_and_make_as_many_bytes_as_their_cost_says() {
    let folder = tempfile::tempdir().unwrap();
    let is_small = |row: &Row| (1..100_000).contains(&cost(row).bytes());
    let rows: Vec<_> = fixed().into_iter().chain(random(1, 200)).filter(is_small).collect();
    assert!(rows.len() > 50);
    for row in rows {
        write_inputs(&row, folder.path()).unwrap();
        let work = Side::Abaca.spell(&row, folder.path()).unwrap().remove(0);
        assert_eq!((work.results[0].len * row.dtype().bytes()) as u64, cost(&row).written, "{}", row.id());
    }
}

#[test]
fn small_operators_and_simulations_agree_with_their_plain_loops() {
    let folder = tempfile::tempdir().unwrap();
    let rows: Vec<_> =
        fixed().into_iter().filter(|row| ["operators", "simulation"].contains(&&*row.family)).collect();
    assert_eq!(rows.len(), 20);
    for mut row in rows {
        if row.operation == Operation::FoldSegments {
            let entries = uneven_offsets(40)[40];
            row.inputs
                .iter_mut()
                .zip([40, entries, entries])
                .for_each(|(input, len)| input.stored = vec![len]);
            row.inputs[2].fill = Fill::Below(40);
        } else {
            row.size = row.size.min(20);
            for input in &mut row.inputs {
                input.stored[0] =
                    input.stored[0].min(1000 / if row.operation == Operation::Warping { 30 } else { 1 });
                if input.dtype == Type::Index && row.operation != Operation::RadixSort {
                    input.fill = Fill::Below(row.size);
                }
            }
        }
        write_inputs(&row, folder.path()).unwrap();
        let [ours, plain] =
            [Side::Abaca, Side::Plain].map(|side| side.spell(&row, folder.path()).unwrap().remove(0));
        assert_eq!(difference(&ours.results, &plain.results, tolerance(&row)), None, "{}", row.id());
    }
}

#[test]
fn a_layout_is_a_step_and_then_a_reordering() {
    let (folder, mut row) = (tempfile::tempdir().unwrap(), named("maths/exp f32[256]"));
    row.operation = Operation::Copy;
    row.inputs[0] = Input { stored: vec![2, 6], step: 2, order: vec![1, 0], ..row.inputs[0].clone() };
    assert_eq!(row.name(), "copy f32[3,2].T.step(2)");
    write_inputs(&row, folder.path()).unwrap();
    let stored = read_inputs(&row, folder.path()).unwrap().remove(0);
    let expected = Sample::of(&[0, 6, 2, 8, 4, 10], |at: usize| stored[at].into());
    assert_eq!(Side::Abaca.spell(&row, folder.path()).unwrap()[0].results, [expected]);
}

#[test]
fn a_product_costs_its_operands_and_multiply_adds() {
    let expected =
        Cost { read: 4 * (64 * 784 + 784 * 128), written: 4 * 64 * 128, flops: 2 * 64 * 784 * 128 };
    assert_eq!(cost(&named("matmul/matmul f32[64,784] f32[784,128]")), expected);
    let excused: Vec<_> = fixed().into_iter().filter(is_excused).map(|row| row.name()).collect();
    assert_eq!(excused, ["matmul f32[1,256] f32[256,256].T"]);
}

#[test]
fn a_wrong_result_is_caught() {
    let sample = |elements: &[f64]| [Sample::of(elements, |x| x)];
    let against = |theirs: &[f64]| difference(&sample(&[100.0, 0.0]), &sample(theirs), 1e-3);
    assert_eq!(against(&[100.0, 0.05]), None);
    assert!(against(&[100.0, 0.2]).unwrap().contains("0.2 where ours has 0"));
    assert!(against(&[100.0, f64::NAN]).unwrap().contains("not finite"));
    assert!(against(&[100.0]).unwrap().contains("[1] elements"));
}
