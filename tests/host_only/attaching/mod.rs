//! Processes that are running already: `jtrace --pid`, `jtrace top`, and summaries of a run that goes on.

mod bad_input;
mod barred;
mod live_views;
mod real_servers;
mod recording;

use crate::support::*;
use crate::watching::*;
use std::collections::HashMap;

/// Each switch between threads can move a sample from one to another. At this rate, such errors stay far below a tenth.
const WITH_MANY_SAMPLES: [&str; 2] = ["env", "JTRACE_FREQUENCY=1000"];
