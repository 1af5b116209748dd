//! Why a file that should have given names did not.

use std::fmt::{Display, Formatter, Result};
use std::path::PathBuf;

#[derive(Clone, PartialEq, Eq, Debug)]
pub enum Fault {
    Missing,
    Unreadable(std::io::ErrorKind),
    /// Its ELF headers cannot be read, or describe more than it holds.
    Damaged,
    DamagedDwarf,
    OtherBuild,
    OtherProcessor,
    /// With the servers' answer.
    NotServed(String),
}

#[derive(Clone, PartialEq, Eq, Debug)]
pub struct Complaint {
    pub file: PathBuf,
    pub fault: Fault,
}

/// What follows the file's name in a note.
impl Display for Fault {
    fn fmt(&self, out: &mut Formatter) -> Result {
        match self {
            Self::Missing => write!(
                out,
                "is missing, so inlined functions are not shown. Name its folder with --debug-dir."
            ),
            Self::Unreadable(error) => write!(out, "cannot be read ({error}), so it gives no names."),
            Self::Damaged => write!(out, "is cut short or damaged, so it gives no names. Copy it again."),
            Self::DamagedDwarf => {
                write!(out, "has damaged debug information, so lines may be missing. Copy or build it again.")
            }
            Self::OtherBuild => write!(
                out,
                "is from another build, so its names were not used. Use the one made with the program."
            ),
            Self::OtherProcessor => write!(
                out,
                "is for another processor, so its names were not used. Use the one made with the program."
            ),
            Self::NotServed(answer) => write!(out, "got no debug file from debuginfod: {answer}."),
        }
    }
}

impl Display for Complaint {
    fn fmt(&self, out: &mut Formatter) -> Result {
        write!(out, "{} {}", self.file.display(), self.fault)
    }
}
