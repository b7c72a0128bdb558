//! Finds attention that is spelled out in plain equations, and makes it one call that runs in linear memory.
//!
//! The spelling is `softmax(select(mask, scale * dot(q, k), very negative)) · v`, where softmax is `exp(x - max(x))` over
//! its sum, and any transposes and axes of one may lie between the steps. A walk gives each value that is on that way its
//! stage. The last product then reads `q`, `k` and `v` themselves, and what nothing else needs is pruned.

use std::sync::Arc;

use abaca_scalar::{DType, Monoid, Op, Scalar};
use abaca_shape::Axes;

use crate::lower::{Attention, inverse};
use crate::{Atom, Builder, CallKind, Emit, List, Primitive, Program, Reduction, Result, Type};

/// With fewer keys the scores stay in a cache, and computing them twice for a gradient would only cost.
const FEWEST_KEYS: usize = 512;
/// A score of at most this gets a weight of zero beside any score that real programs have.
const VERY_NEGATIVE: f64 = -1e30;

/// For each axis of an array, the axis of the first product that it runs along. An axis of one has none.
type Labels = Vec<Option<usize>>;
/// The label of the first product's inner axis, and of the values' own.
const WIDTH: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Scores,
    Peaks,
    Shifted,
    Powers,
    Totals,
    Weights,
}

#[derive(Clone)]
struct Step {
    stage: Stage,
    labels: Labels,
    /// The operands of the first product.
    factors: [(Atom, Labels); 2],
    scale: f64,
    /// The mask, and the score where it is false.
    mask: Option<(Atom, Labels, f64)>,
    /// The label of the keys, from the peaks on.
    keys: Option<usize>,
    /// The scores that the peaks are of, or the powers that the totals are of.
    of: Option<Atom>,
}

#[derive(Clone)]
struct Value {
    atom: Atom,
    /// Its every element, if they are one known number.
    number: Option<f64>,
    step: Option<Step>,
    /// The value that it is a view of, or itself.
    base: Atom,
}

struct Walk<'a>(&'a mut Builder);

impl Program {
    /// The program with each long attention that it spells out as one call. Rounding may change.
    ///
    /// # Errors
    /// If it becomes too large.
    pub fn with_attention(self: &Arc<Self>) -> Result<Arc<Self>> {
        let is_long = |ty: &Type| {
            ty.as_array().is_some_and(|array| array.shape.iter().any(|&extent| extent >= FEWEST_KEYS))
        };
        let has = |wanted: fn(&Primitive) -> bool| {
            self.equations
                .iter()
                .any(|equation| wanted(&equation.primitive) && is_long(&self.type_of(equation.operands[0])))
        };
        if !has(|primitive| *primitive == Primitive::Map(Op::Exp))
            || !has(|primitive| matches!(primitive, Primitive::Dot { .. }))
        {
            return Ok(self.clone());
        }
        let plain = |&atom: &Atom| Value { atom, number: None, step: None, base: atom };
        let walked = Builder::build(&self.input_types(), |b, inputs| {
            Ok(self
                .eval(&mut Walk(b), inputs.iter().map(plain).collect())?
                .iter()
                .map(|value| value.atom)
                .collect())
        })?;
        let is_call = |equation: &crate::Equation| matches!(&equation.primitive, Primitive::Call { kind: CallKind::Custom(rule), .. } if &*rule.name == "attention");
        if walked.equations.iter().any(is_call) { walked.pruned() } else { Ok(self.clone()) }
    }
}

impl Emit for Walk<'_> {
    type Value = Value;
    type Error = crate::Error;

    fn emit(&mut self, primitive: &Primitive, operands: List<Value>) -> Result<List<Value>> {
        let atoms =
            self.0.apply(primitive.clone(), &operands.iter().map(|value| value.atom).collect::<List<_>>())?;
        let mut results: List<_> =
            atoms.iter().map(|&atom| Value { atom, number: None, step: None, base: atom }).collect();
        if let ([result], [first, ..]) = (&mut results[..], &operands[..])
            && self.0.type_of(&result.atom).as_array().is_some_and(|array| array.dtype.is_float())
        {
            if let (&Primitive::Dot { batch, inner }, [x, y]) = (primitive, &operands[..])
                && let Some(mixed) = self.mixed([x, y], batch, inner, result.atom)?
            {
                return Ok([Value { atom: mixed, number: None, step: None, base: mixed }]
                    .into_iter()
                    .collect());
            }
            result.step = self.step(primitive, &operands, result.atom);
            if primitive.is_view() {
                (result.number, result.base) = (first.number, first.base);
            }
        }
        Ok(results)
    }

    fn literal(&mut self, value: Scalar) -> Result<Value> {
        Ok(Value {
            atom: Atom::Literal(value),
            number: Some(value.to()),
            step: None,
            base: Atom::Literal(value),
        })
    }

    fn type_of(&self, value: &Value) -> Type {
        self.0.type_of(&value.atom)
    }
}

