//! The live view in a terminal.

use super::draw::draw;
use super::feed::Feed;
use super::picture::Picture;
use super::selection::Selection;
use crate::{sudden_end, terminal};
use anyhow::Context;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, raise};
use ratatui::Terminal;
use ratatui::backend::CrosstermBackend;
use ratatui::crossterm::event::{self, Event};
use std::io::{BufWriter, Stdout};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// They end jtrace at once, and must not leave the terminal taken.
const FATAL: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGPIPE,
    Signal::SIGXCPU,
    Signal::SIGSEGV,
    Signal::SIGBUS,
];

static WANTS_SUSPENSION: AtomicBool = AtomicBool::new(false);

struct Screen {
    terminal: Terminal<CrosstermBackend<BufWriter<Stdout>>>,
    _guard: terminal::Guard,
}

impl Screen {
    fn open() -> anyhow::Result<Self> {
        let guard =
            terminal::take().context("cannot use this terminal; `jtrace top ... | cat` prints plain text")?;
        let terminal = Terminal::new(CrosstermBackend::new(BufWriter::new(std::io::stdout())))?;
        Ok(Self { terminal, _guard: guard })
    }
}

fn install_handlers() {
    extern "C" fn end(number: i32) {
        sudden_end::die_of(number)
    }
    extern "C" fn suspend(_: i32) {
        WANTS_SUSPENSION.store(true, Relaxed);
    }
    for signal in FATAL {
        // SAFETY: `die_of` neither allocates nor takes a lock.
        unsafe { sudden_end::handle_unless_ignored(signal, end) };
    }
    // SAFETY: the handler only sets a flag.
    unsafe { sudden_end::handle_unless_ignored(Signal::SIGTSTP, suspend) };
}

/// The screen is taken only after this, so that an early error is not drawn over. `None` if the user gave up first.
fn first_picture(feed: &Feed) -> anyhow::Result<Option<Picture>> {
    while !feed.is_over() {
        if let Some(picture) = feed.next_picture()? {
            return Ok(Some(picture));
        }
        std::thread::sleep(POLL_INTERVAL / 4);
    }
    Ok(None)
}

/// Waits a little for a key. crossterm would read a terminal that is gone for ever.
fn has_hung_up_while_waiting() -> bool {
    let stdin = std::io::stdin();
    let mut keys = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    _ = poll(&mut keys, POLL_INTERVAL.as_millis() as u16);
    keys[0].revents().is_some_and(|events| events.intersects(PollFlags::POLLHUP | PollFlags::POLLERR))
}

pub fn show(feed: &Feed) -> anyhow::Result<()> {
    let Some(mut picture) = first_picture(feed)? else { return Ok(()) };
    install_handlers();
    let mut screen = Screen::open()?;
    let mut selection = Selection::default();
    let mut has_changed = true;
    while !selection.wants_to_quit && !feed.is_over() {
        if std::mem::take(&mut has_changed) {
            screen.terminal.draw(|frame| draw(&picture, &mut selection, frame.area(), frame.buffer_mut()))?;
        }
        if has_hung_up_while_waiting() {
            break;
        }
        while event::poll(Duration::ZERO)? {
            has_changed = true;
            if let Event::Key(key) = event::read()? {
                selection.press(key.code, &picture);
            }
        }
        if WANTS_SUSPENSION.swap(false, Relaxed) {
            drop(screen);
            raise(Signal::SIGSTOP)?;
            screen = Screen::open()?;
            has_changed = true;
        }
        if !selection.is_paused
            && !picture.is_last
            && let Some(next) = feed.next_picture()?
        {
            picture = next;
            has_changed = true;
        }
    }
    Ok(())
}
