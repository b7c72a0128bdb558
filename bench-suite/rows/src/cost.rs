//! The least traffic and arithmetic that a row needs.

use crate::row::Operation::*;
use crate::row::{Input, Mode, Row};

/// What any way to do a row must do. It is all zeros where there is no simple answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// Bytes of operands.
    pub read: u64,
    /// Bytes of results.
    pub written: u64,
    /// Floating-point operations of a product, with two for each multiply-add.
    pub flops: u64,
}

impl Cost {
    /// Bytes read and written.
    pub fn bytes(self) -> u64 {
        self.read + self.written
    }
}

/// The cost of a row.
pub fn cost(row: &Row) -> Cost {
    let Some(first) = row.inputs.first().filter(|_| row.gradients == 0 && row.mode != Mode::Taped) else {
        return Cost::default();
    };
    let (shape, elements, second) = (first.shape(), first.elements(), || row.inputs[1].shape());
    let fiber: usize = row.axes.iter().map(|&axis| shape[axis]).product();
    let mut read: usize = row.inputs.iter().map(Input::bytes).sum();
    // How many elements it makes, and how many multiply-adds each takes.
    let (made, depth) = match row.operation {
        Sum | Mean | Max | Argmax => (elements / fiber, 0),
        SliceSum | SliceMean | SliceDot | StreamSum | TreeSum => (1, 0),
        SliceCumsum => (elements, 0),
        Add | Multiply | Exp | Log | Sin | Sqrt | Tanh | Erf | Copy | Cumsum | Softmax | LayerNorm => {
            (elements, 0)
        }
        MaxPool => (elements / 4, 0),
        SegmentSum => (elements / shape[0] * row.size, 0),
        Take => {
            let taken = elements / shape[0] * second()[0];
            read = taken.min(elements) * first.dtype.bytes() + row.inputs[1].bytes();
            (taken, 0)
        }
        Matmul => {
            let inner = shape[shape.len() - 1];
            (elements / inner * second()[shape.len() - 1], inner)
        }
        Conv => {
            let cells = shape[2].div_ceil(row.size) * shape[3].div_ceil(row.size);
            (shape[0] * second()[0] * cells, second()[1..].iter().product())
        }
        _ => return Cost::default(),
    };
    Cost {
        read: read as u64,
        written: (made * first.dtype.bytes()) as u64,
        flops: 2 * made as u64 * depth as u64,
    }
}

/// The arithmetic operations of a point of a sweep, up to a factor that its neighbours share. Other rows have 0.
pub fn swept_operations(row: &Row) -> u64 {
    let Some(first) = row.inputs.first().filter(|_| row.family == "sweep") else { return 0 };
    let operations = match row.operation {
        Matmul | Conv => return cost(row).flops,
        Average => first.shape()[2..].iter().map(|extent| (extent + 1 - row.size) * row.size).product(),
        Chain => row.size,
        _ => first.elements(),
    };
    operations as u64
}

/// Whether a row is the one case that Abaca's speed is not held to: a vector times a matrix of under 1 MB
/// whose inner axis is contiguous. The fixed order of a product keeps lanes from running along that axis.
pub fn is_excused(row: &Row) -> bool {
    let small = |matrix: &Input, order: [usize; 2]| matrix.order == order && matrix.bytes() < 1 << 20;
    match (row.operation, &row.inputs[..]) {
        (Matmul, [a, b]) => {
            (small(a, [0, 1]) && b.shape()[1] == 1) || (small(b, [1, 0]) && a.shape()[0] == 1)
        }
        _ => false,
    }
}
