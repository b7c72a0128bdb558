//! The examples of combinators, each of which has its plain loop beside it.

use anyhow::Result;

use super::{Side, not_here, samples};
use crate::protocol::{Sample, Work};
use crate::row::{Operation, Row};

macro_rules! examples {
    ($($operation:ident $name:ident $path:literal)*) => {
        $(
            #[path = $path]
            #[allow(dead_code, clippy::duplicate_mod, reason = "an example is a whole program")]
            pub(super) mod $name;
        )*

        pub(super) fn work(row: &Row, side: Side) -> Result<Work> {
            match (row.operation, side) {
                $(
                    (Operation::$operation, Side::Abaca) => {
                        Work::new($name::race(row.size)?.abaca, |result| samples([result.into()]))
                    }
                    (Operation::$operation, _) => {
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
    BlackScholes black_scholes "../../../autograd/examples/black_scholes.rs"
    Nbody nbody "../../../autograd/examples/nbody.rs"
    Heat heat "../../../autograd/examples/heat.rs"
    Mandelbrot mandelbrot "../../../autograd/examples/mandelbrot.rs"
    Pagerank pagerank "../../../autograd/examples/pagerank.rs"
    Kmeans kmeans "../../../autograd/examples/kmeans.rs"
}
