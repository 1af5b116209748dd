//! Feeds any bytes to jtrace's parsers. `scripts/fuzz` links this with libFuzzer, and a test gives the ring
//! consumer seeded random bytes.

mod binaries;
mod files;
mod names;
mod python;
mod rings;

use jtrace_report::{Format, REPORTS, Summary, View, nvprof, render};

/// # Safety
/// `length` bytes must be readable at `bytes`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn LLVMFuzzerTestOneInput(bytes: *const u8, length: usize) -> i32 {
    // SAFETY: the caller's promise.
    let input = unsafe { std::slice::from_raw_parts(bytes, length) };
    match std::env::var("JTRACE_FUZZ").as_deref() {
        Ok("files") => files::read(input),
        Ok("rings") => _ = rings::consume(input),
        Ok("binaries") => binaries::read(input),
        Ok("names") => names::read(input),
        Ok("python") => python::read(input),
        _ => panic!("JTRACE_FUZZ must be files, rings, binaries, names or python"),
    }
    0
}

fn print_every_report(run: &Summary) {
    let (runs, mut out) = (std::slice::from_ref(run), Vec::new());
    for (reports, format) in [(&[][..], Format::Table), (REPORTS, Format::Table)] {
        render(runs, reports, &View::default(), format, &mut out).expect("writing to memory");
    }
    let layout = nvprof::Layout { summary: true, gpu_trace: true, api_trace: true, ..Default::default() };
    layout.print(run, &mut out).expect("writing to memory");
    assert!(!out.contains(&0x1b), "an escape code reached the terminal");
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Default::default()
        })]

        #[test]
        fn whatever_the_rings_hold_gives_a_file_that_reads_whole(input in prop::collection::vec(any::<u8>(), 0..2000)) {
            prop_assert_eq!(rings::consume(&input), 0);
        }
    }
}
