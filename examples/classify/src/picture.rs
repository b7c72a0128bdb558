//! From a file to the tensor that a model was trained on.

use std::path::Path;

use abaca::Tensor;
use anyhow::{Result, ensure};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, RgbImage};
use serde::Deserialize;

/// The `pretrained_cfg` of a `timm` model.
#[derive(Debug, Deserialize)]
pub struct Preparation {
    input_size: [u32; 3],
    interpolation: String,
    crop_pct: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

/// A picture that is longer than this many times its breadth is cut down before it is resized.
const LONGEST_ASPECT: u32 = 8;

/// Reads a PNG or a JPEG, turned as its camera says.
pub fn read(path: &Path) -> Result<RgbImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    Ok(picture.into_rgb8())
}

fn centre(picture: &RgbImage, width: u32, height: u32) -> RgbImage {
    let margin =
        |whole: u32, part: u32| (f64::from(whole.saturating_sub(part)) / 2.0).round_ties_even() as u32;
    imageops::crop_imm(
        picture,
        margin(picture.width(), width),
        margin(picture.height(), height),
        width,
        height,
    )
    .to_image()
}

impl Preparation {
    /// The middle of a picture as `[1, 3, side, side]`, once its shorter edge is a little more than a side.
    pub fn apply(&self, picture: &RgbImage) -> Result<Tensor<f32>> {
        let [channels, side, other] = self.input_size;
        let is_usual = channels == 3
            && side == other
            && (1..=4096).contains(&side)
            && (0.1..=1.0).contains(&self.crop_pct);
        ensure!(is_usual, "the model wants {self:?}, and only square colour pictures are supported");
        let shorter = picture.width().min(picture.height());
        ensure!(shorter > 0, "the picture is empty");
        let longest = shorter.saturating_mul(LONGEST_ASPECT);
        let picture = centre(picture, longest, longest);

        let edge = (f64::from(side) / self.crop_pct) as u64;
        let [width, height] = [picture.width(), picture.height()]
            .map(|own| (u64::from(own) * edge / u64::from(shorter)) as u32);
        let filter =
            if self.interpolation == "bicubic" { FilterType::CatmullRom } else { FilterType::Triangle };
        let pixels = centre(&imageops::resize(&picture, width, height, filter), side, side).into_raw();
        let pixels = Tensor::from_vec(pixels, [1, side as usize, side as usize, 3])?.astype::<f32>() / 255.0;
        Ok(((pixels - Tensor::from(self.mean)) / Tensor::from(self.std)).moveaxis(-1, 1)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_shape_gives_its_normalised_middle() -> Result<()> {
        let preparation = Preparation {
            input_size: [3, 4, 4],
            interpolation: "bicubic".into(),
            crop_pct: 0.8,
            mean: [1.0, 0.0, 0.5],
            std: [1.0, 0.5, 0.5],
        };
        let folder = tempfile::tempdir()?;
        for (width, height) in [(1, 1), (5, 9), (100_000, 1)] {
            let is_middle = |x: u32| x.abs_diff(width / 2) < 20;
            let path = folder.path().join("misnamed.jpg");
            let picture = RgbImage::from_fn(width, height, |x, _| {
                if is_middle(x) { [255, 255, 0] } else { [9; 3] }.into()
            });
            picture.save_with_format(&path, image::ImageFormat::Png)?;
            let expected = Tensor::from([0.0, 2.0, -1.0]).reshape([3, 1, 1])?.broadcast_to([1, 3, 4, 4])?;
            assert_eq!(preparation.apply(&read(&path)?)?, expected);
        }
        Ok(())
    }
}