impl Walk<'_> {
    /// The labels of an array's axes, but none for an axis of one.
    fn labelled(&self, atom: Atom, labels: impl IntoIterator<Item = Option<usize>>) -> Labels {
        self.0.shape(&atom).iter().zip(labels).map(|(&extent, label)| label.filter(|_| extent > 1)).collect()
    }

    /// The step that an equation's result is, if it is on the way to attention.
    fn step(&self, primitive: &Primitive, operands: &[Value], result: Atom) -> Option<Step> {
        use Primitive::*;
        use Stage::*;
        let shape = self.0.shape(&result);
        if let (&Dot { batch, inner: 1 }, [x, y]) = (primitive, operands) {
            let split = self.0.shape(&x.atom).rank() - 1;
            let left = self.labelled(x.atom, (0..split).chain([WIDTH]).map(Some));
            let right = self.labelled(y.atom, (0..batch).chain([WIDTH]).chain(split..).map(Some));
            let (labels, factors) =
                (self.labelled(result, (0..).map(Some)), [(x.atom, left), (y.atom, right)]);
            let is_wide = matches!(self.0.dtype(&result), DType::F32 | DType::F64);
            return is_wide.then_some(Step {
                stage: Scores,
                labels,
                factors,
                scale: 1.0,
                mask: None,
                keys: None,
                of: None,
            });
        }
        let (place, main) = operands.iter().enumerate().find(|(_, operand)| operand.step.is_some())?;
        let (mut step, other) = (main.step.clone()?, &operands[operands.len() - 1 - place]);
        let long = |extents: &[usize]| extents.iter().copied().filter(|&extent| extent > 1).collect::<Axes>();
        let keeps_elements = long(&shape) == long(&self.0.shape(&main.atom));
        // Whether the second operand is the first one's peaks or totals, in line with it.
        let is_folded = |stage: Stage| {
            let kept: Labels = step
                .labels
                .iter()
                .map(|&label| label.filter(|_| label != other.step.as_ref().and_then(|step| step.keys)))
                .collect();
            other.step.as_ref().is_some_and(|folded| {
                folded.stage == stage && folded.of == Some(main.base) && folded.labels == kept
            })
        };
        match (primitive, step.stage) {
            (Transpose(axes), _) => step.labels = axes.iter().map(|&axis| step.labels[axis]).collect(),
            (Reshape(_) | Broadcast(_), _) if keeps_elements => {
                let mut labels = step.labels.iter().copied().flatten();
                step.labels =
                    shape.iter().map(|&extent| if extent > 1 { labels.next() } else { None }).collect();
            }
            (StopGradient, Peaks) => {}
            (Map(Op::Max), Peaks) if other.number == Some(f64::NEG_INFINITY) && keeps_elements => {}
            (Map(Op::Mul), Scores) if step.mask.is_none() && keeps_elements => step.scale *= other.number?,
            (Map(Op::Div), Scores) if step.mask.is_none() && keeps_elements && place == 0 => {
                step.scale /= other.number?
            }
            (Map(Op::Select), Scores) if step.mask.is_none() && keeps_elements && place == 1 => {
                let fill = operands[2].number.filter(|&fill| fill <= VERY_NEGATIVE)?;
                step.mask =
                    Some((operands[0].atom, self.labelled(operands[0].atom, step.labels.clone()), fill));
            }
            (Reduce { reduction: Reduction::Fold(monoid), axes }, Scores | Powers) if axes.len() == 1 => {
                let keys = step.labels.remove(axes[0]);
                step.stage = match (monoid, step.stage) {
                    (Monoid::Max, Scores) => Peaks,
                    (Monoid::Sum, Powers) if keys == step.keys => Totals,
                    _ => return None,
                };
                (step.keys, step.of) = (Some(keys?), Some(main.base));
            }
            (Map(Op::Sub), Scores) if place == 0 && is_folded(Peaks) => {
                (step.stage, step.keys) = (Shifted, other.step.as_ref()?.keys)
            }
            (Map(Op::Exp), Shifted) => step.stage = Powers,
            (Map(Op::Div), Powers) if place == 0 && is_folded(Totals) => step.stage = Weights,
            _ => return None,
        }
        Some(step)
    }

    /// A view with the wanted labels in order, which has an axis of one for each that the array lacks.
    fn arranged(&mut self, (atom, labels): &(Atom, Labels), wanted: &[usize]) -> Result<Atom> {
        let shape = self.0.shape(atom);
        let axis = |&label: &usize| labels.iter().position(|&own| own == Some(label));
        let units = (0..shape.rank()).filter(|&axis| labels[axis].is_none());
        let ordered =
            self.0.transpose(atom, &wanted.iter().filter_map(axis).chain(units).collect::<Axes>())?;
        self.0.reshape(
            &ordered,
            &wanted.iter().map(|label| axis(label).map_or(1, |axis| shape[axis])).collect::<Axes>(),
        )
    }

    /// The product of weights and values as a call of attention, if that is what it is.
    fn mixed(
        &mut self,
        operands: [&Value; 2],
        batch: usize,
        inner: usize,
        product: Atom,
    ) -> Result<Option<Atom>> {
        let is_weights =
            |operand: &&Value| operand.step.as_ref().is_some_and(|step| step.stage == Stage::Weights);
        let Some(side) = operands.iter().position(is_weights).filter(|_| inner == 1) else { return Ok(None) };
        let (Some(Step { labels, factors, scale, mask, keys: Some(keys), .. }), values) =
            (&operands[side].step, operands[1 - side].atom)
        else {
            return Ok(None);
        };
        let (weights, shape) = (self.0.shape(&operands[side].atom), self.0.shape(&values));
        let (axis, own) = if side == 0 {
            (labels.len() - 1, batch..labels.len() - 1)
        } else {
            (batch, batch + 1..labels.len())
        };
        let (heads, columns) = (&labels[..batch], vec![Some(WIDTH); shape.rank() - batch - 1]);
        let (of_values, of_product) = match side {
            0 => ([heads, &[Some(*keys)], &columns].concat(), [heads, &labels[own], &columns].concat()),
            _ => ([heads, &columns, &[Some(*keys)]].concat(), [heads, &columns, &labels[own]].concat()),
        };
        let (values, of_product) =
            ((values, self.labelled(values, of_values)), self.labelled(product, of_product));
        let of_keys = usize::from(factors[1].1.contains(&Some(*keys)));
        let is_query =
            |label: &usize| !factors[of_keys].1.contains(&Some(*label)) && !heads.contains(&Some(*label));
        let queries = labels
            .iter()
            .zip(&*weights)
            .filter_map(|(label, extent)| Some((extent, label.filter(is_query)?)))
            .max();
        let is_plain = labels[axis] == Some(*keys)
            && weights[axis] >= FEWEST_KEYS
            && !factors[1 - of_keys].1.contains(&Some(*keys))
            && values.1.iter().filter(|&&label| label == Some(WIDTH)).count() == 1;
        let Some((_, queries)) = queries.filter(|_| is_plain) else { return Ok(None) };

        let others: Vec<_> =
            labels.iter().copied().flatten().filter(|label| ![queries, *keys].contains(label)).collect();
        let with = |last: [usize; 2]| [&others[..], &last].concat();
        let mut arguments = vec![
            self.arranged(&factors[1 - of_keys], &with([queries, WIDTH]))?,
            self.arranged(&factors[of_keys], &with([*keys, WIDTH]))?,
            self.arranged(&values, &with([*keys, WIDTH]))?,
        ];
        if let Some((mask, labels, _)) = mask {
            arguments.push(self.arranged(&(*mask, labels.clone()), &with([queries, *keys]))?);
        }
        let (b, last) = (&mut *self.0, others.len() + 1);
        let pass = Attention {
            scale: (*scale).into(),
            dropout: 0f64.into(),
            is_masked: mask.is_some(),
            is_backward: false,
        };
        let mut mixed = b.apply(pass.call(&b.types_of(&arguments)?)?, &arguments)?[0];
        if let Some((.., fill)) = *mask {
            // As it was spelled, a query that sees no key weighs all alike, or is NaN.
            let sees_any = b.reduce(Reduction::Fold(Monoid::Max), &arguments[3], &[last])?;
            let sees_any = crate::lower::expand_dims(b, &sees_any, &[last])?;
            let total = b.sum(&arguments[2], &[last - 1])?;
            let total = crate::lower::expand_dims(b, &total, &[last - 1])?;
            let blind = match fill.is_finite() {
                true => b.map_with(Op::Div, &total, weights[axis] as f64)?,
                false => Atom::Literal(Scalar::from_f64(b.dtype(&mixed), f64::NAN)),
            };
            mixed = b.map(Op::Select, &[&sees_any, &mixed, &blind])?;
        }
        let order = with([queries, WIDTH]);
        let places: Axes = order
            .iter()
            .filter_map(|&label| of_product.iter().flatten().position(|&own| own == label))
            .collect();
        let ordered = b.transpose(&mixed, &inverse(&places))?;
        b.reshape(&ordered, &b.shape(&product)).map(Some)
    }
}
