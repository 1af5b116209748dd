//! `jtrace top` in a real terminal and with none, and the summary of a run that goes on.

use super::*;

/// A shell in tmux, at 80 by 24.
struct Terminal<'test>(&'test Sandbox);

impl<'test> Terminal<'test> {
    fn open(sandbox: &'test Sandbox) -> Self {
        let terminal = Self(sandbox);
        // Unlike bash, dash does not restore a terminal's modes by itself.
        terminal.tmux(&["new-session", "-d", "-x", "80", "-y", "24", "env PS1='ready> ' dash -i"]);
        terminal.await_text(&["ready>"]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut command = self.0.command("tmux");
        command.env("SHELL", "/bin/sh").args(["-f", "/dev/null", "-S", "socket"]);
        command.args(arguments).outcome().success().stdout
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    #[track_caller]
    fn await_screen(&self, is_right: impl Fn(&str) -> bool) -> String {
        let began = std::time::Instant::now();
        loop {
            let screen = self.screen();
            if is_right(&screen) {
                return screen;
            }
            assert!(began.elapsed() < patience(), "the screen stays:\n{screen}");
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }

    #[track_caller]
    fn await_text(&self, texts: &[&str]) -> String {
        self.await_screen(|screen| texts.iter().all(|text| screen.contains(text)))
    }

    #[track_caller]
    fn check_restored(&self) {
        self.await_screen(|screen| !screen.contains("q quit"));
        self.press(&["stty -g | cmp - modes && echo same-$((6 * 7))", "Enter"]);
        self.await_text(&["same-42"]);
        assert_eq!(self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        self.press(&["clear", "Enter"]);
        self.await_screen(|screen| !screen.contains("same-42"));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.command("tmux").args(["-S", "socket", "kill-server"]).outcome();
    }
}

#[test]
fn top_takes_keys_survives_a_resize_and_restores_the_terminal_however_it_ends() {
    let sandbox = Sandbox::new();
    let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "robot"]);
    if !allows(&sandbox, &target, "CPU samples") || !allows(&sandbox, &target, "waits") {
        return;
    }
    let terminal = Terminal::open(&sandbox);
    let start = || {
        terminal.press(&[&format!("sh -c 'echo $$ > top.pid; exec jtrace top -p {}'", target.pid), "Enter"]);
        terminal.await_text(&["q quit"]);
    };
    terminal.press(&["stty -g > modes", "Enter"]);
    start();
    terminal.await_text(&[
        "Threads",
        "lock map_lock in stuck_worker",
        "Locks",
        "Loops",
        "What to fix",
        "draw_frame",
    ]);

    terminal.press(&["p"]);
    let paused = terminal.await_text(&["PAUSED"]);
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_eq!(terminal.screen(), paused);
    terminal.press(&["s"]);
    terminal.await_text(&["CPU*"]);
    terminal.press(&["Enter"]);
    terminal.await_text(&["Callers of ", "100%  frame_loop"]);
    terminal.press(&["Enter", "p"]);
    terminal.await_screen(|screen| screen.contains("Threads") && !screen.contains("PAUSED"));

    for (width, height) in [(12, 3), (150, 50), (80, 24)] {
        terminal.tmux(&["resize-window", "-x", &width.to_string(), "-y", &height.to_string()]);
        terminal.await_screen(|screen| {
            screen.lines().nth(height - 1).is_some_and(|last| last.starts_with("q quit"))
        });
    }
    terminal.press(&["C-z"]);
    terminal.await_text(&["Stopped"]);
    terminal.check_restored();
    terminal.press(&["fg", "Enter"]);
    terminal.await_text(&["Threads", "q quit"]);
    terminal.press(&["q"]);
    terminal.check_restored();

    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGABRT, libc::SIGUSR1] {
        start();
        send(sandbox.read("top.pid").trim().parse().unwrap(), signal);
        terminal.check_restored();
    }
}

#[test]
fn top_ends_when_its_terminal_is_gone_even_if_it_ignores_the_signal() {
    for prelude in ["", "trap \"\" HUP;"] {
        let sandbox = Sandbox::new();
        let target = Running::start(&sandbox, &[&sandbox.build(RUNNING), "robot"]);
        let terminal = Terminal::open(&sandbox);
        terminal.press(&[
            &format!("exec sh -c '{prelude} echo $$ > top.pid; exec jtrace top -p {}'", target.pid),
            "Enter",
        ]);
        terminal.await_text(&["q quit"]);
        drop(terminal);
        let program = format!("/proc/{}/exe", sandbox.read("top.pid").trim());
        wait_until("the end of top", || std::fs::read_link(&program).is_err());
    }
}

#[test]
fn with_no_terminal_top_prints_summaries_of_a_run_that_is_being_saved_until_it_ends() {
    let sandbox = Sandbox::alone();
    let program = sandbox.build(RUNNING);
    let _run = Running::start(&sandbox, &["jtrace", "-q", "-o", "run.jtrace", "--", &program, "robot"]);
    let mut top = Running::spawn(&sandbox, &["sh", "-c", "exec jtrace top run.jtrace >&2"]);
    top.await_text("lock map_lock in stuck_worker");
    let first = top.await_text("in the last ");
    assert!(!first.contains('\x1b'));
    // Once the run is longer than what is shown, older time drops out.
    let heading = loop {
        let heading = top.await_text("in the last ").lines().last().unwrap().to_string();
        let (shown, whole) = heading.split_once("in the last ").unwrap().1.split_once(" of ").unwrap();
        if shown != whole {
            break heading;
        }
    };
    let (_, after_label) = heading.split_once("CPU ").unwrap();
    let (percent, _) = after_label.split_once('%').unwrap();
    let cpu: f64 = percent.parse().unwrap();
    assert_within(35.0, cpu, 25.0, "the share of 4 ms in every 30, and of 70 in every 600");
    sandbox.touch("stop");
    top.outcome().success().says("running: exited 0");
    assert!(sandbox.jtrace(&["top", "run.jtrace"]).success().stdout.contains("draw_frame"));
}

#[test]
fn a_call_that_is_still_open_is_in_the_summary_and_is_counted_once_at_the_end() {
    let sandbox = Sandbox::new();
    let program = sandbox.build(RUNNING);
    let mut run = Running::start(&sandbox, &["jtrace", "-o", "run.jtrace", "--", &program, "robot"]);
    let saved_so_far = || sandbox.jtrace(&["stats", "run.jtrace", "--report", "thread_stacks"]).stdout;
    wait_until("the open call in the file", || saved_so_far().contains("for map_lock"));
    run.signal(libc::SIGURG);
    let summary = on_one_line(&run.await_text("still running"));
    assert!(summary.contains("in pthread_mutex_lock for map_lock, held by running"), "{summary}");
    assert!(summary.contains("from stuck_worker"), "{summary}");
    sandbox.touch("stop");
    run.outcome().success();
    let reports = sandbox.reports(&[]);
    assert!(blocked_ns(&reports, "stuck_worker") <= number(&reports.info()["duration_ns"]));
}
