//! The secular equation `1 / weight + Σ z[j]² / (p[j] - λ) = 0`, whose roots are the eigenvalues of a diagonal matrix plus one of
//! rank one. It is solved in `f64` for either type, and lanes run across the roots.

use std::sync::Mutex;

use abaca_threads::{Cost, Team};

use super::vectors::vectorised;

/// The roots that are improved together.
const ROOTS: usize = 8;
/// A root takes about five steps. From here on every other step halves its bracket, so all are found by the last.
const PATIENT_STEPS: usize = 12;
const MOST_STEPS: usize = 400;

pub struct Secular<'a> {
    /// They rise strictly, and the poles are these or, if `is_squared`, their squares.
    pub values: &'a [f64],
    pub is_squared: bool,
    pub z: &'a [f64],
    pub weight: f64,
}

/// A root as its distance from the nearest pole, so that its distance from every pole has all its digits.
#[derive(Clone, Copy, Default)]
pub struct Root {
    pub origin: f64,
    pub offset: f64,
}

/// The sums of the terms, and of their slopes, over the poles below a point and those above it. The origin is left out.
#[derive(Clone, Copy, Default)]
struct Sums {
    terms: [[f64; ROOTS]; 2],
    slopes: [[f64; ROOTS]; 2],
}

/// The search for one root.
#[derive(Clone, Copy, Default)]
struct Search {
    root: Root,
    /// The origin's `z²`, and the offset of the neighbouring pole that a step's model has too.
    own: f64,
    other: f64,
    bracket: [f64; 2],
    is_last: bool,
    /// Whether the model gives the origin its own weight, and not that of all the poles on its side.
    keeps_weight: bool,
    last_value: f64,
    is_done: bool,
}

impl Secular<'_> {
    /// How far the pole of one value is above that of another.
    #[inline(always)]
    pub fn gap(&self, value: f64, origin: f64) -> f64 {
        (value - origin) * if self.is_squared { value + origin } else { 1.0 }
    }

    /// The value whose pole would be at a root.
    pub fn value(&self, Root { origin, offset }: Root) -> f64 {
        origin + if self.is_squared { offset / (origin + (origin * origin + offset).sqrt()) } else { offset }
    }

    /// The root above each pole.
    pub fn roots(&self) -> Vec<Root> {
        let count = self.values.len();
        let mut roots = vec![Root::default(); count];
        let blocks: Vec<_> = roots.chunks_mut(ROOTS).map(Mutex::new).collect();
        Team::for_work(Cost::cycles(8 * count * count)).run(blocks.len(), |block| {
            self.find(block * ROOTS, &mut blocks[block].lock().expect("one share has each block"))
        });
        roots
    }

    fn find(&self, first: usize, roots: &mut [Root]) {
        let mut searches: [Search; ROOTS] =
            std::array::from_fn(|lane| self.start(first + lane.min(roots.len() - 1)));
        for step in 0..MOST_STEPS {
            let sums = self
                .sums(searches.map(|search| search.root.origin), searches.map(|search| search.root.offset));
            for (lane, search) in searches.iter_mut().enumerate().filter(|(_, search)| !search.is_done) {
                let (mut terms, mut slopes) =
                    (sums.terms.map(|side| side[lane]), sums.slopes.map(|side| side[lane]));
                let Root { offset, .. } = search.root;
                if step == 0
                    && !search.is_last
                    && self.weight.recip() + terms[0] + terms[1] - search.own / offset < 0.0
                {
                    // The root is past the middle, so the upper pole is the origin. Its term is not known apart from the
                    // others, so this step only finds a point to start from.
                    let above = first + lane.min(roots.len() - 1) + 1;
                    let own = self.z[above] * self.z[above];
                    (terms[0], terms[1]) =
                        (terms[0] - search.own / offset, (terms[1] - own / offset).max(0.0));
                    slopes[0] += search.own / offset / offset;
                    slopes[1] = (slopes[1] - own / offset / offset).max(0.0);
                    let root = Root { origin: self.values[above], offset: -offset };
                    *search =
                        Search { root, own, other: -search.other, bracket: [-search.other, 0.0], ..*search };
                }
                search.step(self.weight.recip(), terms, slopes, step);
            }
            if searches.iter().all(|search| search.is_done) {
                break;
            }
        }
        roots.iter_mut().zip(searches).for_each(|(root, search)| *root = search.root);
    }

    /// A search from the middle of the interval above a pole.
    fn start(&self, pole: usize) -> Search {
        let (origin, is_last) = (self.values[pole], pole + 1 == self.values.len());
        let (other, end) = if is_last {
            let below = pole.checked_sub(1).map_or(-1.0, |below| self.gap(self.values[below], origin));
            (below, 2.0 * self.weight * self.z.iter().map(|z| z * z).sum::<f64>())
        } else {
            (self.gap(self.values[pole + 1], origin), self.gap(self.values[pole + 1], origin))
        };
        let (root, own) = (Root { origin, offset: end / 2.0 }, self.z[pole] * self.z[pole]);
        Search { root, own, other, bracket: [0.0, end], is_last, keeps_weight: true, ..Search::default() }
    }

    fn sums(&self, origins: [f64; ROOTS], offsets: [f64; ROOTS]) -> Sums {
        vectorised(
            #[inline(always)]
            || {
                let mut sums = Sums::default();
                for (&value, &z) in self.values.iter().zip(self.z) {
                    for lane in 0..ROOTS {
                        let gap = self.gap(value, origins[lane]);
                        let ratio = z / (gap - offsets[lane]);
                        let sides =
                            [if gap < 0.0 { ratio } else { 0.0 }, if gap > 0.0 { ratio } else { 0.0 }];
                        for (side, ratio) in sides.into_iter().enumerate() {
                            sums.terms[side][lane] = ratio.mul_add(z, sums.terms[side][lane]);
                            sums.slopes[side][lane] = ratio.mul_add(ratio, sums.slopes[side][lane]);
                        }
                    }
                }
                sums
            },
        )
    }

    /// The `z` of which these are the exact roots (Gu and Eisenstat). Vectors made from it are orthogonal however close the
    /// roots are.
    pub fn exact_z(&self, roots: &[Root]) -> Vec<f64> {
        let mut products = vec![self.weight.recip(); roots.len()];
        vectorised(
            #[inline(always)]
            || {
                for (root, &pole) in roots.iter().zip(self.values) {
                    for (product, &value) in products.iter_mut().zip(self.values) {
                        let between = if value == pole { 1.0 } else { self.gap(value, pole) };
                        *product *= (self.gap(value, root.origin) - root.offset) / between;
                    }
                }
            },
        );
        products.iter().zip(self.z).map(|(product, &z)| product.abs().sqrt().copysign(z)).collect()
    }
}

