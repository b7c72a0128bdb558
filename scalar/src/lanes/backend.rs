//! Choosing an instruction set at run time.

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::Simd;
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2, avx512};

/// Work that is written once for every back end.
pub trait Job {
    /// What it returns.
    type Output;

    /// Does the work. Mark this `#[inline(always)]`, with all that it calls on vectors, closures too:
    /// only inlined code is compiled for the back end.
    fn run<S: Simd>(self) -> Self::Output;
}

/// Runs `job` on the active back end.
///
/// # Panics
/// If `ABACA_SIMD` is wrong. [`Backend::try_active`] gives the same message as an error.
#[inline(always)]
pub fn dispatch<J: Job>(job: J) -> J::Output {
    match Backend::active() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 => avx512::Avx512::enter(job),
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2 => avx2::Avx2::enter(job),
        _ => Portable::enter(job),
    }
}

/// Whether the active back end does [`Simd::mul_add_pairs`] in the time of one multiply-add.
pub fn has_pairs() -> bool {
    #[cfg(target_arch = "x86_64")]
    return Backend::active() == Backend::Avx512 && avx512::has_pairs();
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs `job` with the CPU's own [`Simd::mul_add_pairs`], and with the widest vectors.
///
/// # Panics
/// Unless [`has_pairs`] has held.
#[inline(always)]
pub fn dispatch_pairs<J: Job>(job: J) -> J::Output {
    #[cfg(target_arch = "x86_64")]
    if avx512::has_pairs() {
        return avx512::WithPairs::enter(job);
    }
    drop(job);
    panic!("this CPU does not multiply pairs of bf16")
}

/// An instruction set. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Backend {
    /// 128-bit vectors, on any CPU.
    Portable,
    /// AVX2 with FMA, as in x86-64-v3.
    Avx2,
    /// AVX-512, as in x86-64-v4.
    Avx512,
}

/// A back end that is unknown, or that this CPU lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BackendError {
    /// `ABACA_SIMD` holds this text.
    #[error("ABACA_SIMD is {0:?}, but must be portable, avx2 or avx512")]
    Unknown(String),
    /// The CPU lacks this back end.
    #[error("this CPU cannot run the {0} back end; check ABACA_SIMD")]
    Unsupported(Backend),
}

/// An index into `Backend::ALL`, always of a supported back end, or else past its end.
static ACTIVE: AtomicU8 = AtomicU8::new(u8::MAX);

impl Backend {
    /// Every back end, from the narrowest to the widest.
    pub const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    /// The name that `ABACA_SIMD` takes.
    pub const fn name(self) -> &'static str {
        ["portable", "avx2", "avx512"][self as usize]
    }

    /// Bytes in one vector.
    #[inline]
    pub const fn vector_bytes(self) -> usize {
        16 << self as usize
    }

    /// Whether this CPU can run it.
    pub fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => avx512::detected(),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => avx2::detected(),
            _ => self == Self::Portable,
        }
    }

    /// The back end in use: the one that `ABACA_SIMD` names, or else the widest that the CPU has.
    ///
    /// # Errors
    /// If `ABACA_SIMD` names no back end, or one that the CPU lacks.
    #[inline]
    pub fn try_active() -> Result<Self, BackendError> {
        Self::ALL.get(usize::from(ACTIVE.load(Relaxed))).copied().map_or_else(Self::choose, Ok)
    }

    /// [`Backend::try_active`], for code that cannot fail.
    ///
    /// # Panics
    /// If that gives an error.
    #[inline]
    pub fn active() -> Self {
        #[cold]
        fn first() -> Backend {
            Backend::choose().unwrap_or_else(|error| panic!("{error}"))
        }
        match ACTIVE.load(Relaxed) {
            0 => Self::Portable,
            1 => Self::Avx2,
            2 => Self::Avx512,
            _ => first(),
        }
    }

    #[cold]
    fn choose() -> Result<Self, BackendError> {
        let name = std::env::var_os("ABACA_SIMD").unwrap_or_default().to_string_lossy().into_owned();
        let backend = Self::named(&name)?;
        backend.activate().map(|()| backend)
    }

    /// The back end of this name, in any case and as `AVX-512` too. With no name it is the widest.
    fn named(name: &str) -> Result<Self, BackendError> {
        let plain = name.trim().replace(['-', '_'], "").to_ascii_lowercase();
        let wanted =
            |backend: &Self| if plain.is_empty() { backend.is_supported() } else { backend.name() == plain };
        Self::ALL.into_iter().rfind(wanted).ok_or_else(|| BackendError::Unknown(name.into()))
    }

    /// Makes this the back end of the whole process. Plans that exist already may keep the old one.
    ///
    /// # Errors
    /// If the CPU lacks it.
    pub fn activate(self) -> Result<(), BackendError> {
        if !self.is_supported() {
            return Err(BackendError::Unsupported(self));
        }
        ACTIVE.store(self as u8, Relaxed);
        Ok(())
    }

    /// Calls `test` with each back end that the CPU has active in turn, and names the others on
    /// standard error. Calls from several threads take turns; they must not nest.
    #[cfg(feature = "testing")]
    pub fn for_each(mut test: impl FnMut(Self)) {
        use std::io::Write;
        use std::sync::{Mutex, PoisonError};

        static TURN: Mutex<()> = Mutex::new(());
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let before = Self::active();
        for backend in Self::ALL {
            match backend.activate() {
                Ok(()) => test(backend),
                // The test harness would hide what `eprintln` prints.
                Err(_) => {
                    _ = writeln!(std::io::stderr(), "skipped the {backend} back end, which this CPU lacks")
                }
            }
        }
        ACTIVE.store(before as u8, Relaxed);
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::{Backend, BackendError};

    #[test]
    fn names_are_read_as_people_write_them() {
        assert_eq!(["Portable", "AVX2", " AVX-512"].map(Backend::named), Backend::ALL.map(Ok));
        assert_eq!(Backend::named("AVX"), Err(BackendError::Unknown("AVX".into())));
    }
}
