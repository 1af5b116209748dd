//! How allocations are sampled, and what a sample stands for.
//!
//! A thread counts the bytes that it asks for, and samples the block in which a random gap runs out. The gaps are
//! exponential, so a block's chance depends only on its size and on the mean gap. Each sample says which mean it was
//! drawn with, so the mean may change from one sample to the next and estimates stay unbiased. Large blocks are
//! always sampled; see [`least_certain_bytes`].

pub const LEAST_MEAN_GAP: u64 = 128 << 10;
/// How often the mean gap may be doubled. At the most, a function that holds 20 MB still gets ten samples.
pub const MOST_DOUBLINGS: u64 = 4;

/// In place of a mean gap: the block was not left to chance.
pub const CERTAIN: u64 = 0;
/// The same, for a block that `realloc` may now resize within its [`size_class`] without a word.
pub const FOLLOWED: u64 = 1;
/// A size class is at most this part of its sizes wide.
pub const CLASSES_PER_DOUBLING: u64 = 64;

numbered! {
    pub enum Kind {
        Heap,
        /// Anonymous and writable, from `mmap`.
        Mapped,
        Device,
        Pinned,
        Managed,
    }
}

/// A block of this size or more is always sampled. Were it only nearly certain, the rare miss would be far outside the
/// error that the other samples imply.
pub fn least_certain_bytes(mean_gap: u64) -> u64 {
    mean_gap.saturating_mul(2)
}

/// Below 4096.
pub fn size_class(bytes: u64) -> u64 {
    let doublings = u64::from(bytes.max(CLASSES_PER_DOUBLING).ilog2() - CLASSES_PER_DOUBLING.ilog2());
    doublings * CLASSES_PER_DOUBLING + (bytes >> doublings)
}

/// An exponential gap of at least 1. It uses only integers, since floating point would set the program's flags.
pub fn gap(mean: u64, random: u32) -> u64 {
    const FRACTION_BITS: u32 = 20;
    const LN_2: u64 = (core::f64::consts::LN_2 * (1 << FRACTION_BITS) as f64) as u64;
    let random = random | 1;
    // Squaring a number between 1 and 2 doubles its logarithm, which brings the next bit before the point.
    let mut mantissa = u64::from(random << random.leading_zeros());
    let mut log2 = u64::from(random.ilog2());
    for _ in 0..FRACTION_BITS {
        mantissa = (mantissa * mantissa) >> 31;
        let bit = mantissa >> 32;
        mantissa >>= bit;
        log2 = 2 * log2 + bit;
    }
    let minus_ln = (((32 << FRACTION_BITS) - log2) * LN_2) >> FRACTION_BITS;
    (mean.wrapping_mul(minus_ln) >> FRACTION_BITS) + 1
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;

    #[test]
    fn a_gap_is_the_mean_times_the_negative_logarithm() {
        for random in (1..u32::MAX).step_by(9_999_998).chain([3, 1001, u32::MAX]) {
            let exact = -(f64::from(random) / 2_f64.powi(32)).ln() * 1e6;
            assert!((gap(1_000_000, random) as f64 - exact).abs() < 30.0, "{random}");
        }
    }

    #[test]
    fn sizes_of_one_class_differ_by_a_sixty_fourth_at_most() {
        for bytes in [1, 63, 64, 127, 128, 1000, 1 << 20, 123_456_789_012] {
            assert!(size_class(bytes + bytes / CLASSES_PER_DOUBLING + 1) > size_class(bytes), "{bytes}");
        }
        assert_eq!(size_class(1 << 20), size_class((1 << 20) + 16_000));
        assert!(size_class(u64::MAX) < 4096);
    }
}
