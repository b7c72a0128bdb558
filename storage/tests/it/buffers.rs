//! Buffers from the pool and from vectors.

use abaca_storage::{ALIGN, Buffer, Error, SharedBuffer};

#[test]
fn buffers_are_aligned_and_zeroed_on_request() {
    for bytes in [0, 1, 64, 65, 5000, 200_000, 3 << 20] {
        let mut used = Buffer::new(bytes).unwrap();
        assert_eq!((used.len(), used.bytes().as_ptr().addr() % ALIGN), (bytes, 0));
        used.bytes_mut().fill(7);
        drop(used);
        assert!(Buffer::zeroed(bytes).unwrap().bytes().iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_vector_goes_in_and_out_with_no_copy() {
    let mut vector = Vec::with_capacity(10);
    vector.extend([1f32, 2.0, 3.0]);
    let start = vector.as_ptr();
    let buffer = Buffer::from_vec(vector);
    assert_eq!(buffer.as_slice::<f32>().unwrap().as_ptr(), start);
    let back = buffer.into_vec::<f32>().unwrap();
    assert_eq!((back.as_ptr(), back.capacity(), &back[..]), (start, 10, &[1.0, 2.0, 3.0][..]));
    assert_eq!(Buffer::from_vec(vec![u16::MAX]).into_vec::<u8>().unwrap(), [255, 255]);
    assert_eq!(Buffer::from_vec(Vec::<f64>::new()).into_vec::<f64>().unwrap(), []);
}

#[test]
fn bytes_that_are_not_elements_are_refused() {
    assert!(Buffer::zeroed(6).unwrap().as_slice::<f32>().is_err());
    assert!(Buffer::from_slice(&[0u8, 2]).unwrap().as_mut_slice::<bool>().is_err());
    assert!(Buffer::from_vec(vec![0u8, 2]).into_vec::<bool>().is_err());
}

#[test]
fn a_request_beyond_memory_is_an_error() {
    for bytes in [usize::MAX, isize::MAX as usize, isize::MAX as usize / 8 * 7] {
        assert_eq!(Buffer::new(bytes).unwrap_err(), Error::OutOfMemory { bytes });
    }
}

#[test]
fn a_shared_buffer_is_reused_only_once_all_its_owners_are_gone() {
    let filled = |len, byte| {
        SharedBuffer::written(len, |bytes| {
            bytes.fill(byte);
            Ok::<_, Error>(())
        })
        .unwrap()
    };
    let (first, second) = (filled(100, 1), filled(100, 2));
    let (other, spare) = (first.clone(), second.bytes().as_ptr());
    drop((first, second));
    let next = [filled(120, 3), filled(90, 4)];
    assert_eq!([other.bytes(), next[0].bytes(), next[1].bytes()], [&[1; 100][..], &[3; 120], &[4; 90]]);
    assert_eq!(next[0].bytes().as_ptr(), spare);
    drop(other);
    assert_eq!(filled(70, 5).bytes(), [5; 70]);
}
