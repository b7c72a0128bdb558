//! NumPy's and safetensors' files.

use std::fs;

use abaca_autograd::files::{npy, npz, safetensors};
use abaca_autograd::{AnyTensor, DType, Result, Tensor};

use crate::oracle::{assert_fails, bits, noise};

/// A transposed view of each element type, then a scalar and an empty array.
fn samples() -> Result<Vec<(String, AnyTensor)>> {
    let view = (noise(1, &[3, 2]).abs() * 9.0).t();
    let typed = DType::ALL.into_iter().map(|dtype| Ok((dtype.to_string(), view.as_any().convert(dtype)?)));
    typed
        .chain(
            [("scalar".to_owned(), AnyTensor::scalar(2i16)), ("empty".to_owned(), noise(1, &[0, 3]).into())]
                .map(Ok),
        )
        .collect()
}

fn npy_bytes(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\x00", &(header.len() as u16 + 1).to_le_bytes()[..], header.as_bytes(), b"\n", data]
        .concat()
}

#[test]
fn every_type_round_trips() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, samples) = (folder.path().join("arrays"), samples()?);
    for write in [npz::write, npz::write_compressed] {
        write(&path, &samples)?;
        assert_eq!(bits(&npz::read(&path)?), bits(&samples));
    }
    npy::write(&path, &samples[3].1)?;
    assert_eq!(bits(&npy::read(&path)?), bits(&samples[3].1));
    let contents = safetensors::Contents {
        tensors: self::samples()?.into_iter().collect(),
        metadata: [("version".into(), "1".into())].into(),
    };
    safetensors::write(&path, &contents)?;
    let read = safetensors::read(&path)?;
    assert_eq!((bits(&read.tensors), &read.metadata), (bits(&contents.tensors), &contents.metadata));
    assert!(read.tensors.keys().eq(contents.tensors.keys()));
    assert_eq!(
        ::safetensors::SafeTensors::deserialize(&fs::read(&path).unwrap()).unwrap().len(),
        contents.tensors.len()
    );
    Ok(())
}

#[test]
fn big_endian_and_fortran_order() -> Result<()> {
    let bytes = npy_bytes(
        "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }",
        &[0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 1, 0],
    );
    assert_eq!(npy::from_bytes(&bytes)?.typed()?, Tensor::from([[1i16, 3, 5], [2, 4, 256]]));
    Ok(())
}

#[test]
fn a_bad_file_is_an_error_that_names_it() -> Result<()> {
    let header = |descr: &str, shape: &str| {
        npy::from_bytes(&npy_bytes(
            &format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}"),
            &[0; 4],
        ))
    };
    assert_fails(header("'<f4'", "(1000000000000,)"), &["cut short"]);
    assert_fails(header("'<f4'", "(4294967296, 4294967296)"), &["header"]);
    assert_fails(header("'<c8'", "()"), &["c8"]);
    assert_fails(header(&"[".repeat(2000), "()"), &["header"]);
    assert_fails(npz::read("no-such.npz"), &["no-such.npz"]);
    let whole = safetensors::to_bytes(&safetensors::Contents {
        tensors: samples()?.into_iter().collect(),
        ..Default::default()
    })?;
    assert!((0..whole.len()).step_by(37).all(|len| safetensors::from_bytes(&whole[..len]).is_err()));
    Ok(())
}

#[test]
fn an_archive_is_checked_for_size_and_damage() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, ones) =
        (folder.path().join("ones.npz"), [("x".to_owned(), Tensor::<u8>::ones([100_000]).into())]);
    npz::write_compressed(&path, &ones)?;
    assert_fails(npz::read_within(&path, 50_000), &["ones.npz", "limit is 50000"]);
    npz::write(&path, &ones)?;
    let mut bytes = fs::read(&path).unwrap();
    bytes[50_000] = 2;
    assert_fails(npz::from_bytes(&bytes), &["x.npy", "checksum"]);
    Ok(())
}

#[test]
fn a_failed_write_leaves_the_old_file() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept.npz");
    npz::write(&path, &samples()?[..2])?;
    assert_fails(npz::write(&path, &[samples()?, samples()?].concat()), &["kept.npz", "Duplicate"]);
    assert_eq!((npz::read(&path)?.len(), fs::read_dir(folder.path()).unwrap().count()), (2, 1));
    Ok(())
}
