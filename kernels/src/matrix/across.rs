//! Reflections of short rows, one in each lane. Along such a row, a dot product would be mostly its ends.
//!
//! Each lane takes the steps that [`reflect`](super::reflections::reflect) does, and so has its bits.

use abaca_scalar::lanes::Lanes;

use super::vectors::{STRIPES, halve};
use super::views::{Block, Rows};
use crate::bundle::{Bundle, Route};

/// The longest row.
pub const LONGEST: usize = 64;

/// Element `i` of every row is vector `i`.
pub struct Across<V> {
    elements: [V; LONGEST],
    len: usize,
}

impl<V: Lanes> Across<V> {
    #[inline(always)]
    pub fn new() -> Self {
        Self { elements: [V::constant(0.0); LONGEST], len: 0 }
    }

    /// Moves at most a vector of rows, from them if it `READS` and otherwise to them.
    #[inline(always)]
    pub fn carry<const READS: bool>(&mut self, rows: &mut Rows<'_, V::Elem>) {
        const PLACES: [u32; LONGEST] = {
            let (mut places, mut i) = ([0; LONGEST], 0);
            while i < LONGEST {
                places[i] = i as u32;
                i += 1;
            }
            places
        };
        let (block, [count, len]): (Block<'_, _>, _) = (rows.block(), rows.extents());
        assert!((1..=V::LANES).contains(&count));
        let bundle = Bundle { start: block.address([0, 0]).cast_mut(), spacing: block.strides()[0], count };
        self.len = len;
        // SAFETY: the rows are contiguous and borrowed to write, and there is a vector for each of their places.
        unsafe {
            bundle.carry::<V, READS>(
                Route { offset: 0, step: 1, places: &PLACES[..len], pitch: 0 },
                &mut self.elements,
            )
        }
    }

    #[inline(always)]
    pub fn copy_lane(&self, lane: usize, row: &mut [V::Elem]) {
        for (to, element) in row.iter_mut().zip(&self.elements[..self.len]) {
            *to = element.to_array()[lane];
        }
    }

    /// Reflects as many of each row's last elements as `v` has.
    #[inline(always)]
    pub fn reflect(&mut self, v: &[V::Elem], tau: V::Elem) {
        let (x, mut dot) = (&mut self.elements[self.len - v.len()..self.len], V::constant(0.0));
        let ((xs, x_rest), (vs, v_rest)) = (x.as_chunks::<STRIPES>(), v.as_chunks::<STRIPES>());
        for (x, &v) in x_rest.iter().zip(v_rest) {
            dot = x.mul_add(V::splat(v), dot);
        }
        if !xs.is_empty() {
            let mut stripes = [V::constant(0.0); STRIPES];
            for (x, v) in xs.iter().zip(vs) {
                unrolled!(i < STRIPES, { stripes[i] = x[i].mul_add(V::splat(v[i]), stripes[i]) });
            }
            dot = dot + halve(&mut stripes);
        }
        let factor = V::splat(-tau) * dot;
        for (x, &v) in x.iter_mut().zip(v) {
            *x = factor.mul_add(V::splat(v), *x);
        }
    }
}
