//! Memory that holds machine code, got in the way that each system asks for.

/// Bytes that can be run, and never written again.
#[derive(Debug)]
pub struct Executable {
    pages: system::Pages,
    /// Its place among all that the process has made.
    #[cfg(target_arch = "aarch64")]
    serial: usize,
}

impl Executable {
    /// A copy of the bytes, unless the system refuses.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let pages = system::Pages::new(bytes)?;
        Some(Self {
            #[cfg(target_arch = "aarch64")]
            serial: arm::publish(pages.bytes()),
            pages,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        self.pages.bytes()
    }

    /// Its first instruction, which this thread may now run.
    #[inline]
    pub fn entry(&self) -> *const u8 {
        #[cfg(target_arch = "aarch64")]
        arm::synchronise(self.serial);
        self.bytes().as_ptr()
    }
}

/// Pages that are written and then made executable, so that they are never both.
#[cfg(all(
    any(target_arch = "x86_64", target_arch = "aarch64"),
    any(unix, windows),
    not(target_vendor = "apple")
))]
mod system {
    #[derive(Debug)]
    pub struct Pages(memmap2::Mmap);

    impl Pages {
        pub fn new(bytes: &[u8]) -> Option<Self> {
            let mut memory = memmap2::MmapMut::map_anon(bytes.len()).ok()?;
            memory.copy_from_slice(bytes);
            memory.make_exec().ok().map(Self)
        }

        pub fn bytes(&self) -> &[u8] {
            &self.0
        }
    }
}

/// macOS gives code only pages that are mapped with `MAP_JIT`, and under its hardened runtime refuses those to a
/// program without the entitlement. On Apple's own CPUs each thread sees them as writable or as executable.
#[cfg(target_os = "macos")]
mod system {
    use std::ptr::{NonNull, null_mut};

    #[derive(Debug)]
    pub struct Pages(NonNull<[u8]>);

    // SAFETY: the pages are this value's alone, and are not written after `new`.
    unsafe impl Send for Pages {}
    // SAFETY: as for `Send`.
    unsafe impl Sync for Pages {}

    impl Pages {
        pub fn new(bytes: &[u8]) -> Option<Self> {
            let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
            let kind = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_JIT;
            // SAFETY: a new anonymous mapping overlaps nothing and has room for the bytes. This thread runs no
            // generated code while its view is writable.
            unsafe {
                let start = libc::mmap(null_mut(), bytes.len(), access, kind, -1, 0);
                let start = NonNull::new(start.cast::<u8>()).filter(|_| start != libc::MAP_FAILED)?;
                #[cfg(target_arch = "aarch64")]
                libc::pthread_jit_write_protect_np(0);
                start.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
                #[cfg(target_arch = "aarch64")]
                libc::pthread_jit_write_protect_np(1);
                Some(Self(NonNull::slice_from_raw_parts(start, bytes.len())))
            }
        }

        pub fn bytes(&self) -> &[u8] {
            // SAFETY: the mapping lasts as long as this value, and `new` wrote all of it.
            unsafe { self.0.as_ref() }
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: it is the mapping that `new` made, and nothing borrows it any more.
            unsafe { libc::munmap(self.0.as_ptr().cast(), self.0.len()) };
        }
    }
}

/// Other CPUs have no back end, and Apple's other systems allow no generated code.
#[cfg(not(any(
    target_os = "macos",
    all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        any(unix, windows),
        not(target_vendor = "apple")
    )
)))]
mod system {
    #[derive(Debug)]
    pub enum Pages {}

    impl Pages {
        pub fn new(_: &[u8]) -> Option<Self> {
            None
        }

        pub fn bytes(&self) -> &[u8] {
            match *self {}
        }
    }
}

/// An ARM core does not fetch instructions through its data cache. The writer must clean that and invalidate the
/// instruction caches, and each core that is to run the code must then discard what it has already fetched.
#[cfg(target_arch = "aarch64")]
mod arm {
    use std::arch::asm;
    use std::cell::Cell;
    use std::sync::atomic::{AtomicUsize, Ordering};

    static PUBLISHED: AtomicUsize = AtomicUsize::new(0);

    /// Makes the code visible to every core's instruction fetch, and gives it the next serial number.
    pub fn publish(code: &[u8]) -> usize {
        flush(code);
        PUBLISHED.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// One barrier serves for all the code that was published before it, and moving to another core is one too.
    #[inline]
    pub fn synchronise(serial: usize) {
        thread_local!(static SEEN: Cell<usize> = const { Cell::new(0) });
        if SEEN.get() < serial {
            SEEN.set(PUBLISHED.load(Ordering::Acquire));
            // SAFETY: a barrier changes no register and no memory.
            unsafe { asm!("isb", options(nostack, preserves_flags)) };
        }
    }

    #[cfg(target_vendor = "apple")]
    fn flush(code: &[u8]) {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *const u8, len: usize);
        }
        // SAFETY: the range is mapped.
        unsafe { sys_icache_invalidate(code.as_ptr(), code.len()) };
    }

    #[cfg(windows)]
    fn flush(code: &[u8]) {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn GetCurrentProcess() -> isize;
            fn FlushInstructionCache(process: isize, start: *const u8, len: usize) -> i32;
        }
        // SAFETY: the range is mapped in this process.
        unsafe { FlushInstructionCache(GetCurrentProcess(), code.as_ptr(), code.len()) };
    }

    #[cfg(not(any(target_vendor = "apple", windows)))]
    fn flush(code: &[u8]) {
        let (geometry, range): (usize, _) = (cache_type(), code.as_ptr_range());
        // Each field is the logarithm of the words in the shortest line. The code starts a page, and so a line.
        let lines =
            |field: usize| (range.start.addr()..range.end.addr()).step_by(4 << (geometry >> field & 15));
        // SAFETY: each address is in the mapping, and maintaining a cache changes no value.
        unsafe {
            lines(16).for_each(|line| asm!("dc cvau, {}", in(reg) line, options(nostack, preserves_flags)));
            asm!("dsb ish", options(nostack, preserves_flags));
            lines(0).for_each(|line| asm!("ic ivau, {}", in(reg) line, options(nostack, preserves_flags)));
            asm!("dsb ish", options(nostack, preserves_flags));
        }
    }

    #[cfg(not(any(target_vendor = "apple", windows)))]
    fn cache_type() -> usize {
        let register;
        // SAFETY: these systems let a program read this register, or trap the read and answer it.
        unsafe { asm!("mrs {}, ctr_el0", out(reg) register, options(nomem, nostack, preserves_flags)) };
        register
    }
}
