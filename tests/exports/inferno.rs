//! Folded stacks on stdin become a flame graph on stdout, by the inferno library.

use inferno::flamegraph::{Options, from_reader};
use std::io;

fn main() -> io::Result<()> {
    let mut options = Options::default();
    options.min_width = 0.0;
    from_reader(&mut options, io::stdin(), io::stdout())
}
