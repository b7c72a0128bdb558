//! The examples of combinators, each of which has its plain loop beside it.

use abaca_bench_rows::{Operation, Result, Row, Sample, Work, anyhow, not_here};

use super::tensors::samples;

macro_rules! examples {
    ($($operation:ident $name:ident $path:literal)*) => {
        $(
            #[path = $path]
            #[allow(dead_code, clippy::duplicate_mod, reason = "an example is a whole program")]
            pub(super) mod $name;
        )*

        pub fn work(row: &Row, is_plain: bool) -> Result<Work> {
            match (row.operation, is_plain) {
                $(
                    (Operation::$operation, false) => {
                        Work::new($name::race(row.size)?.abaca, |result| samples([result.into()]))
                    }
                    (Operation::$operation, true) => {
                        let plain = $name::race(row.size)?.plain;
                        Work::new(move || anyhow::Ok(plain()), |result| Ok(vec![Sample::of(&result, f64::from)]))
                    }
                )*
                _ => Err(not_here(row)),
            }
        }
    };
}

examples! {
    BlackScholes black_scholes "../../../examples/black_scholes.rs"
    Nbody nbody "../../../examples/nbody.rs"
    Heat heat "../../../examples/heat.rs"
    Mandelbrot mandelbrot "../../../examples/mandelbrot.rs"
    Pagerank pagerank "../../../examples/pagerank.rs"
    Kmeans kmeans "../../../examples/kmeans.rs"
}
