//! Programs that break careless tracers. Each must behave as it does untraced, and give the counts that its
//! `// osrt:` and `// calls:` lines state.

use crate::support::*;
use std::ops::RangeInclusive;

/// The text after each `// KEY:` in a source file.
fn header(source: &str, key: &str) -> Vec<String> {
    let text = std::fs::read_to_string(sources().join(source)).unwrap();
    text.lines()
        .filter_map(|line| line.strip_prefix(&format!("// {key}:")))
        .map(|rest| rest.trim().into())
        .collect()
}

struct Expected {
    function: String,
    calls: RangeInclusive<u64>,
}

/// Each item of such a line is `name=COUNT` or `name>=COUNT`.
fn expected(source: &str, key: &str) -> Vec<Expected> {
    let parse = |item: &str| {
        let (name, count) = item.split_once('=').unwrap();
        let count = count.parse().unwrap();
        match name.strip_suffix('>') {
            Some(name) => Expected { function: name.into(), calls: count..=u64::MAX },
            None => Expected { function: name.into(), calls: count..=count },
        }
    };
    header(source, key).join(" ").split_whitespace().map(parse).collect()
}

/// The options that choose the functions of a case's `// calls:` line.
pub fn patterns(source: &str) -> Vec<String> {
    expected(source, "calls").into_iter().flat_map(|expected| ["-f".into(), expected.function]).collect()
}

pub fn source_of(name: &str) -> String {
    let source = ["c", "cpp"].map(|extension| format!("hazards/{name}.{extension}"));
    source.into_iter().find(|source| sources().join(source).exists()).unwrap()
}

/// Runs the program untraced, and then once with each set of options.
pub fn check(sandbox: &Sandbox, source: &str, program: &str, option_sets: &[Vec<String>]) {
    let folder = sandbox.path("").display().to_string();
    let variables: Vec<String> =
        header(source, "env").iter().map(|line| line.replace("$DIR/", &folder)).collect();
    let run = |prefix: &[String]| {
        let mut command = sandbox.command("sh");
        command.args(["-c", "ulimit -c 0; exec env \"$@\"", "sh"]);
        command.args(&variables).args(prefix).arg(sandbox.path(program)).outcome()
    };
    let plain = run(&[]);
    for options in option_sets {
        let prefix = ["jtrace", "-q", "--force", "-o", "run.jtrace"].map(String::from);
        let traced = run(&[&prefix[..], options, &["--".into()]].concat());
        assert_eq!(
            (traced.ending(), &traced.stdout, &traced.stderr),
            (plain.ending(), &plain.stdout, &plain.stderr),
            "{source} {options:?}"
        );
        let reports = sandbox.reports(&["--report", "osrt_sum,func_sum,run_info"]);
        let check_counts = |report, key| {
            for Expected { function, calls } in expected(source, key) {
                let found = reports.calls(report, &function);
                assert!(
                    calls.contains(&found),
                    "{source} {options:?}: {function} has {found}, not {calls:?}; {}",
                    reports.info()
                );
            }
        };
        check_counts("osrt_sum", "osrt");
        if options.contains(&"-f".into()) {
            check_counts("func_sum", "calls");
        }
        assert_eq!(reports.info()["lost"], 0);
    }
}

fn check_with_each_sampler(name: &str) {
    let sandbox = Sandbox::new();
    let source = source_of(name);
    let mut option_sets: Vec<_> =
        samplers(&sandbox).into_iter().map(|sampler| vec![format!("--sample={sampler}")]).collect();
    let with_patterns = |options: &Vec<String>| [options.clone(), patterns(&source)].concat();
    let memory = vec!["--trace=memory".to_string()];
    if std::env::var_os("JTRACE_TEST_PREBUILT").is_some() {
        // A run is slow on the emulated machines, so there each one tries several things at once.
        option_sets = option_sets.iter().map(with_patterns).collect();
        option_sets.last_mut().unwrap().extend(memory);
    } else {
        if !patterns(&source).is_empty() {
            option_sets.extend(Vec::from_iter(option_sets.iter().map(with_patterns)));
        }
        option_sets.push(memory);
    }
    check(&sandbox, &source, &sandbox.build(&source), &option_sets);
}

macro_rules! cases {
    ($($name:ident)*) => {
        pub const CASES: &[&str] = &[$(stringify!($name)),*];
        $(#[test]
        fn $name() {
            check_with_each_sampler(stringify!($name));
        })*
    };
}

cases! {
    after_main altstack_small asan before_main cancel_cleanup cf_protection coroutine_migrate
    daemon_double_fork deep_recursion deepbind die_segv die_sigkill dlclose_reuse dlopen_origin
    eintr_exact errno_kept event_burst exceptions exec_clean_env exit_immediate fd_close_all
    fork_counts fortify_lfs ifunc ipa_ra loop_into_entry many_threads no_plt_now other_preload
    own_backtrace own_malloc own_sigprof pc_relative rlimit_memory short_functions siglongjmp_read
    signal_reentry single_threaded spawn_family static_binary stderr_reused symbol_versions tail_calls
    tiny_stack variadics vfork_shared wait_echild
}

#[test]
fn every_case_is_listed() {
    assert_eq!(std::fs::read_dir(sources().join("hazards")).unwrap().count(), CASES.len());
}
