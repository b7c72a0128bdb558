//! The methods of `Tensor` against answers that NumPy gives.

use abaca_autograd::{Boundary, Indices, Result, Sliding, Tensor, f16, s};

use crate::oracle::{T, assert_fails, assert_near, noise};

type I = Tensor<i32>;

fn grid() -> I {
    I::from([[0, 1, 2], [3, 4, 5]])
}

#[test]
fn operators_take_tensors_references_and_numbers_on_either_side() -> Result<()> {
    let mut x = T::from([1.0, 2.0]);
    x += 1.0;
    x *= &x.clone();
    assert_near(&(36.0 / &x - (1.0 - x) * 2f32), [15.0, 20.0]);
    assert_eq!((Tensor::<f16>::ones([1]) * 0.5 + 1.0).to_vec()?, [f16::from_f32(1.5)]);
    assert_eq!(((-grid() >> 1) & 7 | 8).get(1)?.to_vec()?, [14, 14, 13]);
    assert_eq!((Tensor::from([255u8]) >> 1).to_vec()?, [127]);
    assert_eq!((!grid().less(2)? ^ true).sum_all().item()?, 2);
    assert_eq!((I::from([7, i32::MIN]) / I::from([0, -1])).to_vec()?, [-1, i32::MIN]);
    Ok(())
}

#[test]
#[should_panic(expected = "add: the shapes do not broadcast; got (i32[2, 3], i32[2])")]
fn an_operator_panics_with_the_error_of_its_fallible_form() {
    let _ = grid() + I::ones([2]);
}

#[test]
fn errors_name_the_operation_and_the_shapes() {
    assert_fails(grid().matmul(&grid()), &["matmul", "[2, 3]"]);
    assert_fails(grid().reshape([4, -1]), &["reshape", "[2, 3]", "[4, -1]"]);
    assert_fails(grid().reshape([-2, -3]), &["reshape"]);
    assert_fails(grid().sum([2]), &["sum", "axis 2", "[2, 3]"]);
    assert_fails(grid().sum([0, -2]), &["sum", "twice"]);
    assert_fails(grid().transpose([0]), &["transpose", "[2, 3]"]);
    assert_fails(grid().narrow(1, 2, 2), &["slice", "[2, 3]"]);
    assert_fails(grid().slice(s![2]), &["slice", "index 2"]);
    assert_fails(grid().squeeze(0), &["squeeze", "[2, 3]"]);
    assert_fails(grid().chunks::<2>(1), &["split", "[2, 3]"]);
    assert_fails(grid().get((0, 0, 0)), &["get", "[2, 3]"]);
    assert_fails(grid().set(0, I::ones([2])), &["[2]", "[3]"]);
    assert_fails(grid().item(), &["item", "[2, 3]"]);
    assert_fails(I::concatenate(&[grid(), grid().t()], 0), &["concat", "[3, 2]"]);
    assert_fails(I::from_vec(vec![1], [2]), &["from_vec", "[2]"]);
    assert_fails(I::einsum("ij,jk", &[grid(), grid()]), &["einsum", "ij,jk", "[2, 3]"]);
    assert_fails(I::einsum("ij->k", &[grid()]), &["einsum", "letters"]);
    assert_fails(grid().into_any().typed::<f32>(), &["f32", "i32"]);
    assert_fails(grid().as_any().zip(abaca_autograd::Op::Add, T::ones([]).as_any()), &["add", "i32", "f64"]);
    assert_fails(
        I::ones([1, 2, 4]).conv(&I::ones([1, 3, 2]), &Sliding::new()),
        &["conv", "[1, 2, 4]", "[1, 3, 2]"],
    );
    assert_fails(grid().max_pool([2], &Sliding::new().stride([0])), &["max_pool"]);
}

#[test]
fn constructors() -> Result<()> {
    assert_near(&T::linspace(1.0, 2.0, 5)?, [1.0, 1.25, 1.5, 1.75, 2.0]);
    assert_near(&T::linspace(1.0, 2.0, 1)?, [1.0]);
    assert_eq!(I::tri(2, 3, 1)?, I::from([[1, 1, 0], [1, 1, 1]]));
    assert_eq!(I::from_fn([2, 3], |position| position as i32)?, grid());
    assert_eq!(I::from_slice(&[0, 3, 1, 4, 2, 5], [3, 2])?, grid().t());
    assert_eq!(I::from([2, 0, 9]).one_hot::<i32>(3)?, I::from([[0, 0, 1], [1, 0, 0], [0, 0, 0]]));
    let elements = vec![1, 2, 3];
    let address = elements.as_ptr();
    assert_eq!(I::from(elements).into_vec().map(|back| back.as_ptr())?, address);
    assert_eq!((grid().t().as_slice(), grid().slice(s![1])?.as_slice()), (None, Some(&[3, 4, 5][..])));
    Ok(())
}

