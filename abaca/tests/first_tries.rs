//! What a newcomer writes before reading the manual, with the prelude alone.

use abaca::prelude::*;

type T = Tensor<f64>;

fn counting(shape: &[usize]) -> Result<T> {
    T::arange(shape.iter().product())?.reshape(shape)
}

#[test]
fn axes_are_any_integers() -> Result<()> {
    let (x, none): (_, [isize; 0]) = (counting(&[2, 3])?, []);
    let (last, listed) = (x.rank() - 1, vec![-1isize]);
    let sums = [
        x.sum(1),
        x.sum(-1),
        x.sum(last),
        x.sum([last]),
        x.sum(vec![last]),
        x.sum([-1]),
        x.sum(&listed),
        x.sum(vec![1]),
    ];
    for sum in sums {
        assert_eq!(sum?.to_vec()?, [3.0, 12.0]);
    }
    assert_eq!([x.sum([])?.shape(), x.sum(none)?.shape()], [[2, 3]; 2]);
    assert_eq!(x.transpose([last, 0])?.shape(), [3, 2]);
    assert!(matches!(x.sum(usize::MAX), Err(Error::Shape { .. })));
    Ok(())
}

#[test]
fn extents_and_indices_are_usizes() -> Result<()> {
    let (x, rows, picked) = (counting(&[2, 3])?, 3usize, vec![2usize, 0]);
    let x = x.reshape((rows, -1))?;
    assert_eq!(x.get((rows - 1, 1))?.item()?, 5.0);
    assert_eq!(x.get(&picked)?.to_vec()?, [4.0, 5.0, 0.0, 1.0]);
    assert_eq!(x.take([1], 1)?.to_vec()?, [1.0, 3.0, 5.0]);
    Ok(())
}

#[test]
fn iterators_sum() -> Result<()> {
    let rows = counting(&[3, 2])?.unstack(0)?;
    assert_eq!(rows.iter().sum::<T>().to_vec()?, [6.0, 9.0]);
    assert_eq!(rows.iter().map(|row| row + 1.0).product::<T>().to_vec()?, [15.0, 48.0]);
    assert_eq!([rows[..0].iter().sum::<T>().item()?, rows[..0].iter().product::<T>().item()?], [0.0, 1.0]);
    Ok(())
}

#[test]
fn generic_and_boxed_functions_are_called() -> Result<()> {
    fn twice(function: impl Function<(T,), Output = T>, x: &T) -> Result<T> {
        function.call(function.call(x)?)
    }
    let (square, three) = (|x: &T| Ok(x * x), T::scalar(3.0));
    assert_eq!([twice(square, &three)?.item()?, twice(grad(square), &three)?.item()?], [81.0, 12.0]);
    let boxed: Box<dyn Function<(T, T), Output = T>> = Box::new(grad(|x: &T, y: &T| Ok(x * x * y)));
    assert_eq!(boxed.call(&three, &three)?.item()?, 18.0);
    Ok(())
}

#[test]
fn jvp_takes_a_transformed_function() -> Result<()> {
    let (cube, two, one) = (|x: &T| Ok(x * x * x), T::scalar(2.0), T::scalar(1.0));
    assert_eq!(jvp(cube, &two, &one)?.1.item()?, 12.0);
    assert_eq!(jvp(grad(grad(cube)), &two, &one)?.1.item()?, 6.0);
    assert_eq!(jvp(compile(grad(cube)), &two, &one)?.1.item()?, 12.0);
    Ok(())
}

#[test]
fn a_function_takes_eight_arguments() -> Result<()> {
    let function =
        |a: &T, b: &T, c: &T, d: &T, e: &T, f: &T, g: &T, h: &T| Ok(a * (b + c + d + e + f + g + h));
    let x = &T::scalar(2.0);
    assert_eq!(compile(grad(function)).call(x, x, x, x, x, x, x, x)?.item()?, 14.0);
    Ok(())
}

#[test]
fn errors_are_matched_by_cause() -> Result<()> {
    let x = counting(&[2, 3])?;
    let misfits = [
        x.try_add(x.t()),
        x.matmul(&x),
        x.reshape([4]),
        x.sum(2),
        T::stack(&[&x, &x.t()], 0),
        x.broadcast_to([3]),
    ];
    for misfit in misfits.into_iter().chain([compile(|x: &T| x.try_add(x.t())).call(&x)]) {
        assert!(matches!(misfit, Err(Error::Shape { .. })), "{misfit:?}");
    }
    for beyond in
        [x.get(5), x.slice(s![5]), compile(|x: &T, i: &Tensor<i32>| x.get(i)).call(&x, Tensor::scalar(5))]
    {
        assert!(matches!(beyond, Err(Error::Index { index: 5, extent: 2, .. })), "{beyond:?}");
    }
    assert!(matches!(x.clone().into_any().typed::<f32>(), Err(Error::Type { .. })));
    assert!(matches!(fori_loop(2, x.clone(), |_, x| Ok(x.t())), Err(Error::Type { .. })));
    assert!(matches!(x.broadcast_to([1 << 62, 2, 3]), Err(Error::TooLarge { .. })));
    assert!(matches!(x.broadcast_to([1 << 55, 2, 3])?.to_vec(), Err(Error::OutOfMemory { .. })));
    let forever = || while_loop(x.clone(), |x| x.sum_all().greater(-1.0), |x| Ok(x.abs()));
    assert!(matches!(abaca::cancellable(&true.into(), forever), Err(Error::Cancelled)));
    Ok(())
}

#[test]
fn a_sequential_sum_is_a_plain_loop_under_every_transformation() -> Result<()> {
    let x = counting(&[3, 100])?.sin();
    let rows = x.to_vec()?;
    let plain: Vec<f64> = rows.chunks(100).map(|row| row.iter().sum()).collect();
    let sum = |x: &T| x.sum_in_order(-1, abaca::Order::Sequential);
    assert_ne!(x.sum(-1)?.to_vec()?, plain);
    for sums in
        [sum(&x), compile(sum).call(&x), vmap(sum).call(&x), x.t().sum_in_order(0, abaca::Order::Sequential)]
    {
        assert_eq!(sums?.to_vec()?, plain);
    }
    assert_eq!(grad(|x: &T| sum(&x.square())).call(x.get(0)?)?, x.get(0)? * 2.0);
    Ok(())
}
