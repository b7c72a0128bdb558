//! Recurrent layers: cells that run along a sequence.

use abaca_autograd::parameters::{Place, Visit, VisitMut};
use abaca_autograd::{Float, Parameters, Result, Rng, Tensor, scan, scan_reverse};

use super::cell::converted;
use crate::{Cell, Dropout, Gates, GruGates, LstmGates, Mode, all_or_nothing, ensure, padding_mask};

/// PyTorch's `LSTM` with `batch_first=True`. A state is `[h, c]`.
pub type Lstm<T = f32> = Recurrent<LstmGates, T>;

/// PyTorch's `GRU` with `batch_first=True`. A state is `[h]`.
pub type Gru<T = f32> = Recurrent<GruGates, T>;

/// Layers of [`Cell`]s over `[batch, positions, inputs]`. Each is one `scan`, however long the sequence.
///
/// A state's tensors are `[layers * directions, batch, width]`.
///
/// ```
/// use abaca_autograd::{Rng, Tensor};
/// use abaca_nn::{Lstm, Mode};
///
/// let lstm: Lstm = Lstm::new(&mut Rng::new(0), 3, 8, 2)?;
/// let (outputs, state) = lstm.forward(&Tensor::ones([4, 10, 3]), None, None, &mut Mode::Eval)?;
/// assert_eq!((outputs.shape(), state[0].shape()), (&[4, 10, 8][..], &[2, 4, 8][..]));
/// # Ok::<(), abaca_autograd::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Recurrent<G, T = f32> {
    /// Layer by layer, forward before reverse.
    pub cells: Vec<Cell<G, T>>,
    /// Between layers. By default none.
    pub dropout: Dropout,
    directions: usize,
}

/// The tensors of a state.
type State<T> = Vec<Tensor<T>>;

impl<G: Gates, T: Float> Recurrent<G, T> {
    /// Layers that run forward.
    ///
    /// # Errors
    /// If there is no layer.
    pub fn new(rng: &mut Rng, inputs: usize, width: usize, layers: usize) -> Result<Self> {
        Self::with_directions(rng, inputs, width, layers, 1)
    }

    /// Layers that run both ways, and join their two outputs.
    ///
    /// # Errors
    /// If there is no layer.
    pub fn bidirectional(rng: &mut Rng, inputs: usize, width: usize, layers: usize) -> Result<Self> {
        Self::with_directions(rng, inputs, width, layers, 2)
    }

    fn with_directions(
        rng: &mut Rng,
        inputs: usize,
        width: usize,
        layers: usize,
        directions: usize,
    ) -> Result<Self> {
        ensure!(layers > 0, "recurrent", "there must be a layer");
        let inputs = (0..layers.saturating_mul(directions))
            .map(|index| if index < directions { inputs } else { directions * width });
        let cells = all_or_nothing(rng, |rng| inputs.map(|inputs| Cell::new(rng, inputs, width)).collect())?;
        Ok(Self { cells, dropout: Dropout(0.0), directions })
    }

    /// The last layer's outputs, `[batch, positions, directions * width]`, and the last state.
    ///
    /// The first state is `start`, or zeros. With `lengths`, each sequence ends at its own, as in a packed
    /// sequence: its later outputs are zeros, and its later inputs may hold anything, even NaN.
    ///
    /// # Errors
    /// If the shapes do not fit, or a length is not in `0..=positions`.
    pub fn forward(
        &self,
        x: &Tensor<T>,
        start: Option<&[Tensor<T>]>,
        lengths: Option<&Tensor<i64>>,
        mode: &mut Mode<'_>,
    ) -> Result<(Tensor<T>, State<T>)> {
        let cells = self.cells.iter().map(Cell::widened).collect();
        let (layers, start) =
            (Recurrent { cells, dropout: self.dropout, directions: self.directions }, start.map(converted));
        mode.all_or_nothing(|mode| {
            let (outputs, state) = layers.run(&x.astype(), start.as_deref(), lengths, mode)?;
            Ok((outputs.astype(), converted(&state)))
        })
    }

