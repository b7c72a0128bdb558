//! Random programs that are large enough for blocks and threads, compiled against eager.

mod edges;
mod walk;

use abaca_program::{ArrayType, Primitive, Program, Type};
use abaca_scalar::Op;
use abaca_shape::Shape;
use fastrand::Rng;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::Plan;
use crate::{Array, Value, eager};

fn converted(numbers: Vec<f64>, ty: &ArrayType) -> Value {
    let wide = Array::from_vec(numbers, ty.shape.clone()).unwrap();
    eager::apply(&Primitive::Map(Op::Convert(ty.dtype)), [wide.into()].into()).unwrap().remove(0)
}

fn arguments(program: &Program, seed: u64) -> Vec<Value> {
    let rng = &mut Rng::with_seed(seed);
    let draw = |ty: &Type| {
        let ty = ty.as_array().unwrap();
        converted((0..ty.shape.count()).map(|_| rng.f64() - 0.5).collect(), ty)
    };
    program.input_types().iter().map(draw).collect()
}

fn bits(values: Vec<Value>) -> Vec<(Shape, Vec<u8>)> {
    let bits = |value: Value| {
        let cast = Primitive::Map(Op::Bitcast(value.as_array().unwrap().dtype().unsigned()));
        let array = eager::apply(&cast, [value].into_iter().collect())
            .unwrap()
            .remove(0)
            .into_dense()
            .unwrap()
            .into_array()
            .unwrap();
        (array.shape().clone(), array.contiguous_bytes().unwrap().unwrap().to_vec())
    };
    values.into_iter().map(bits).collect()
}

fn pools() -> [ThreadPool; 5] {
    [1, 2, 3, 7, 64].map(|threads| ThreadPoolBuilder::new().num_threads(threads).build().unwrap())
}

fn agree(seeds: std::ops::Range<u64>) {
    let mut blocked = 0;
    let pools = pools();
    for seed in seeds.clone() {
        let program = walk::program(&mut Rng::with_seed(seed)).unwrap();
        let plan = Plan::new(&program).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{program}"));
        let kept = arguments(&program, seed);
        let want = bits(eager::run(&program, kept.clone()).unwrap());
        let found = pools[seed as usize % pools.len()].install(|| plan.run(kept.clone()));
        assert!(bits(found.unwrap()) == want, "seed {seed}:\n{program}\n{plan}");
        assert!(bits(kept) == bits(arguments(&program, seed)), "seed {seed} changed its arguments");
        assert!(
            bits(plan.run(arguments(&program, seed)).unwrap()) == want,
            "seed {seed}, donated:\n{program}\n{plan}"
        );
        blocked += u64::from(plan.to_string().contains("blocks"));
    }
    assert!(blocked > (seeds.end - seeds.start) / 8, "only {blocked} programs used blocks");
}

#[test]
fn random_programs_give_the_eager_bits() {
    agree(0..400);
}

#[test]
#[ignore = "takes minutes"]
fn many_more_random_programs_give_the_eager_bits() {
    agree(300..20_000);
}
