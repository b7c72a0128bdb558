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

    pool::set_limit(1024 * MIB);
    scratch_of_changing_sizes_needs_no_new_memory();
    spare_memory_stays_under_the_peak_and_the_system_can_take_it();

    pool::set_limit(0);
    drop(Buffer::new(100).unwrap());
    assert_eq!((pool::limit(), figures()), (0, (0, 0)));
}

fn scratch_of_changing_sizes_needs_no_new_memory() {
    // One block of each size would not fit the pool.
    let round = || (1..=8).for_each(|size| drop(Buffer::scratch(4 * size * MIB).unwrap()));
    round();
    let before = pool::statistics().allocations;
    round();
    assert_eq!(pool::statistics().allocations, before);
    let kept = Buffer::new(4 * MIB).unwrap();
    assert_eq!(pool::statistics().live, kept.len());
    drop(kept);
    pool::empty();
}

fn spare_memory_stays_under_the_peak_and_the_system_can_take_it() {
    let filled = |mebibytes: usize| {
        let mut buffer = Buffer::new(mebibytes * MIB).unwrap();
        buffer.bytes_mut().fill(7);
        buffer
    };
    // No two rounds can share a block, and at most 320 MiB are live.
    for size in [40, 48, 56, 64, 80] {
        drop([size; 4].map(filled));
        assert!(pool::statistics().pooled <= 4 * size * MIB);
    }
    assert_eq!(pool::statistics().pooled, 320 * MIB);
    #[cfg(target_os = "linux")]
    {
        let offered = || {
            let report = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
            let kibibytes =
                report.lines().find_map(|line| line.strip_prefix("LazyFree:")?.strip_suffix("kB"));
            kibibytes.unwrap().trim().parse::<usize>().unwrap() / 1024
        };
        // The kernel counts pages in batches, so it may be a few short of the three oldest blocks.
        assert!((200..=240).contains(&offered()), "{} MiB", offered());
        let (before, reused) =
            (pool::statistics().allocations, [80; 4].map(|size| Buffer::new(size * MIB).unwrap()));
        assert_eq!((pool::statistics().allocations, offered()), (before, 0));
        drop(reused);
    }
}
