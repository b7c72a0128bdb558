//! Einstein summation.

use std::borrow::Borrow;

use abaca_program::Emit;
use abaca_program::lower::{DotAxes, dot_general, move_axis};
use abaca_shape::Axes;

use super::product::diagonal;
use super::{Number, Tensor};
use crate::error::ensure;
use crate::{AnyTensor, Error, Result, Tensors};

/// Choosing the order takes time as the fourth power of this.
const MOST_OPERANDS: usize = 64;

impl<T: Number> Tensor<T> {
    /// NumPy's `einsum`, with `...`, repeated letters and an implied result. The pair of operands with the fewest
    /// letters between them is multiplied first. Extents play no part in that, so no row's bits depend on them.
    ///
    /// ```
    /// use abaca_autograd::Tensor;
    ///
    /// let x = Tensor::from([[1, 2], [3, 4]]);
    /// assert_eq!(Tensor::einsum("ij,kj->ik", &[&x, &x])?, x.matmul(&x.t())?);
    /// assert_eq!(Tensor::<i32>::einsum("ii", &[x])?.item()?, 5);
    /// # Ok::<(), abaca_autograd::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the subscripts are malformed or do not fit the shapes, or there are more than 64 operands.
    pub fn einsum(subscripts: &str, operands: &[impl Borrow<Self>]) -> Result<Self> {
        let operands: Vec<_> = operands.iter().map(|operand| operand.borrow().any.clone()).collect();
        let shapes =
            || operands.iter().map(|operand| operand.shape().to_string()).collect::<Vec<_>>().join(", ");
        let misfit = |error: Error| {
            error.reworded(|message| {
                let why = message.split_once(": ").map_or(message, |(_, why)| why);
                format!("einsum: `{subscripts}` on shapes {}: {why}", shapes())
            })
        };
        einsum(&subscripts.replace(' ', ""), &operands).map(Self::wrap).map_err(misfit)
    }
}

/// The name of an axis. Those that `...` stands for are numbered from their end.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Elided(std::cmp::Reverse<usize>),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    tensor: AnyTensor,
    labels: Vec<Label>,
}

/// The labels of one subscript, given how many axes `...` stands for beside so many letters.
fn labels(subscript: &str, elided: impl FnOnce(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after) =
        subscript.split_once("...").map_or((subscript, None), |(before, after)| (before, Some(after)));
    let letters = [before, after.unwrap_or_default()];
    ensure!(
        letters.concat().chars().all(|c| c.is_ascii_alphabetic()),
        "einsum",
        "`{subscript}` is not letters and one `...`"
    );
    let [first, last] = letters.map(|letters| letters.chars().map(Label::Letter));
    let count = after.map_or(0, |after| elided(before.len() + after.len()));
    Ok(first.chain((0..count).rev().map(|back| Label::Elided(std::cmp::Reverse(back)))).chain(last).collect())
}

fn einsum(subscripts: &str, operands: &[AnyTensor]) -> Result<AnyTensor> {
    ensure!(operands.len() <= MOST_OPERANDS, "einsum", "there are more than {MOST_OPERANDS} operands");
    let (inputs, output) =
        subscripts.split_once("->").map_or((subscripts, None), |(inputs, output)| (inputs, Some(output)));
    ensure!(
        inputs.split(',').count() == operands.len(),
        "einsum",
        "there is not one subscript for each operand"
    );
    let mut terms = Vec::new();
    for (subscript, tensor) in inputs.split(',').zip(operands) {
        let labels = labels(subscript, |letters| tensor.shape().rank().saturating_sub(letters))?;
        ensure!(
            shapes: labels.len() == tensor.shape().rank(),
            "einsum",
            "`{subscript}` does not name each axis of its operand"
        );
        terms.push(Term { tensor: tensor.clone(), labels });
    }
    let mut all: Vec<_> = terms.iter().flat_map(|term| term.labels.clone()).collect();
    all.sort_unstable();
    let uses = || all.chunk_by(Label::eq);
    let result = match output {
        Some(output) => {
            labels(output, |_| uses().filter(|same| matches!(same[0], Label::Elided(_))).count())?
        }
        None => uses()
            .filter(|same| same.len() == 1 || matches!(same[0], Label::Elided(_)))
            .map(|same| same[0])
            .collect(),
    };
    let is_known =
        |(position, label): (usize, &Label)| all.contains(label) && !result[..position].contains(label);
    ensure!(
        result.iter().enumerate().all(is_known),
        "einsum",
        "the result's letters must be distinct, and among the operands'"
    );

    let mut terms = terms.into_iter().map(Term::without_repeats).collect::<Result<Vec<_>>>()?;
    while terms.len() > 1 {
        let (first, second) = cheapest_pair(&terms, &result);
        let (right, left) = (terms.remove(second), terms.remove(first));
        let needed: Vec<_> = terms.iter().flat_map(|term| &term.labels).chain(&result).copied().collect();
        terms.insert(first, left.times(right, &needed)?);
    }
    let product = terms.pop().ok_or_else(|| Error::invalid("einsum", "there is no operand"))?;
    let product = product.summed(|label| result.contains(label))?;
    Tensors.transpose(&product.tensor, &product.axes(&result))
}

