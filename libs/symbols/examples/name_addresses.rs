//! Usage: name_addresses FILE DEBUG_DIR < ADDRESSES
//!
//! Prints a line for each hexadecimal address: the function, file and line of each frame, innermost first, with tabs
//! between. `scripts/bench names` compares that with other tools.

use jtrace_symbols::debug_files::DebugFiles;
use jtrace_symbols::{Binary, Names};
use std::path::PathBuf;
use std::sync::Arc;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [file, folder] =
        [1, 2].map(|index| PathBuf::from(std::env::args_os().nth(index).unwrap_or_default()));
    let binary = Binary::open(&file).map_err(|fault| format!("{} {fault}", file.display()))?;
    let files = Arc::new(DebugFiles::new(vec![folder], None));
    let names = Names::read(Arc::new(binary.with_debug_files(files, None)));
    for line in std::io::stdin().lines() {
        let address = u64::from_str_radix(line?.trim_start_matches("0x"), 16)?;
        let frames = names.frames(address).into_iter();
        let columns = frames.map(|frame| format!("{}\t{}\t{}", frame.function, frame.file, frame.line));
        println!("{}", Vec::from_iter(columns).join("\t"));
    }
    names.complaint().map_or(Ok(()), |complaint| Err(complaint.to_string().into()))
}