impl Search {
    /// Moves to the root of `c - s / τ + t / (other - τ)`, which has the function's value and slope here.
    fn step(&mut self, constant: f64, terms: [f64; 2], slopes: [f64; 2], step: usize) {
        let (Self { own, other, .. }, at) = (*self, self.root.offset);
        let rest = constant + terms[0] + terms[1];
        let (value, size) = (rest - own / at, constant + terms[1] - terms[0] + own / at.abs());
        self.is_done = step > 0 && value.abs() <= f64::EPSILON * (size + at.abs() * (slopes[0] + slopes[1]));
        if self.is_done {
            return;
        }
        if step > 0 {
            self.bracket[usize::from(value > 0.0)] = at;
        }
        if value * self.last_value > 0.0 && value.abs() > self.last_value.abs() / 10.0 && !self.is_last {
            self.keeps_weight = !self.keeps_weight;
        }
        self.last_value = value;

        let near = usize::from(at < 0.0);
        let [ours, theirs] =
            if self.keeps_weight { [0.0, slopes[0] + slopes[1]] } else { [slopes[near], slopes[1 - near]] };
        let (s, t) = (own + ours * at * at, theirs * (other - at) * (other - at));
        let c = rest + ours * at - theirs * (other - at);
        // `c other + t`, with the parts that cancel taken out.
        let (a, b) = ((rest + ours * at) * other - theirs * (other - at) * at + s, s * other);
        let root =
            if self.is_last { -1.0 } else { 1.0 } * ((a - 2.0 * s) * (a - 2.0 * s) + 4.0 * s * t).sqrt();
        let guess = if a * root > 0.0 { 2.0 * b / (a + root) } else { (a - root) / (2.0 * c) };

        let [low, high] = self.bracket;
        let middle = if low * high > 0.0 { (low * high).sqrt().copysign(low) } else { (low + high) / 2.0 };
        let is_trusted = low < guess && guess < high && (step < PATIENT_STEPS || step.is_multiple_of(2));
        let is_settled = (guess - at).abs() <= 2.0 * f64::EPSILON * at.abs();
        self.is_done = step > 0 && (is_settled || high - low <= 4.0 * f64::EPSILON * at.abs());
        if !self.is_done {
            self.root.offset = if is_trusted { guess } else { middle };
        }
    }
}
