//! Feeds any bytes to jtrace's parsers. `scripts/fuzz` links this with libFuzzer, and the tests in `seeded`
//! give each target seeded random input.

mod binaries;
mod files;
mod names;
mod python;
mod rings;
#[cfg(test)]
mod seeded;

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
    let runs = std::slice::from_ref(run);
    let mut out = Vec::new();
    let first_screen = &[][..];
    for reports in [first_screen, REPORTS] {
        render(runs, reports, &View::default(), Format::Table, &mut out).expect("writing to memory");
    }
    let layout = nvprof::Layout { summary: true, gpu_trace: true, api_trace: true, ..Default::default() };
    layout.print(run, &mut out).expect("writing to memory");
    assert!(!out.contains(&b'\x1b'), "an escape code reached the terminal");
}