/// The first pair of terms with the fewest loops in its product, and then the fewest axes in its result. A pair that
/// shares no label comes last, as its product is larger than both.
fn cheapest_pair(terms: &[Term], result: &[Label]) -> (usize, usize) {
    let uses = |label: &Label| terms.iter().filter(|term| term.labels.contains(label)).count();
    let cost = |&(first, second): &(usize, usize)| {
        let (left, right) = (&terms[first].labels, &terms[second].labels);
        let all = || left.iter().chain(right.iter().filter(|label| !left.contains(label)));
        let own = |label: &Label| usize::from(left.contains(label)) + usize::from(right.contains(label));
        let kept = all().filter(|label| result.contains(label) || uses(label) > own(label)).count();
        (all().count() == left.len() + right.len(), all().count(), kept)
    };
    let pairs =
        (0..terms.len()).flat_map(|first| (first + 1..terms.len()).map(move |second| (first, second)));
    pairs.min_by_key(cost).expect("there are two terms")
}

impl Term {
    fn axes(&self, labels: &[Label]) -> Axes {
        labels.iter().filter_map(|label| self.labels.iter().position(|ours| ours == label)).collect()
    }

    /// Takes the diagonal of each pair of axes that share a label.
    fn without_repeats(mut self) -> Result<Self> {
        while let Some(second) =
            (0..self.labels.len()).find(|&axis| self.labels[..axis].contains(&self.labels[axis]))
        {
            let (label, last) = (self.labels[second], self.labels.len() - 1);
            let first = self.axes(&[label])[0];
            ensure!(
                shapes: self.tensor.shape()[first] == self.tensor.shape()[second],
                "einsum",
                "axes with one letter differ in extent"
            );
            let moved = move_axis(&mut Tensors, &self.tensor, second, last)?;
            self.tensor = diagonal(&move_axis(&mut Tensors, &moved, first, last)?)?;
            self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    /// Sums over the axes that are not to be kept.
    fn summed(mut self, keeps: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Axes = (0..self.labels.len()).filter(|&axis| !keeps(&self.labels[axis])).collect();
        self.labels.retain(keeps);
        let shape = self.tensor.shape();
        let tensor = if axes.iter().all(|&axis| shape[axis] == 1) {
            let others = (0..shape.rank()).filter(|axis| !axes.contains(axis));
            Tensors.reshape(&self.tensor, &others.map(|axis| shape[axis]).collect::<Axes>())?
        } else {
            Tensors.sum(&self.tensor, &axes)?
        };
        Ok(Self { tensor, ..self })
    }

    /// Stretches each axis of extent 1 to that of the other term's axis with its label.
    fn stretched(&self, other: &Self) -> Result<AnyTensor> {
        let extent = |(label, &extent): (&Label, &usize)| {
            other
                .axes(&[*label])
                .first()
                .filter(|_| extent == 1)
                .map_or(extent, |&axis| other.tensor.shape()[axis])
        };
        Tensors.broadcast(
            &self.tensor,
            &self.labels.iter().zip(&**self.tensor.shape()).map(extent).collect::<Axes>(),
        )
    }

    fn times(self, other: Self, needed: &[Label]) -> Result<Self> {
        // A label is summed on one side alone if the other has it only to stretch it.
        let spans = |term: &Self, label: &Label| {
            term.axes(&[*label]).iter().any(|&axis| term.tensor.shape()[axis] != 1)
        };
        let shared = self.labels.iter().filter(|label| spans(&self, label) && spans(&other, label));
        let kept: Vec<_> = shared.chain(needed).copied().collect();
        let (left, right) =
            (self.summed(|label| kept.contains(label))?, other.summed(|label| kept.contains(label))?);
        let (shared, rows): (Vec<_>, Vec<_>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.into_iter().partition(|label| needed.contains(label));
        let ours = DotAxes { batch: &left.axes(&batch), inner: &left.axes(&inner) };
        let theirs = DotAxes { batch: &right.axes(&batch), inner: &right.axes(&inner) };
        let tensor =
            dot_general(&mut Tensors, &left.stretched(&right)?, ours, &right.stretched(&left)?, theirs)?;
        let columns = right.labels.iter().filter(|label| !left.labels.contains(label));
        Ok(Self { tensor, labels: batch.iter().chain(&rows).chain(columns).copied().collect() })
    }
}
