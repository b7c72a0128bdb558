//! The IDX files in which MNIST and Fashion-MNIST come.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use abaca_autograd::Tensor;
use anyhow::{Context, Result, ensure};
use flate2::read::MultiGzDecoder;

use super::Images;

/// The header's code for elements that are bytes.
const BYTES: u8 = 8;

/// Reads the training set and the test set in a folder.
pub fn read_folder(folder: &Path) -> Result<(Images, Images)> {
    let (train, test) = (read_set(folder, "train")?, read_set(folder, "t10k")?);
    let [ours, theirs] = [&train, &test].map(|set| &set.pixels.shape()[1..]);
    ensure!(ours == theirs, "{}: training images are {ours:?}, but test images {theirs:?}", folder.display());
    Ok((train, test))
}

fn read_set(folder: &Path, set: &str) -> Result<Images> {
    let read_part = |part, rank| {
        let path = find(folder, &format!("{set}-{part}"), rank)?;
        anyhow::Ok((read(&path, rank).with_context(|| format!("cannot read {}", path.display()))?, path))
    };
    let ((pixels, pixels_path), (labels, labels_path)) = (read_part("images", 3)?, read_part("labels", 1)?);
    let (images, count) = (pixels.extent(0)?, labels.size());
    ensure!(
        images == count,
        "{} has {images} images, but {} has {count} labels",
        pixels_path.display(),
        labels_path.display()
    );
    Ok(Images { pixels, labels })
}

/// The files come as `train-images-idx3-ubyte` or as `train-images.idx3-ubyte`.
fn find(folder: &Path, stem: &str, rank: u8) -> Result<PathBuf> {
    let [dashed, dotted] = ['-', '.'].map(|joint| format!("{stem}{joint}idx{rank}-ubyte"));
    let names = [&dashed, &dotted].into_iter().flat_map(|name| [name.clone(), format!("{name}.gz")]);
    let found = names.map(|name| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{} is missing, plain or as .gz", folder.join(dashed).display()))
}

fn read(path: &Path, rank: u8) -> Result<Tensor<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    if path.extension().is_some_and(|extension| extension == "gz") {
        MultiGzDecoder::new(file).read_to_end(&mut bytes).context("it is cut short, or is not gzip")?;
    } else {
        file.read_to_end(&mut bytes)?;
    }
    let (header, elements) = bytes.split_at_checked(4 + 4 * usize::from(rank)).context("it is cut short")?;
    let (words, _) = header.as_chunks();
    ensure!(words[0] == [0, 0, BYTES, rank], "it is not an IDX file of bytes with {rank} axes");
    let shape: Vec<_> = words[1..].iter().map(|&word| u32::from_be_bytes(word) as usize).collect();
    let (expected, found) =
        (shape.iter().fold(1, |count, extent| extent.saturating_mul(count)), elements.len());
    ensure!(expected > 0, "it is empty");
    ensure!(found >= expected, "it is cut short: shape {shape:?} needs {expected} bytes, and it has {found}");
    ensure!(found == expected, "it has {found} bytes, and shape {shape:?} needs only {expected}");
    Ok(Tensor::from_slice(elements, shape)?)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use flate2::Compression;
    use flate2::read::GzEncoder;

    use super::*;

    const IMAGES: &[u8] = &[0, 0, 8, 3, 0, 0, 0, 2, 0, 0, 0, 1, 0, 0, 0, 2, 10, 20, 30, 40];
    const LABELS: &[u8] = &[0, 0, 8, 1, 0, 0, 0, 2, 7, 9];

    fn gzip(bytes: &[u8]) -> Vec<u8> {
        let mut packed = Vec::new();
        GzEncoder::new(bytes, Compression::fast()).read_to_end(&mut packed).unwrap();
        packed
    }

    /// One file in each of the four namings.
    fn files() -> [(&'static str, Vec<u8>); 4] {
        [
            ("train-images-idx3-ubyte", IMAGES.into()),
            ("train-labels-idx1-ubyte.gz", gzip(LABELS)),
            ("t10k-images.idx3-ubyte.gz", gzip(IMAGES)),
            ("t10k-labels.idx1-ubyte", LABELS.into()),
        ]
    }

    fn folder() -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        files().iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        folder
    }

    #[test]
    fn reads_every_naming() {
        let (train, test) = read_folder(folder().path()).unwrap();
        for set in [train, test] {
            assert_eq!(set.pixels, Tensor::from([[[10, 20]], [[30, 40]]]));
            assert_eq!(set.labels, Tensor::from([7, 9]));
        }
    }

    #[test]
    fn names_a_file_that_is_cut_short_or_missing() {
        for (name, bytes) in files() {
            let folder = folder();
            let error = || format!("{:#}", read_folder(folder.path()).unwrap_err());
            for len in 0..bytes.len() {
                fs::write(folder.path().join(name), &bytes[..len]).unwrap();
                assert!(error().contains(name) && error().contains("cut short"), "{}", error());
            }
            fs::remove_file(folder.path().join(name)).unwrap();
            assert!(error().contains(&name[..11]) && error().contains("missing"), "{}", error());
        }
    }
}
