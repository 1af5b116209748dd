//! Other people's programs, against strace and against their own untraced output.

use crate::support::*;

#[test]
fn uname_gives_the_same_counts_both_ways() {
    for prefix in ["jtrace --", "LD_PRELOAD=$(jtrace lib)"] {
        let script = format!("export JTRACE_FORMAT=json; {prefix} /usr/bin/uname");
        let reports = Reports::parse(&Sandbox::new().shell(&script).success().stderr);
        assert_eq!(reports.calls("osrt_sum", "fclose"), 2);
        assert_eq!(reports.calls("osrt_sum", "fflush"), 2);
        assert_eq!(reports.calls("osrt_sum", "fputs_unlocked"), 1);
    }
}

#[test]
fn sqlite_counts_match_strace() {
    let sandbox = Sandbox::new();
    let statements = format!("create table t(x); {}", "insert into t values (zeroblob(9000));".repeat(40));
    let reports = sandbox.trace(&[], &["sqlite3", "traced.db", &statements]);
    sandbox
        .command("strace")
        .args(["-c", "-U", "name,calls", "-o", "counts", "sqlite3", "plain.db", &statements])
        .outcome()
        .success();
    let counts = sandbox.read("counts");
    for (ours, theirs) in [("pwrite", "pwrite64"), ("fdatasync", "fdatasync"), ("unlink", "unlink")] {
        let line = counts.lines().find(|line| line.starts_with(theirs)).unwrap();
        let count: u64 = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert_eq!(reports.calls("osrt_sum", ours), count, "{ours}");
    }
}

#[test]
fn pigz_python_and_make_run_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.write("rules", "all: a.o b.o c.o; cksum $^\n%.o:; echo 'int $*;' | cc -xc -c - -o $@\n");
    let python = "import subprocess, threading; t = threading.Thread(target=subprocess.run, args=[['echo', 'hi']]); t.start(); t.join()";
    for (script, function) in [
        ("seq 500000 | pigz -n -p 4 | cksum", "pthread_cond_wait"),
        (&format!("python3 -c \"{python}\""), "pthread_create"),
        ("make -rs -j2 -B -f rules", "posix_spawn"),
    ] {
        for sampler in samplers(&sandbox) {
            let reports = sandbox.trace(&["--sample", sampler], &["sh", "-c", script]);
            assert_eq!(reports.stdout, sandbox.shell(script).success().stdout);
            assert!(reports.calls("osrt_sum", function) > 0, "{script}");
            let mut notes = reports.info()["notes"].as_array().unwrap().clone();
            // The system's programs are stripped. Past the first few, one note counts the others.
            let is_on_stripped =
                |note: &str| note.contains(" is stripped, ") || note.ends_with(" without names.");
            notes.retain(|note| !is_on_stripped(note.as_str().unwrap()));
            if script.starts_with("python3") && sampler == "perf" {
                let note =
                    notes.pop().expect("perf events cannot give Python frames, and a note must say so");
                assert!(note.as_str().unwrap().contains("CPU samples have no Python frames"), "{note}");
            }
            assert!(notes.is_empty(), "{script}: {notes:?}");
        }
    }
}

#[test]
fn redis_under_load_answers_every_request() {
    let sandbox = Sandbox::new();
    let server = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""];
    let child = sandbox
        .start_jtrace(&[&["-q", "-o", "run.jtrace"][..], &server, &["--loglevel", "warning"]].concat());
    sandbox.wait_for_file("socket");
    let load = "redis-benchmark -s socket -q -t incr -n 20000 >/dev/null; redis-cli -s socket get counter:__rand_int__; redis-cli -s socket shutdown";
    assert_eq!(sandbox.shell(load).stdout, "20000\n");
    Outcome::of(child).success();
    let reports = sandbox.reports(&[]);
    assert!(number(&reports.row("file_sum", "socket on socket")["calls"]) > 40_000.0);
}

/// A missing version would send some callers past us, or to the wrong implementation.
#[test]
fn every_version_in_this_glibc_is_covered() {
    let listing =
        Sandbox::new().shell("nm -D --defined-only $(cc -print-file-name=libc.so.6)").success().stdout;
    let exports: Vec<_> = jtrace_table::exports(std::env::consts::ARCH).collect();
    let mut checked = 0;
    for (symbol, version) in listing.lines().filter_map(|line| line.rsplit(' ').next()?.split_once('@')) {
        let ours: Vec<_> =
            exports.iter().filter(|export| export.symbol == symbol).map(|export| export.version).collect();
        if ours.is_empty() {
            continue;
        }
        let version = version.trim_start_matches('@').trim_start_matches("GLIBC_");
        assert!(ours.contains(&None) || ours.contains(&Some(version)), "{symbol}@{version}");
        checked += 1;
    }
    assert!(checked > 500, "{checked}");
}
