//! Shuffled batches.

use abaca_autograd::{Result, Tensor};
use abaca_nn::Batches;

fn epoch(batches: &mut Batches, number: usize) -> Result<Tensor<i64>> {
    let steps = number * batches.per_epoch()..(number + 1) * batches.per_epoch();
    Tensor::concatenate(&steps.map(|step| batches.rows(step)).collect::<Result<Vec<_>>>()?, 0)
}

#[test]
fn each_epoch_deals_every_row_once_in_an_order_of_its_own() -> Result<()> {
    let mut batches = Batches::new(50, 8, 0)?;
    let orders = [epoch(&mut batches, 0)?, epoch(&mut batches, 1)?, epoch(&mut Batches::new(50, 8, 1)?, 0)?];
    for (index, order) in orders.iter().enumerate() {
        assert_eq!(order.sort(0)?, Tensor::arange(50)?);
        assert!(!orders[..index].contains(order));
    }
    assert_eq!(epoch(&mut Batches::new(50, 8, 0)?, 1)?, orders[1]);
    assert_eq!(epoch(&mut batches.drop_last()?, 0)?, orders[0].narrow(0, 0, 48)?);
    Ok(())
}