#[test]
fn rearrangements() -> Result<()> {
    assert_eq!(grid().roll(-4, 1)?, I::from([[1, 2, 0], [4, 5, 3]]));
    assert_eq!(grid().repeat(2, 0)?.slice(s![.., 0])?.to_vec()?, [0, 0, 3, 3]);
    assert_eq!(grid().tile([2, 1])?.slice(s![.., 0])?.to_vec()?, [0, 3, 0, 3]);
    assert_eq!(I::stack(&grid().unstack(1)?, -1)?, grid());
    assert_eq!(grid().slice(s![NewAxis, ..;-1, -2..])?, I::from([[[4, 5], [1, 2]]]));
    assert_eq!(grid().expand_dims(0)?.moveaxis(0, -1)?.swapaxes(0, 1)?.dims()?, [3, 2, 1]);
    let padded = |boundary| I::from([1, 2, 3]).pad_with([(3, 2)], boundary)?.to_vec();
    assert_eq!(padded(Boundary::Edge)?, [1, 1, 1, 1, 2, 3, 3, 3]);
    assert_eq!(padded(Boundary::Reflect)?, [2, 3, 2, 1, 2, 3, 2, 1]);
    assert_eq!(padded(Boundary::Wrap)?, [1, 2, 3, 1, 2, 3, 1, 2]);
    assert_eq!(
        (grid().tril(0)?, grid().triu(1)?),
        (I::from([[0, 0, 0], [3, 4, 0]]), I::from([[0, 1, 2], [0, 0, 5]]))
    );
    assert_eq!(grid().diagonal()?.diag()?, I::from([[0, 0], [0, 4]]));
    Ok(())
}

#[test]
fn indexing() -> Result<()> {
    let picks = I::from([[2], [0]]);
    assert_eq!(grid().take_along_axis(&picks, 1)?, I::from([[2], [3]]));
    assert_eq!(grid().put_along_axis(&picks, 9, 1)?, I::from([[0, 1, 9], [9, 4, 5]]));
    assert_eq!(grid().get((I::from([[1], [0]]), Tensor::from([0u8, 2])))?, I::from([[3, 5], [0, 2]]));
    assert_eq!(grid().get_or(I::from([1, 5]).at().axis(1), -1)?, I::from([[1, -1], [4, -1]]));
    assert_eq!(grid().get_or(I::from([-1, 0]), -1)?, I::from([[-1, -1, -1], [0, 1, 2]]));
    assert_eq!(grid().set_slice(s![.., ..;-2], I::from([7, 8]))?, I::from([[8, 1, 7], [8, 4, 7]]));
    assert_eq!(grid().dynamic_slice(9, 2, 1)?, I::from([[1, 2], [4, 5]]));
    Ok(())
}

#[test]
fn reductions_and_orders() -> Result<()> {
    assert_eq!(grid().sum_keepdims([-1])?, Tensor::from([[3i64], [12]]));
    assert_eq!(grid().greater(3)?.any([1])?.to_vec()?, [false, true]);
    assert_eq!(grid().cumsum(1)?.diff(1)?, Tensor::from([[1i64, 2], [4, 5]]));
    assert_near(&grid().astype::<f64>().var_ddof([1], 1)?, [1.0, 1.0]);
    let (values, positions) = T::from([1.0, 3.0, f64::NAN, 3.0]).top_k(3, 0)?;
    assert_eq!((values.get(1)?.item()?, positions.to_vec()?), (3.0, vec![2, 1, 3]));
    Ok(())
}

#[test]
fn python_division() -> Result<()> {
    let (x, y) = (I::from([7, -7, 7, -7, 6]), I::from([2, 2, -2, -2, -2]));
    assert_eq!(
        (x.floor_divide(&y)?.to_vec()?, x.remainder(&y)?.to_vec()?),
        (vec![3, -4, -4, 3, -3], vec![1, 1, -1, -1, 0])
    );
    assert_eq!(
        T::from([1.0, -7.5, 1.0]).floor_divide(T::from([0.1, 2.0, 0.0]))?.to_vec()?,
        [9.0, -4.0, f64::INFINITY]
    );
    Ok(())
}

