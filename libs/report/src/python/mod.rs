//! Tells the user's Python code from libraries and imports, and charges their time to the user's line.

mod charging;
mod origin;

pub use charging::{IMPORTS, Import, charge};
pub use origin::{Origin, home_of, origin_of};
