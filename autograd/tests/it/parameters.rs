//! Users' structs of tensors.

use abaca_autograd::{Parameters, Result, Tensor, compile, grad};

use crate::oracle::{T, assert_fails, assert_near};

#[derive(Clone, Debug, PartialEq)]
enum Activation {
    Sine,
    Identity,
}

#[derive(Clone, Debug, Parameters)]
struct Layer<E: abaca_autograd::Element> {
    weight: Tensor<E>,
    bias: Option<Tensor<E>>,
}

#[derive(Clone, Debug, Parameters)]
struct Model {
    #[abaca(rename = "embed")]
    first: Layer<f64>,
    #[abaca(tied = first.weight)]
    last: T,
    #[abaca(frozen)]
    scale: T,
    steps: Tensor<i64>,
    #[abaca(constant)]
    activation: Activation,
    shift: f64,
}

fn model() -> Model {
    let first = Layer { weight: T::scalar(2.0), bias: Some(T::scalar(1.0)) };
    Model {
        last: first.weight.clone(),
        first,
        scale: T::scalar(10.0),
        steps: Tensor::scalar(4),
        activation: Activation::Identity,
        shift: 0.0,
    }
}

fn output(model: &Model) -> Result<T> {
    let hidden = model.first.bias.iter().fold(&model.first.weight * 3.0, |sum, bias| sum + bias);
    Ok(if model.activation == Activation::Sine { hidden.sin() } else { hidden } * &model.last * &model.scale
        + model.shift)
}

fn names(named: Vec<(String, abaca_autograd::AnyTensor)>) -> Vec<String> {
    named.into_iter().map(|(name, _)| name).collect()
}

#[test]
fn fields_have_names_and_roles() {
    assert_eq!(names(model().named_tensors()), ["embed.weight", "embed.bias", "scale", "steps"]);
    assert_eq!(names(model().named_trainable()), ["embed.weight", "embed.bias"]);
}

#[test]
fn a_tied_weight_gets_one_summed_gradient_and_a_frozen_one_none() -> Result<()> {
    let tracked = model().tracked();
    for gradient in [
        grad(output).call(model())?,
        compile(grad(output)).call(model())?,
        output(&tracked)?.backward()?.wrt(&tracked)?,
    ] {
        assert_near(
            &T::stack(
                &[
                    &gradient.first.weight,
                    &gradient.last,
                    gradient.first.bias.as_ref().unwrap(),
                    &gradient.scale,
                ],
                0,
            )?,
            [130.0, 130.0, 20.0, 0.0],
        );
    }
    Ok(())
}

#[test]
fn tensors_freeze_by_name() -> Result<()> {
    let (mut model, gradient) = (model(), compile(grad(output)));
    assert_near(&gradient.call(&model)?.last, [130.0]);
    model.freeze(|name| name.ends_with("weight"));
    assert_near(&gradient.call(&model)?.last, [0.0]);
    assert_eq!(names(gradient.call(&model)?.named_trainable()), ["embed.bias"]);
    model.freeze(|_| false);
    assert_eq!(model.parameter_count(), 2);
    Ok(())
}

#[test]
fn gradients_add_across_batches_and_update_a_model() -> Result<()> {
    let gradient = grad(output).call(model())?;
    let mean = gradient.clone().accumulate(&gradient)?.scaled(-0.005)?;
    let updated = model().accumulate(&mean)?;
    assert_near(&T::stack(&[&updated.last, &updated.scale], 0)?, [0.7, 10.0]);
    assert_fails(vec![T::ones([2])].accumulate(&vec![T::ones([3])]), &["f64[2]", "f64[3]"]);
    assert_fails(
        model().set_trainable(vec![T::ones([2]).into(), T::ones([]).into()]),
        &["embed.weight", "f64[2]"],
    );
    assert_fails(model().set_tensors(Vec::new()), &["4 tensors"]);
    Ok(())
}

#[test]
fn what_is_no_tensor_is_part_of_the_key() -> Result<()> {
    let compiled = compile(output);
    let variants = [
        model(),
        Model { shift: 1.0, ..model() },
        Model { activation: Activation::Sine, ..model() },
        Model { first: Layer { bias: None, ..model().first }, ..model() },
    ];
    for model in variants.iter().chain(&variants) {
        assert_eq!(compiled.call(model)?, output(model)?);
    }
    assert_eq!(compiled.misses(), variants.len());
    Ok(())
}

#[test]
fn an_enum_is_differentiated_in_the_variant_that_it_has() -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Parameters)]
    enum Figure {
        Point,
        Square(T),
        Oblong { sides: [T; 2] },
    }
    let area = compile(grad(|figure: &Figure| {
        Ok(match figure {
            Figure::Point => T::scalar(0.0),
            Figure::Square(side) => side.square(),
            Figure::Oblong { sides } => &sides[0] * &sides[1],
        })
    }));
    assert_eq!(area.call(Figure::Point)?, Figure::Point);
    assert_eq!(area.call(Figure::Square(T::scalar(3.0)))?, Figure::Square(T::scalar(6.0)));
    assert_eq!(
        area.call(Figure::Oblong { sides: [2.0, 5.0].map(T::scalar) })?,
        Figure::Oblong { sides: [5.0, 2.0].map(T::scalar) }
    );
    Ok(())
}
