//! The choice of instruction set, and the few vector operations that the hand-tiled kernels need.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// Whatever the compiler makes of arrays of four: NEON on Arm, SSE2 on x86-64.
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

impl Isa {
    /// The widest instruction set of this processor.
    #[inline]
    pub fn best() -> Self {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            let wide = is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("avx512vnni");
            return if wide { Self::Avx512 } else { Self::Avx2 };
        }
        Self::Portable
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

/// Asks for a cache line that is needed soon. Any address is allowed.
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

/// A vector of 32-bit words. In the float types a word is an `f32`. In the pair types a factor
/// is two `i16` and a sum is one `i32`, which cannot saturate as products of bytes would.
///
/// # Safety
/// Every method needs a processor with the type's instruction set. Pointers must be valid for
/// `COUNT` words, and need no alignment.
pub trait Lanes: Copy {
    const COUNT: usize;

    unsafe fn splat(word: u32) -> Self;

    /// `self + a * b`.
    unsafe fn add_product(self, a: Self, b: Self) -> Self;

    /// Keeps NaN. Integer sums are left as they are: they are clamped after rescaling.
    #[inline(always)]
    unsafe fn clamp(self, _min: Self, _max: Self) -> Self {
        self
    }

    #[inline(always)]
    unsafe fn load(from: *const u32) -> Self {
        // SAFETY: the caller vouches for the pointer, and any bits are a valid vector.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut u32) {
        // SAFETY: the caller vouches for the pointer.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

impl<const N: usize> Lanes for [f32; N] {
    const COUNT: usize = N;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        [f32::from_bits(word); N]
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for i in 0..N {
            // Without the instruction, a fused multiply-add is a slow library call.
            let fused = cfg!(target_arch = "aarch64");
            self[i] = if fused { a[i].mul_add(b[i], self[i]) } else { self[i] + a[i] * b[i] };
        }
        self
    }

    #[inline(always)]
    unsafe fn clamp(mut self, min: Self, max: Self) -> Self {
        for i in 0..N {
            self[i] = super::Clamp { min: min[i], max: max[i] }.apply(self[i]);
        }
        self
    }
}

impl<const N: usize> Lanes for [i32; N] {
    const COUNT: usize = N;

    #[inline(always)]
    unsafe fn splat(word: u32) -> Self {
        [word as i32; N]
    }

    #[inline(always)]
    unsafe fn add_product(mut self, a: Self, b: Self) -> Self {
        for i in 0..N {
            let low = i32::from(a[i] as i16) * i32::from(b[i] as i16);
            self[i] = self[i].wrapping_add(low).wrapping_add((a[i] >> 16) * (b[i] >> 16));
        }
        self
    }
}

#[cfg(target_arch = "x86_64")]
macro_rules! x86_lanes {
    ($vector:ty, $splat:expr, $add_product:expr $(, $max:ident, $min:ident)?) => {
        impl Lanes for $vector {
            const COUNT: usize = size_of::<Self>() / 4;

            #[inline(always)]
            unsafe fn splat(word: u32) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $splat(bytemuck::cast(word)) }
            }

            #[inline(always)]
            unsafe fn add_product(self, a: Self, b: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $add_product(a, b, self) }
            }

            $(#[inline(always)]
            unsafe fn clamp(self, min: Self, max: Self) -> Self {
                // SAFETY: the caller vouches for the instruction set.
                unsafe { $min(max, $max(min, self)) }
            })?
        }
    };
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use super::*;

    x86_lanes!(__m256, _mm256_set1_ps, _mm256_fmadd_ps, _mm256_max_ps, _mm256_min_ps);
    x86_lanes!(__m512, _mm512_set1_ps, _mm512_fmadd_ps, _mm512_max_ps, _mm512_min_ps);
    x86_lanes!(__m256i, _mm256_set1_epi32, add_pairs_256);
    x86_lanes!(__m512i, _mm512_set1_epi32, add_pairs_512);

    #[inline]
    #[target_feature(enable = "avx2")]
    fn add_pairs_256(a: __m256i, b: __m256i, sum: __m256i) -> __m256i {
        _mm256_add_epi32(sum, _mm256_madd_epi16(a, b))
    }

    #[inline]
    #[target_feature(enable = "avx512vnni")]
    fn add_pairs_512(a: __m512i, b: __m512i, sum: __m512i) -> __m512i {
        _mm512_dpwssd_epi32(sum, a, b)
    }
}
