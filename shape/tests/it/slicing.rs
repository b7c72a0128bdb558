//! Slices, with the answers that NumPy gives.

use abaca_shape::{Error, Index, s};

use crate::{offsets, row_major};

#[test]
fn ranges_follow_numpy() {
    let line = row_major(&[6]);
    let cases: [([Index; 1], &[usize]); 20] = [
        (s![..], &[0, 1, 2, 3, 4, 5]),
        (s![2..], &[2, 3, 4, 5]),
        (s![..-4], &[0, 1]),
        (s![-2..], &[4, 5]),
        (s![0..2], &[0, 1]),
        (s![1..100;2], &[1, 3, 5]),
        (s![-100..2], &[0, 1]),
        (s![4..2], &[]),
        (s![..;-1], &[5, 4, 3, 2, 1, 0]),
        (s![5..1;-2], &[5, 3]),
        (s![100..-100;-4], &[5, 1]),
        (s![-100..;-1], &[]),
        (s![1..4;-1], &[]),
        (s![1..=3], &[1, 2, 3]),
        (s![3..=-1], &[3, 4, 5]),
        (s![..=0], &[0]),
        (s![2..=0;-1], &[2, 1, 0]),
        (s![..=-2;-1], &[5, 4]),
        (s![4..usize::MAX], &[4, 5]),
        (s![..;isize::MIN], &[5]),
    ];
    for (index, expected) in cases {
        assert_eq!(offsets(&line.index(&index).unwrap()), expected, "{index:?}");
    }
    assert_eq!(row_major(&[0]).index(&s![..;-1]).unwrap().shape()[..], [0]);
}

#[test]
fn positions_drop_axes_and_an_ellipsis_takes_the_rest() {
    let cube = row_major(&[2, 3, 4]);
    let view = cube.index(&s![-1, NewAxis, Ellipsis, 2]).unwrap();
    assert_eq!((&view.shape()[..], offsets(&view)), (&[1, 3][..], vec![14, 18, 22]));
    assert_eq!(cube.index(&s![1]).unwrap().shape()[..], [3, 4]);
    assert_eq!(offsets(&cube.index(&s![1, 2, 3, Ellipsis]).unwrap()), [23]);
}

#[test]
fn bad_slices_are_refused() {
    let matrix = row_major(&[2, 3]);
    assert_eq!(
        matrix.index(&s![0, 3]).unwrap_err().to_string(),
        "index 3 is out of range for axis 1 of shape [2, 3]"
    );
    assert!(matrix.index(&s![-3]).is_err());
    assert_eq!(
        matrix.index(&s![0, 0, 0]).unwrap_err().to_string(),
        "shape [2, 3] cannot be sliced along 3 axes"
    );
    assert_eq!(matrix.index(&s![..;0]), Err(Error::ZeroStep));
    assert_eq!(matrix.index(&s![Ellipsis, Ellipsis]), Err(Error::Ellipses));
}
