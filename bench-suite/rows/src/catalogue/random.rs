//! Rows with random shapes, ranks, axes, layouts and types, so that no table of shapes can be tuned to.

use fastrand::Rng;

use super::arrays::{INDEX, MAP, MATHS, MATMUL, REDUCE, SCAN, conv};
use super::describe::{array, positions};
use crate::row::Operation::*;
use crate::row::{Fill, Input, Row, Type};

/// Each kind of row in turn, so that a few rows already cover them all.
const KINDS: [fn(&mut Draw) -> Row; 10] = [
    Draw::sum,
    Draw::map,
    Draw::matmul,
    Draw::function,
    Draw::extreme,
    Draw::scan,
    Draw::sum,
    Draw::take,
    Draw::map,
    Draw::conv,
];

/// The first `count` rows of `seed`.
pub fn random(seed: u64, count: usize) -> Vec<Row> {
    let mut draw = Draw(Rng::with_seed(seed));
    let row = |(number, kind): (usize, &fn(&mut Draw) -> Row)| {
        let row = kind(&mut draw);
        Row { family: format!("random {}", row.family), seed: seed.wrapping_add(number as u64), ..row }
    };
    KINDS.iter().cycle().take(count).enumerate().map(row).collect()
}

struct Draw(Rng);

impl Draw {
    /// A number whose logarithm is uniform.
    fn size(&mut self, low: usize, high: usize) -> usize {
        (low as f64 * (high as f64 / low as f64).powf(self.0.f64())).round() as usize
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.usize(..choices.len())].clone()
    }

    fn dtype(&mut self) -> Type {
        self.one_of(&[Type::F32, Type::F32, Type::F32, Type::F64])
    }

    /// Up to five axes, which share out a random number of elements unevenly.
    fn shape(&mut self) -> Vec<usize> {
        let elements = self.size(500, 2_000_000) as f64;
        let shares: Vec<_> = (0..self.0.usize(1..=5)).map(|_| 0.1 + self.0.f64()).collect();
        let total: f64 = shares.iter().sum();
        shares.iter().map(|share| (elements.powf(share / total).round() as usize).max(2)).collect()
    }

    /// Half of all operands are row-major.
    fn laid_out(&mut self, shape: impl Into<Vec<usize>>, dtype: Type) -> Input {
        let x = array(shape).of(dtype);
        match self.0.usize(..6) {
            0 | 1 => {
                let mut order = x.order.clone();
                self.0.shuffle(&mut order);
                x.ordered(order)
            }
            2 => x.stepped(self.0.usize(2..=3)),
            _ => x,
        }
    }

    fn operand(&mut self) -> Input {
        let (shape, dtype) = (self.shape(), self.dtype());
        self.laid_out(shape, dtype)
    }

    fn axis(&mut self, x: &Input) -> usize {
        self.0.usize(..x.stored.len())
    }

    fn sum(&mut self) -> Row {
        let x = self.operand();
        let surely = self.axis(&x);
        let axes: Vec<_> = (0..x.stored.len()).filter(|&axis| axis == surely || self.0.bool()).collect();
        REDUCE.row(Sum, [x]).over(axes)
    }

    fn extreme(&mut self) -> Row {
        let x = self.operand().filled(Fill::Distinct);
        let axis = self.axis(&x);
        REDUCE.row(self.one_of(&[Max, Argmax]), [x]).over([axis])
    }

    fn map(&mut self) -> Row {
        let x = self.operand();
        let other: Vec<_> = x.shape().into_iter().map(|extent| self.one_of(&[extent, extent, 1])).collect();
        let y = self.laid_out(other, x.dtype);
        MAP.row(self.one_of(&[Add, Multiply]), [x, y])
    }

    fn function(&mut self) -> Row {
        let x = self.operand().filled(Fill::Between(0.01, 4.0));
        MATHS.row(self.one_of(&[Exp, Log, Sin, Sqrt, Tanh]), [x])
    }

    fn scan(&mut self) -> Row {
        let x = self.operand();
        let axis = self.axis(&x);
        SCAN.row(Cumsum, [x]).over([axis])
    }

    fn take(&mut self) -> Row {
        let (rows, width, count) = (self.size(10, 20_000), self.size(1, 128), self.size(10, 20_000));
        INDEX.row(Take, [array([rows, width]).of(self.dtype()), positions(count, rows)])
    }

    fn matmul(&mut self) -> Row {
        let ([m, k, n], dtype) = ([(); 3].map(|()| self.size(2, 800)), self.dtype());
        let matrix = |shape| {
            let x = array(shape).of(dtype);
            if self.0.bool() { x.transposed() } else { x }
        };
        MATMUL.row(Matmul, [[m, k], [k, n]].map(matrix))
    }

    fn conv(&mut self) -> Row {
        let images = [self.size(1, 16), self.size(1, 48), self.size(7, 48), self.size(7, 48)];
        conv(images, self.size(4, 64), self.one_of(&[1, 3, 5]), self.one_of(&[1, 2]))
    }
}
