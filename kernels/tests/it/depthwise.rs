//! Depthwise convolutions against their plain meaning.

use abaca_kernels::{DType, Depthwise, Operand, Shape, Slide};
use abaca_scalar::Scalar;

use crate::arrays::{Random, check, row_major};
use crate::dot::multiply_add;

fn check_random(seed: u64, [rows, columns, channels]: [usize; 3]) {
    let random = &mut Random::new(seed);
    let dtype = random.pick(&[DType::F32, DType::F64]);
    let extents =
        [1 + random.below(2), 1 + random.below(rows), 1 + random.below(columns), 16 + random.below(channels)];
    let taps = [random.pick(&[1, 2, 3, 5]), random.pick(&[1, 3, 3, 4, 5, 7])];
    let slides = [0; 2].map(|_| Slide {
        before: random.pick(&[0, 1, 1, 2, 3, 12]),
        step: random.pick(&[1, 1, 1, 2, 2, 3]),
        dilation: random.pick(&[1, 1, 1, 1, 2, 5]),
    });
    let [height, width] = [0, 1].map(|axis| extents[axis + 1].div_ceil(slides[axis].step) + random.below(3));
    let [images, _, _, channels] = extents;
    let mut array = |extents @ [n, rows, columns, channels]: [usize; 4], is_input| {
        let layout = match random.below(3) {
            0 => row_major(&extents),
            1 => row_major(&[n, channels, rows, columns]).transpose(&[0, 2, 3, 1]).unwrap(),
            _ => random.layout(&extents, is_input),
        };
        random.array(dtype, layout)
    };
    let (image, output) = (array(extents, true), array([images, height, width, channels], false));
    let filters = random.input(dtype, &[taps[0], taps[1], channels]);

    let (elements, weights, zero) = (image.values(), filters.values(), Scalar::zero(dtype));
    let cell = |cell: usize| {
        let (channel, pixel) = (cell % channels, cell / channels);
        let (n, result) = (pixel / width / height, [pixel / width % height, pixel % width]);
        (0..taps[0] * taps[1]).fold(zero, |sum, tap| {
            let [row, column] = [(0, tap / taps[1]), (1, tap % taps[1])].map(|(axis, tap)| {
                let Slide { before, step, dilation } = slides[axis];
                (result[axis] * step + tap * dilation)
                    .checked_sub(before)
                    .filter(|&at| at < extents[axis + 1])
            });
            let element =
                |(row, column)| elements[((n * extents[1] + row) * extents[2] + column) * channels + channel];
            multiply_add(row.zip(column).map_or(zero, element), weights[tap * channels + channel], sum)
        })
    };
    let expected: Vec<_> = (0..output.operand.shape().count()).map(cell).collect();
    let plan = || Depthwise::new(image.operand(), filters.operand(), slides, output.operand());
    check(plan, &[&image, &filters], &output, &expected);
}

#[test]
fn small_images_match_the_oracle() {
    (0..150).for_each(|seed| check_random(seed, [5, 30, 20]));
}

#[test]
fn images_of_several_patches_match_the_oracle() {
    for (seed, most) in (1000..1018).zip([[70, 24, 20], [2, 700, 4], [3, 6, 700]].into_iter().cycle()) {
        check_random(seed, most);
    }
}

#[test]
fn arrays_that_do_not_fit_are_refused() {
    let array = |extents: &[usize]| Operand::contiguous(DType::F32, Shape::new(extents).unwrap());
    let plan = |filters: &[usize], step, output: &[usize]| {
        let slides = [Slide { before: 1, step, dilation: 1 }; 2];
        Depthwise::new(array(&[1, 4, 4, 16]), array(filters), slides, array(output)).is_ok()
    };
    assert!(plan(&[3, 3, 16], 1, &[1, 4, 4, 16]));
    assert!(!plan(&[3, 3, 17], 1, &[1, 4, 4, 17]) && !plan(&[3, 3, 16], 1, &[2, 4, 4, 16]));
    assert!(!plan(&[17, 16, 16], 1, &[1, 4, 4, 16]) && !plan(&[3, 3, 16], usize::MAX / 2, &[1, 4, 4, 16]));
}
