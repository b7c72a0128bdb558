//! Histories and gradients that are trees of pages.

use abaca_autograd::{Indices, Result, Tensor, compile, grad, s};

use crate::oracle::{T, assert_fails, assert_near, bits, noise};

#[test]
fn every_version_of_an_updated_tensor_stays_readable() -> Result<()> {
    let mut versions = vec![T::arange(1 << 20)?];
    for step in 0..200usize {
        versions.push(versions[step].clone().set(step * 5003, -1.0)?);
    }
    assert!(versions[1..].iter().all(T::is_sparse));
    for step in [0usize, 77, 199] {
        assert_eq!(
            [versions[step].get(step * 5003)?.item()?, versions[step + 1].get(step * 5003)?.item()?],
            [step as f64 * 5003.0, -1.0]
        );
    }
    Ok(())
}

#[test]
fn a_taped_loop_of_updates_has_the_gradient_of_the_dense_one() -> Result<()> {
    let updated = |x: &T| {
        let mut x = x.clone();
        for step in 1..40usize {
            let value = x.slice(s![(step - 1) * 911])?.sin() * x.get(step * 911)?;
            x = x.set(step * 911, value)?;
        }
        Ok(x.sum_all())
    };
    let x = noise(1, &[1 << 16]);
    let taped = grad(updated).call(&x)?;
    assert!(taped.is_sparse());
    assert_eq!(bits(&taped), bits(&compile(grad(updated)).call(&x)?));
    Ok(())
}

#[test]
fn the_gradient_of_a_few_lookups_stays_sparse() -> Result<()> {
    // Dense, this table's gradient would take 64 GB.
    let table = Tensor::<f32>::ones([1 << 30, 16]);
    let lookups = grad(|table: &Tensor<f32>, rows: &Tensor<i32>| Ok(table.get(rows)?.square().sum_all()));
    let mut total = lookups.call(&table, Tensor::from([7, -1, 7]))?;
    for _ in 0..2 {
        total += lookups.call(&table, Tensor::from([8, 123_456_789, 7]))?;
    }
    assert!(total.is_sparse());
    assert_eq!(total.touched_rows()?, [7, 8, 123_456_789, (1 << 30) - 1]);
    assert_eq!(total.get(Tensor::from([6, 7, 8]))?.mean([1])?.to_vec()?, [0.0, 8.0, 4.0]);
    Ok(())
}

#[test]
fn a_tree_gives_the_bits_of_its_dense_copy() -> Result<()> {
    let (rows, base) = (Tensor::from([5, 700, 5, -1]), noise(1, &[2000, 40]).astype::<f32>());
    let tree = base.clone().scatter_add(&rows, noise(2, &[4, 40]).astype::<f32>())?;
    let dense = Tensor::from_vec(base.to_vec()?, base.shape())?
        .scatter_add(&rows, noise(2, &[4, 40]).astype::<f32>())?;
    assert!(tree.is_sparse() && !dense.is_sparse());
    let results = |x: &Tensor<f32>| -> Result<_> {
        let paged = [
            x.get(rows.clone().at().drop())?,
            x.get((&rows, 3))?,
            x.slice(s![9..2;-2, 1..])?,
            x.sum([0])?,
            x.max([1])?,
            x + x,
            x.clone().scatter_max(&rows, 0.5)?,
        ];
        Ok(bits(&(paged, x.t().sin(), x.clone().set(3, 1.0)?)))
    };
    assert_fails(tree.get(2000), &["index 2000"]);
    assert_eq!(results(&tree)?, results(&dense)?);
    Ok(())
}

#[test]
fn an_unshared_tensor_is_updated_in_place() -> Result<()> {
    let x = T::arange(64)?;
    let address = x.as_slice().map(<[f64]>::as_ptr);
    let x = (x * 2.0 + 1.0).set(3, 0.0)?.dynamic_update_slice(&T::ones([2]), 0, 0)?;
    assert_eq!(x.as_slice().map(<[f64]>::as_ptr), address);
    assert_near(&x.narrow(0, 0, 5)?, [1.0, 1.0, 5.0, 0.0, 9.0]);
    assert_eq!(T::from([[0.0, -0.0], [0.0, 2.0], [0.0, 0.0]]).touched_rows()?, [1]);
    Ok(())
}
