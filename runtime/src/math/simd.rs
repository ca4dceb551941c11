//! The choice of instruction set, which is made at run time so that one binary runs anywhere.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};

/// In bytes.
pub const CACHE_LINE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// Whatever the compiler makes of arrays of four: NEON on Arm, SSE2 on x86-64.
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// AVX-512 with the integer dot products of VNNI.
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni,
    /// NEON with the dot products of Armv8.2.
    #[cfg(target_arch = "aarch64")]
    NeonDot,
}

impl Isa {
    /// The widest instruction set of this processor.
    #[inline]
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let has_avx512 = is_x86_feature_detected!("avx512bw")
                && is_x86_feature_detected!("avx512dq")
                && is_x86_feature_detected!("avx512vl");
            if !has_avx512 {
                return Self::Avx2;
            }
            if is_x86_feature_detected!("avx512vnni") {
                return Self::Avx512Vnni;
            }
            return Self::Avx512;
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            return Self::NeonDot;
        }
        Self::Portable
    }

    #[cfg(target_arch = "x86_64")]
    pub fn has_avx512(self) -> bool {
        matches!(self, Self::Avx512 | Self::Avx512Vnni)
    }

    /// Whether one instruction sums four products of bytes exactly. Without VNNI, the byte product
    /// of x86-64 saturates.
    pub fn multiplies_bytes(self) -> bool {
        match self {
            Self::Portable => false,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 | Self::Avx512 => false,
            _ => true,
        }
    }
}

/// Compiles `work` a second time for AVX2, and runs that copy where the processor has it.
/// The closure must be `#[inline(always)]`, and so must what it calls in its loops.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Isa::best() != Isa::Portable {
        #[target_feature(enable = "avx2,fma")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: every choice but `Portable` implies AVX2 and FMA.
        return unsafe { with_avx2(work) };
    }
    work()
}

/// As [`vectorized`], with a third copy for AVX-512. It suits long, compute-bound loops.
#[inline(always)]
pub fn widely_vectorized<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if Isa::best().has_avx512() {
        #[target_feature(enable = "avx512bw,avx512dq,avx512vl")]
        fn with_avx512<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `has_avx512` implies these features.
        return unsafe { with_avx512(work) };
    }
    vectorized(work)
}

/// Prefetches a cache line into the second-level cache. Any address is allowed.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
