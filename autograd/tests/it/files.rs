//! NumPy's and safetensors' files.

use std::fs;
use std::io::Write;

use abaca_autograd::files::{npy, npz, safetensors};
use abaca_autograd::{AnyTensor, DType, Result, Tensor, bf16};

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
    assert_fails(header("'<U1'", "()"), &["U1"]);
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

#[test]
#[cfg(unix)]
fn a_save_keeps_the_mode_the_owner_and_links() -> Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink};
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("private"), folder.path().join("link"));
    fs::write(&path, "old").unwrap();
    symlink(&path, &link).unwrap();
    // Only root can give a file away. For others the owner that must stay is their own.
    let _ = chown(&path, Some(1234), Some(5678));
    let access = || fs::metadata(&path).map(|file| (file.mode(), file.uid(), file.gid())).unwrap();
    for mode in [0o600, 0o664] {
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        let before = access();
        npz::write(&path, &[])?;
        safetensors::write(&path, &Default::default())?;
        npy::write(&link, &AnyTensor::scalar(mode))?;
        assert_eq!((access(), link.is_symlink(), npy::read(&path)?.typed()?.item()?), (before, true, mode));
    }
    Ok(())
}

#[test]
fn the_reserved_name_is_refused_before_the_old_file_is_lost() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    let named = |name: &str| safetensors::Contents {
        tensors: [(name.into(), AnyTensor::scalar(1))].into(),
        ..Default::default()
    };
    safetensors::write(&path, &named("metadata"))?;
    assert_fails(safetensors::write(&path, &named("__metadata__")), &["kept", "reserves", "`__metadata__`"]);
    assert!(safetensors::read(&path)?.tensors.contains_key("metadata"));
    Ok(())
}

#[test]
fn an_archive_gives_its_numbers_whatever_else_it_holds() -> Result<()> {
    let array = |descr: &str, data: &[u8]| {
        npy_bytes(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': (1,), }}"), data)
    };
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in [
        ("labels.npy", array("'<U1'", b"a\0\0\0")),
        ("x.npy", array("'<i2'", &[7, 0])),
        ("records.npy", array("[('a', '<i2'), ('b', '<i2')]", &[0; 4])),
        ("notes.txt", b"anything".to_vec()),
    ] {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(&bytes).unwrap();
    }
    let file = zip.finish().unwrap();
    assert_fails(npz::from_bytes(file.get_ref()), &["labels", "<U1", "Archive"]);
    let mut archive = npz::Archive::new("mixed.npz", file)?;
    assert_eq!(archive.names(), ["labels", "x", "records", "notes.txt"]);
    assert_eq!(archive.read("x")?.typed()?, Tensor::from([7i16]));
    assert_fails(archive.read("y"), &["mixed.npz", "no array named `y`"]);
    Ok(())
}

/// A file of vectors, each given as its type, its length and its bytes. Each is named as its type.
fn safetensors_bytes(vectors: &[(&str, usize, &[u8])]) -> Vec<u8> {
    let (mut entries, mut data) = (Vec::new(), Vec::new());
    for (dtype, len, bytes) in vectors {
        let offsets = [data.len(), data.len() + bytes.len()];
        entries
            .push(format!(r#""{dtype}":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":{offsets:?}}}"#));
        data.extend_from_slice(bytes);
    }
    let header = format!("{{{}}}", entries.join(","));
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &data].concat()
}

#[test]
fn eight_bit_floats_are_read_exactly_and_other_types_can_be_left_out() -> Result<()> {
    let (bytes, nan, two) = ([0x00, 0x01, 0x3c, 0x7e, 0x7f, 0x80, 0xfc], f64::NAN, |power| 2f64.powi(power));
    let formats = [
        ("F8_E4M3", [0.0, two(-9), 1.5, 448.0, nan, -0.0, -384.0]),
        ("F8_E5M2", [0.0, two(-16), 1.0, nan, nan, -0.0, -f64::INFINITY]),
        ("F8_E4M3FNUZ", [0.0, two(-10), 0.75, 224.0, 240.0, nan, -192.0]),
        ("F8_E5M2FNUZ", [0.0, two(-17), 0.5, 49152.0, 57344.0, nan, -32768.0]),
        ("F8_E8M0", [-127, -126, -67, -1, 0, 1, 125].map(two)),
    ];
    let mut vectors = vec![("C64", 1, &[0; 8][..])];
    vectors.extend(formats.iter().map(|(dtype, _)| (*dtype, bytes.len(), &bytes[..])));
    let file = safetensors_bytes(&vectors);
    assert_fails(safetensors::from_bytes(&file), &["`C64`", "not supported", "open"]);
    let listing = safetensors::open_bytes(&file)?;
    for (dtype, values) in formats {
        let found = listing.tensors[dtype].read()?.typed::<bf16>()?.astype::<f64>().to_vec()?;
        assert_eq!(format!("{found:?}"), format!("{values:?}"), "{dtype}");
    }
    Ok(())
}

#[test]
fn a_sharded_model_needs_only_the_shards_that_are_asked_for() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (beside, index) =
        (|name| folder.path().join(name), folder.path().join("model.safetensors.index.json"));
    fs::write(beside("1.safetensors"), safetensors_bytes(&[("U8", 1, &[1]), ("I8", 1, &[2])])).unwrap();
    let map = r#"{"metadata": {"total_size": 3}, "weight_map": {"U8": "1.safetensors", "I8": "1.safetensors", "BOOL": "2.safetensors"}}"#;
    fs::write(&index, map).unwrap();
    assert_eq!(safetensors::open(&index)?.tensors["I8"].read()?.typed()?, Tensor::from([2i8]));
    assert_fails(safetensors::read(&index), &["2.safetensors"]);
    fs::write(beside("2.safetensors"), safetensors_bytes(&[])).unwrap();
    assert_fails(safetensors::read(&index), &["2.safetensors", "lacks `BOOL`"]);
    fs::write(beside("2.safetensors"), safetensors_bytes(&[("BOOL", 1, &[1])])).unwrap();
    assert!(safetensors::read(&index)?.tensors.keys().eq(["BOOL", "I8", "U8"]));
    for (text, words) in [("{}", "weight_map"), (r#"{"weight_map": {"x": "../x"}}"#, "index's folder")] {
        fs::write(&index, text).unwrap();
        assert_fails(safetensors::open(&index), &["index.json", words]);
    }
    Ok(())
}
