//! Programs that others wrote, under load.

use super::*;

#[test]
fn redis_under_load_shows_its_slow_command() {
    let sandbox = Sandbox::alone();
    let server = ["redis-server", "--port", "0", "--unixsocket", "socket", "--save", ""];
    let target = Running::spawn(&sandbox, &[&server[..], &["--enable-debug-command", "yes"]].concat());
    sandbox.wait_for_file("socket");
    if !allows(&sandbox, &target, "CPU samples") {
        return;
    }
    sandbox.shell("redis-cli -s socket debug populate 200000").success();
    let _load =
        Running::spawn(&sandbox, &["sh", "-c", "exec redis-cli -s socket -r -1 keys 'x*' > /dev/null"]);
    let (_, reports) = record_for(&sandbox, &[], &target.pid, "1.5");
    let [command, all] = ["keysCommand", "main"].map(|name| number(&reports.row("wall_sum", name)["cpu_ns"]));
    assert!(command > all * 0.8, "{command} of {all} ns");
}

#[test]
fn the_workers_of_an_nginx_master_are_watched_with_it() {
    let sandbox = Sandbox::new();
    let configuration = "daemon off; worker_processes 2; pid nginx.pid; events {}";
    sandbox.write("nginx.conf", configuration);
    let target = Running::spawn(&sandbox, &["sh", "-c", "exec nginx -p $PWD -c nginx.conf -e log"]);
    wait_until("two workers", || {
        sandbox.shell(&format!("pgrep -c -f -P {} worker", target.pid)).stdout == "2\n"
    });
    let (_, reports) = record_for(&sandbox, &[], &sandbox.read("nginx.pid"), "0.3");
    let is_worker = |row: &&serde_json::Value| row["command"].as_str().unwrap().contains("worker process");
    assert_eq!(reports.rows("thread_sum").iter().filter(is_worker).count(), 2);
}
