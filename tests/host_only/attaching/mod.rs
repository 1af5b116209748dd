//! Processes that are running already: `jtrace --pid`, `jtrace top`, and summaries of a run that goes on.

mod bad_input;
mod barred;
mod live_views;
mod real_servers;
mod recording;

use crate::support::*;
use crate::watching::*;
use std::collections::HashMap;
