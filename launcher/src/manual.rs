//! `jtrace manual`: the man page and shell completions, made from the command line's own definition.

use crate::cli::{Cli, with_variables};
use clap::CommandFactory;
use clap_complete::Shell;
use std::io::Write;

pub fn print(shell: Option<Shell>) -> anyhow::Result<()> {
    let mut command = with_variables(Cli::command());
    let out = &mut std::io::stdout();
    if let Some(shell) = shell {
        // The generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, "jtrace", &mut script);
        return Ok(out.write_all(&script)?);
    }
    let page = clap_mangen::Man::new(command.clone());
    page.render_title(out)?;
    page.render_name_section(out)?;
    page.render_synopsis_section(out)?;
    page.render_options_section(out)?;
    // One page holds every command, so that the release stays one file of each kind.
    for subcommand in command.get_subcommands_mut() {
        let name = subcommand.get_name().to_uppercase();
        let help = subcommand.render_help().to_string();
        // In roff, `\&` keeps a leading dot from starting a request, and `\e` is a backslash.
        let lines: String = help.lines().map(|line| format!("\\&{}\n", line.replace('\\', "\\e"))).collect();
        out.write_all(format!(".SH \"JTRACE {name}\"\n.nf\n{lines}.fi\n").as_bytes())?;
    }
    Ok(page.render_extra_section(out)?)
}
