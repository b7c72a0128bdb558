//! The pool's figures are those of the whole process, so this test has a process to itself.

use abaca_storage::{Buffer, pool};

const MIB: usize = 1 << 20;

#[test]
fn the_pool_reuses_bounds_and_counts_memory() {
    let figures = || (pool::statistics().live, pool::statistics().pooled);
    let (small, large) = (Buffer::new(100).unwrap(), Buffer::new(4 * MIB).unwrap());
    assert_eq!(figures(), (128 + 4 * MIB, 0));
    drop((small, large));
    assert_eq!(figures(), (0, 128 + 4 * MIB));

    // Steps that allocate alike stay flat, and what they get is not cleared.
    for step in 0..100_000 {
        let mut buffers = [100, 4 * MIB - 5].map(|bytes| Buffer::new(bytes).unwrap());
        for buffer in &mut buffers {
            assert_eq!(std::mem::replace(&mut buffer.bytes_mut()[99], (step + 1) as u8), step as u8);
        }
    }
    assert_eq!((pool::statistics().allocations, pool::statistics().peak), (2, 128 + 4 * MIB));
    pool::reset_peak();
    assert_eq!(pool::statistics().peak, 0);

    // Over the limit, the oldest go first.
    pool::set_limit(6 * MIB);
    drop(Buffer::new(3 * MIB).unwrap());
    assert_eq!(figures(), (0, 3 * MIB + 128));
    drop(Buffer::new(7 * MIB).unwrap());
    assert_eq!(figures(), (0, 3 * MIB + 128));

    // A thread that ends gives back what it kept.
    std::thread::spawn(|| drop(Buffer::new(1024).unwrap())).join().unwrap();
    assert_eq!(figures(), (0, 3 * MIB + 128 + 1024));
    pool::empty();
    assert_eq!(figures(), (0, 0));

    pool::set_limit(0);
    drop(Buffer::new(100).unwrap());
    assert_eq!((pool::limit(), figures()), (0, (0, 0)));
}