    /// [`forward`](Self::forward) in the layers' own type.
    fn run(
        &self,
        x: &Tensor<T>,
        start: Option<&[Tensor<T>]>,
        lengths: Option<&Tensor<i64>>,
        mode: &mut Mode<'_>,
    ) -> Result<(Tensor<T>, State<T>)> {
        let ([batch, len, _], cells) = (x.dims()?, self.cells.len());
        let fits = start.unwrap_or_default().iter().all(|part| part.shape().first() == Some(&cells));
        ensure!(shapes: fits, "recurrent", "a state must have a row for each of the {cells} cells");
        let (mut x, mut ends, mut is_within) = (x.swapaxes(0, 1)?, Vec::new(), None);
        if let Some(lengths) = lengths {
            ensure!(
                shapes: lengths.size() == batch,
                "recurrent",
                "{batch} sequences have {} lengths",
                lengths.size()
            );
            let mask = padding_mask(&lengths.flatten(), len)?.reshape([batch, len, 1])?.swapaxes(0, 1)?;
            // A weight's gradient multiplies each input by a cotangent, and 0 times NaN is NaN.
            x = is_within.insert(mask).select(x, 0.0)?;
        }
        for layer in self.cells.chunks(self.directions) {
            if !ends.is_empty() {
                x = self.dropout.forward(&x, mode)?;
            }
            let mut outputs = Vec::new();
            for (direction, cell) in layer.iter().enumerate() {
                let own = |start: &[Tensor<T>]| start.iter().map(|part| part.get(ends.len())).collect();
                let (end, output) =
                    along(cell, &x, start.map_or(cell.start(batch), own)?, &is_within, direction == 1)?;
                ends.push(end);
                outputs.push(output);
            }
            x = Tensor::concatenate(&outputs, -1)?;
        }
        let stacked = |part| Tensor::stack(&ends.iter().map(|end| &end[part]).collect::<Vec<_>>(), 0);
        Ok((x.swapaxes(0, 1)?, (0..G::STATES).map(stacked).collect::<Result<_>>()?))
    }
}

/// One cell along `[positions, batch, inputs]`.
fn along<G: Gates, T: Float>(
    cell: &Cell<G, T>,
    x: &Tensor<T>,
    start: State<T>,
    is_within: &Option<Tensor<bool>>,
    is_reverse: bool,
) -> Result<(State<T>, Tensor<T>)> {
    let step = |state: State<T>, (projected, is_within): (Tensor<T>, Option<Tensor<bool>>)| {
        let next = cell.advance(&projected, &state)?;
        let Some(is_within) = is_within else { return Ok((next.clone(), next[0].clone())) };
        let held = next.iter().zip(&state).map(|(next, last)| is_within.select(next, last));
        Ok((held.collect::<Result<_>>()?, is_within.select(&next[0], 0.0)?))
    };
    let inputs = (cell.project(x)?, is_within.clone());
    if is_reverse { scan_reverse(start, &inputs, step) } else { scan(start, &inputs, step) }
}

/// PyTorch's names for the tensors of a cell, such as `weight_ih_l1_reverse`.
fn names(cell: usize, directions: usize) -> [String; 4] {
    let (layer, reverse) = (cell / directions, if cell % directions == 1 { "_reverse" } else { "" });
    ["weight_ih", "weight_hh", "bias_ih", "bias_hh"].map(|name| format!("{name}_l{layer}{reverse}"))
}

impl<G: Gates, T: Float> Parameters for Recurrent<G, T> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        (self.cells.len(), self.directions, self.dropout).visit(place, visit);
        for (index, Cell { weight_ih, weight_hh, bias_ih, bias_hh, .. }) in self.cells.iter().enumerate() {
            for (name, tensor) in
                names(index, self.directions).iter().zip([weight_ih, weight_hh, bias_ih, bias_hh])
            {
                tensor.visit(place.field(name), visit);
            }
        }
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        for (index, Cell { weight_ih, weight_hh, bias_ih, bias_hh, .. }) in self.cells.iter_mut().enumerate()
        {
            for (name, tensor) in
                names(index, self.directions).iter().zip([weight_ih, weight_hh, bias_ih, bias_hh])
            {
                tensor.visit_mut(place.field(name), visit);
            }
        }
    }
}
