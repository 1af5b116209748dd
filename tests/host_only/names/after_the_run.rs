//! A run of a stripped program gets its names from files that were not there at the time.

use super::*;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc;

/// Also returns the build id. The unstripped file is in a folder that no rule would find.
fn stripped_run() -> (Sandbox, String) {
    let (sandbox, _) = spin_after("strip built; mkdir -p tree/deep/er; mv spin tree/deep/er/renamed");
    let build_id = sandbox.shell("readelf -n built | sed -n 's/.*Build ID: //p'; rm built").success().stdout;
    (sandbox, build_id.trim().into())
}

#[test]
fn the_report_lists_the_module_that_lacks_names_with_its_id() {
    let (sandbox, build_id) = stripped_run();
    let reports = sandbox.reports(&[]);
    reports.notes_say(&build_id);
    let module = reports.row_where("module_sum", "module", "built");
    assert_eq!([&module["names"], &module["build_id"]], ["stripped", &build_id]);
}

#[test]
fn stats_export_and_diff_take_any_tree() {
    let (sandbox, build_id) = stripped_run();
    assert_has_lines(&sandbox, &["--debug-dir", "tree"], "option");
    assert_eq!(notes_on(&sandbox.reports(&["--debug-dir", "tree/"]), &build_id), [""; 0]);
    for command in [
        "JTRACE_DEBUG_DIR=/nowhere:tree jtrace stats run.jtrace",
        "jtrace stats run.jtrace --debug-dir tree/deep/er/renamed",
        "jtrace -q -o idle.jtrace -- true; jtrace diff idle.jtrace run.jtrace --debug-dir tree",
    ] {
        assert!(sandbox.shell(command).stdout.contains("burn"), "{command}");
    }
}

#[test]
fn a_wrong_folder_or_build_is_said_to_be_so() {
    let (sandbox, _) = stripped_run();
    let refused = sandbox.jtrace(&["stats", "run.jtrace", "--debug-dir", "nowhere"]);
    assert_eq!(refused.says("cannot use --debug-dir nowhere").status.code(), Some(JTRACE_FAILED));

    sandbox.shell("mkdir stale; gcc -O1 -g spin.c -o stale/built").success();
    let reports = sandbox.reports(&["--debug-dir", "stale"]);
    assert!(hottest(&reports).starts_with("built+0x"));
    reports.notes_say("stale/built is from another build");
}

/// Serves one debug file on loopback. Returns its URL, and the paths that are asked for.
fn serve(build_id: &str, file: Vec<u8>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let known = format!("/buildid/{build_id}/debuginfo");
    let (asked, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let path = request[0].split(' ').nth(1).unwrap();
            let (status, body) =
                if path == known { ("200 OK", &file[..]) } else { ("404 Not Found", &[][..]) };
            asked.send(path.into()).unwrap();
            write!(client, "HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
            client.write_all(body).unwrap();
        }
    });
    (url, requests)
}

#[test]
fn debuginfod_is_asked_only_on_request_and_only_once() {
    let (sandbox, build_id) = stripped_run();
    let (url, requests) = serve(&build_id, std::fs::read(sandbox.path("tree/deep/er/renamed")).unwrap());
    for (option, has_names, request_count) in
        [("", false, 0), ("--debuginfod", true, 1), ("--debuginfod", true, 0)]
    {
        let stats =
            sandbox.shell(&format!("DEBUGINFOD_URLS={url} jtrace stats run.jtrace {option}")).success();
        assert_eq!(stats.stdout.contains("burn"), has_names, "{option}");
        assert_eq!(requests.try_iter().count(), request_count, "{option}");
    }
    assert!(sandbox.path(".cache/debuginfod_client").join(&build_id).exists());
    sandbox.jtrace(&["stats", "run.jtrace", "--debuginfod"]).says("set DEBUGINFOD_URLS");
}
