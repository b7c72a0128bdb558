//! The floating-point mode that Abaca's results are defined in.

use std::marker::PhantomData;

/// Until it is dropped, this thread rounds to nearest, keeps subnormals and traps on nothing.
///
/// Audio code and libraries built with `-ffast-math` leave a thread in another mode, and threads that it
/// starts inherit that. Every kernel's entry holds one of these. In the default mode it costs one read of
/// a register.
///
/// The compiler keeps loads and stores between its start and its end, but may move arithmetic on values in
/// registers. [`DefaultFloatMode::apply`] is for those.
#[must_use]
pub struct DefaultFloatMode {
    callers: Option<register::Word>,
    thread: PhantomData<*const ()>,
}

impl DefaultFloatMode {
    /// Sets the default mode, if the thread has another.
    #[inline(always)]
    pub fn enter() -> Self {
        let callers = Some(register::read()).filter(|word| word & register::CONTROLS != register::DEFAULT);
        if let Some(word) = callers {
            register::write(word & !register::CONTROLS | register::DEFAULT);
        }
        Self { callers, thread: PhantomData }
    }

    /// `function(argument)`, computed in the default mode.
    ///
    /// ```
    /// use abaca_scalar::DefaultFloatMode;
    ///
    /// assert_eq!(DefaultFloatMode::apply(f32::MIN_POSITIVE, |x| x / 2.0).to_bits(), 1 << 22);
    /// ```
    #[inline(always)]
    pub fn apply<A, R>(argument: A, function: impl FnOnce(A) -> R) -> R {
        let _mode = Self::enter();
        std::hint::black_box(function(std::hint::black_box(argument)))
    }
}

impl Drop for DefaultFloatMode {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(word) = self.callers {
            register::write(word);
        }
    }
}

/// MXCSR. Bits 0 to 5 are flags. Then come denormals-are-zero, six exception masks, two bits of rounding
/// and flush-to-zero.
#[cfg(all(target_arch = "x86_64", not(miri)))]
mod register {
    use std::arch::asm;
    use std::mem::MaybeUninit;

    pub type Word = u32;
    pub const CONTROLS: Word = 0xffc0;
    pub const DEFAULT: Word = 0x1f80;

    #[inline(always)]
    pub fn read() -> Word {
        let mut word = MaybeUninit::<Word>::uninit();
        // SAFETY: every x86-64 CPU has `stmxcsr`, which writes all four bytes of `word`.
        unsafe {
            asm!("stmxcsr [{}]", in(reg) word.as_mut_ptr(), options(nostack, preserves_flags));
            word.assume_init()
        }
    }

    #[cold]
    pub fn write(word: Word) {
        // SAFETY: the word is one that `read` gave, or that with default controls, so no reserved bit is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

/// FPCR, which holds only controls. All are 0 by default.
#[cfg(all(target_arch = "aarch64", not(miri)))]
mod register {
    use std::arch::asm;

    pub type Word = u64;
    pub const CONTROLS: Word = Word::MAX;
    pub const DEFAULT: Word = 0;

    #[inline(always)]
    pub fn read() -> Word {
        let word;
        // SAFETY: user code may read FPCR.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[cold]
    pub fn write(word: Word) {
        // SAFETY: user code may write FPCR, and the word is 0 or one that `read` gave.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

/// WebAssembly has only the default mode, and on other CPUs it is assumed.
#[cfg(any(miri, not(any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod register {
    pub type Word = u8;
    pub const CONTROLS: Word = Word::MAX;
    pub const DEFAULT: Word = 0;

    pub fn read() -> Word {
        DEFAULT
    }

    pub fn write(_: Word) {}
}
