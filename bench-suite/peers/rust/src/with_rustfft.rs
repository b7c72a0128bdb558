//! Fourier transforms in RustFFT, which is planned once and keeps its scratch memory.

use std::path::Path;

use anyhow::{Ok, Result};
use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use crate::protocol::{Sample, Work, read_inputs};
use crate::row::{Operation, Row};

pub fn spell(row: &Row, folder: &Path) -> Result<Vec<Work>> {
    if row.operation != Operation::Fft {
        return Ok(vec![]);
    }
    let pairs = read_inputs(row, folder)?.remove(0);
    let z: Vec<_> =
        pairs.as_chunks().0.iter().map(|&[re, im]| Complex64::new(re.into(), im.into())).collect();
    let plan = FftPlanner::new().plan_fft_forward(z.len());
    let mut scratch = vec![Complex64::ZERO; plan.get_inplace_scratch_len()];
    let call = move || {
        let mut spectrum = z.clone();
        plan.process_with_scratch(&mut spectrum, &mut scratch);
        Ok(spectrum)
    };
    Ok(vec![Work::new(call, |spectrum| Ok(vec![Sample::of(&spectrum, |z| z.re)]))?])
}
