//! The `%` patterns in the names of output files.

use crate::values::with_home;
use anyhow::{Context, bail};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

const RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "SLURM_PROCID"];

pub fn rank() -> Option<u32> {
    RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse().ok())
}

pub fn expand(pattern: &OsStr, pid: u32) -> anyhow::Result<PathBuf> {
    let mut name = Vec::new();
    let mut rest = pattern.as_bytes();
    // A percent sign in the home's own name is no pattern.
    if let Some(below) = rest.strip_prefix(b"~/") {
        name = with_home(Path::new("~/")).into_os_string().into_vec();
        rest = below;
    }
    loop {
        let (value, after): (OsString, _) = match rest {
            [] if name.is_empty() => bail!("the output's name {pattern:?} comes to nothing; name a file"),
            [] => return Ok(OsString::from_vec(name).into()),
            [b'%', b'%', after @ ..] => ("%".into(), after),
            [b'%', b'p', after @ ..] => (pid.to_string().into(), after),
            [b'%', b'h', after @ ..] => (nix::unistd::gethostname()?, after),
            [b'%', b'r', after @ ..] => (rank().unwrap_or(0).to_string().into(), after),
            [b'%', b'q', b'{', after @ ..] => {
                let end = after
                    .iter()
                    .position(|byte| *byte == b'}')
                    .with_context(|| format!("{pattern:?} lacks a }}"))?;
                let variable = OsStr::from_bytes(&after[..end]);
                let value = std::env::var_os(variable)
                    .with_context(|| format!("{pattern:?} needs the variable {variable:?}; set it"))?;
                (value, &after[end + 1..])
            }
            [b'%', ..] => bail!(
                "{pattern:?} has an unknown % pattern; use %p, %h, %r, %q{{NAME}}, or %% for a percent sign"
            ),
            [byte, after @ ..] => (OsString::from_vec(vec![*byte]), after),
        };
        name.extend(value.as_bytes());
        rest = after;
    }
}
