//! Loops that are written out.

/// Repeats a block for each value of an index below a constant, or of two such indices, so that the arrays that it
/// indexes stay in registers whatever the optimiser thinks of unrolling. Nesting two would be slow to compile.
macro_rules! unrolled {
    ($index:ident < $bound:expr, $body:block) => {
        unrolled!(@each $index, $bound, $body, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; 16)
    };
    ($outer:ident < $outers:expr, $inner:ident < $inners:expr, $body:block) => {
        unrolled!(@each cell, $outers * $inners, {
            let ($outer, $inner) = (cell / $inners, cell % $inners);
            $body
        }, 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23; 24)
    };
    (@each $index:ident, $bound:expr, $body:block, $($value:literal)*; $most:literal) => {{
        const { assert!($bound <= $most) };
        $(if const { $value < $bound } {
            let $index: usize = std::convert::identity($value);
            $body
        })*
    }};
}