#[test]
fn a_large_sum_of_narrow_integers_does_not_wrap() -> Result<()> {
    let bytes = Tensor::<u8>::from_fn([2, 20_000], |_| 255)?;
    assert_eq!(bytes.sum([1])?, Tensor::from([5_100_000u64; 2]));
    assert_eq!(bytes.sum([0])?, Tensor::full([20_000], 510u64));
    assert_eq!(bytes.greater(0)?.sum_all().item()?, 40_000);
    Ok(())
}

#[test]
fn einsum_equals_the_products_that_it_spells() -> Result<()> {
    let (x, y) = (noise(1, &[2, 1, 3, 4]), noise(2, &[5, 4, 3]));
    assert_near(&T::einsum("...ij,...jk", &[&x, &y])?, x.matmul(&y)?);
    assert_near(&T::einsum("abij, cji -> ca", &[&x, &y])?, y.tensordot(&x.squeeze(1)?, [1, 2], [2, 1])?);
    assert_near(&T::einsum("abij,cjk->k", &[&x, &y])?, x.sum([0, 1, 2])?.matmul(&y.sum([0])?)?);
    assert_eq!(I::einsum("ji", &[grid()])?, grid().t());
    assert_eq!(I::einsum("iji->j", &[I::arange(12)?.reshape([2, 3, 2])?])?.to_vec()?, [7, 11, 15]);
    Ok(())
}

#[test]
fn convolutions_and_pools() -> Result<()> {
    let (x, kernel) = (I::from([[[1, 2, 3, 4, 5]]]), I::from([[[1, 10]]]));
    assert_eq!(x.conv(&kernel, &Sliding::new().same().stride([2]))?.to_vec()?, [21, 43, 5]);
    assert_eq!(x.conv(&kernel, &Sliding::new().padding([1]).dilation([3]))?.to_vec()?, [30, 41, 52, 3]);
    assert_eq!(kernel.conv_transpose(&x, &Sliding::new().stride([2]))?.to_vec()?, [1, 2, 13, 24, 35, 40, 50]);
    assert_eq!((-&x).max_pool([2], &Sliding::new().padding([1]))?.to_vec()?, [-1, -2, -4]);
    // The transpose satisfies <conv(x), y> = <x, conv_transpose(y)>.
    let (x, kernel, sliding) =
        (noise(1, &[2, 4, 7]), noise(2, &[6, 2, 3]), Sliding::new().groups(2).stride([2]).padding([1]));
    let y = noise(3, &[2, 6, 4]);
    assert_near(
        &(x.conv(&kernel, &sliding)? * &y).sum_all(),
        (y.conv_transpose(&kernel, &sliding)? * x).sum_all(),
    );
    Ok(())
}

#[test]
fn printing_is_numpys() -> Result<()> {
    assert_eq!((grid() * 7 - 9).to_string(), "[[-9 -2  5]\n [12 19 26]]");
    assert_eq!(T::from([1.0, -2.5, f64::NAN, 10.125]).to_string(), "[ 1.    -2.5      nan 10.125]");
    assert_eq!(Tensor::from([1e-7f32, 0.25]).to_string(), "[1.0e-07 2.5e-01]");
    assert_eq!(format!("{:.2}", T::from([[1.0 / 3.0]])), "[[0.33]]");
    assert_eq!(I::arange(4)?.reshape([2, 1, 2])?.to_string(), "[[[0 1]]\n\n [[2 3]]]");
    assert_eq!(I::arange(2000)?.to_string(), "[   0    1    2 ... 1997 1998 1999]");
    assert_eq!(
        I::ones([1 << 20, 1 << 20]).to_string().lines().collect::<Vec<_>>()[2..4],
        [" [1 1 1 ... 1 1 1]", " ..."]
    );
    assert_eq!(I::arange(30)?.to_string().lines().nth(1), Some(" 24 25 26 27 28 29]"));
    assert_eq!(format!("{:?}", T::scalar(2.0).tracked()), "f64[] (tracked) 2.0");
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_round_trips_in_any_layout() -> Result<()> {
    let array = ndarray::array![[0, 1, 2], [3, 4, 5]];
    assert_eq!(I::from(array.t()), grid().t());
    assert_eq!(I::from(array.clone().slice_move(ndarray::s![1.., ..])), grid().slice(s![1..])?);
    assert_eq!(grid().into_ndarray()?, array.into_dyn());
    Ok(())
}
