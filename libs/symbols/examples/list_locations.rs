//! Usage: list_locations RUN DEBUG_DIR
//!
//! Names a saved run's addresses as `--debug-dir` does. Prints a line for each: the module, the address, and the
//! function, file and line of each frame, innermost first, with tabs between.

use jtrace_symbols::Renamer;
use jtrace_symbols::debug_files::DebugFiles;
use jtrace_trace::{Event, Sink};
use std::path::PathBuf;
use std::sync::Arc;

struct Printer;

impl Sink for Printer {
    fn accept(&mut self, event: &Event) {
        if let Event::Location(location) = event
            && !location.is_function
        {
            print!("{}\t{:#x}", location.module, location.address);
            location
                .frames
                .iter()
                .for_each(|frame| print!("\t{}\t{}\t{}", frame.function, frame.file, frame.line));
            println!();
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [run, folder] = [1, 2].map(|index| PathBuf::from(std::env::args_os().nth(index).unwrap_or_default()));
    let files = Arc::new(DebugFiles::new(vec![folder], None));
    jtrace_trace::read(std::fs::File::open(run)?, &mut Renamer::new(files, &mut Printer))?;
    Ok(())
}
