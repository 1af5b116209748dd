//! Numbers the ways by which traced programs send each other data, so that a read can be tied to a write.
//!
//! A channel is a pipe, an eventfd, or one direction of a socket. Descriptors of the outside world have none.

use super::lock;
use crate::processes::file_names::File;
use jtrace_trace::TextId;
use rustc_hash::FxHashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Of inodes, and of addresses. A full table starts again.
const MOST_KNOWN: usize = 1 << 14;
/// What a socket is bound to when the kernel is to choose its port.
const ANY_PORT: &str = "0";

/// The channels that one descriptor reads and writes, or 0.
#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub struct Ends {
    pub reads: u32,
    pub writes: u32,
    pub kind: EndKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
pub enum EndKind {
    #[default]
    Bytes,
    /// An eventfd.
    Counter,
    /// A server's side of a connection, whose client may be outside.
    Accepted,
}

impl Ends {
    #[inline(always)]
    pub fn is_channel(self) -> bool {
        self.reads != 0
    }

    fn of_pipe(channel: u32) -> Self {
        Self { reads: channel, writes: channel, kind: EndKind::Bytes }
    }

    fn other_side(self) -> Self {
        Self { reads: self.writes, writes: self.reads, ..self }
    }
}

/// The nth connection to an address is the nth that is accepted there, whichever call returns first.
#[derive(Default)]
struct Listener {
    /// The accepting side of connections that only one side has made yet, oldest first.
    unpaired: Vec<Ends>,
    /// The side that has made them is the accepting one.
    are_accepted: bool,
    has_traced_client: bool,
}

#[derive(Default)]
struct Known {
    last: u32,
    by_inode: FxHashMap<u64, File>,
    by_name: FxHashMap<TextId, Ends>,
    listeners: FxHashMap<String, Listener>,
}

impl Known {
    fn new_channel(&mut self) -> u32 {
        self.last = self.last.wrapping_add(1).max(1);
        self.last
    }

    fn new_socket(&mut self) -> Ends {
        Ends { reads: self.new_channel(), writes: self.new_channel(), kind: EndKind::Bytes }
    }

    fn remember(&mut self, inode: u64, file: File) -> File {
        if self.by_inode.len() >= MOST_KNOWN {
            self.by_inode.clear();
        }
        self.by_inode.insert(inode, file.clone());
        file
    }

    /// Matches one side of a connection with the other, or keeps it until that comes. Returns the accepting side's ends.
    fn pair(&mut self, address: &str, is_accepting: bool) -> Option<Ends> {
        const MOST_UNPAIRED: usize = 64;
        let new = self.new_socket();
        let listener = self.listeners.get_mut(address)?;
        if !is_accepting && !std::mem::replace(&mut listener.has_traced_client, true) {
            // All but the latest were clients from outside.
            listener.unpaired.drain(..listener.unpaired.len().saturating_sub(1));
        }
        if listener.are_accepted != is_accepting && !listener.unpaired.is_empty() {
            return Some(listener.unpaired.remove(0));
        }
        if listener.unpaired.len() == MOST_UNPAIRED {
            listener.unpaired.remove(0);
        }
        listener.are_accepted = is_accepting;
        listener.unpaired.push(new);
        Some(new)
    }
}

#[derive(Default)]
pub struct Channels {
    known: Mutex<Known>,
    has_traced_client: AtomicBool,
}

/// A path, or the port of an address that may be this machine's.
fn local_address(name: &str) -> Option<&str> {
    let address = name.strip_prefix("socket on ").or(name.strip_prefix("socket to "))?;
    let Ok(network) = address.parse::<std::net::SocketAddr>() else { return Some(address) };
    let is_local = network.ip().is_loopback() || network.ip().is_unspecified();
    address.rsplit(':').next().filter(|_| is_local)
}

impl Channels {
    pub fn add_pipe(&self, file: File, inode: u64) -> File {
        let mut known = lock(&self.known);
        let ends = Ends::of_pipe(known.new_channel());
        known.remember(inode, file.with_ends(ends))
    }

    pub fn add_socket_pair(&self, file: &File, [first, second]: [u64; 2]) -> [File; 2] {
        let mut known = lock(&self.known);
        let ends = known.new_socket();
        [(first, ends), (second, ends.other_side())]
            .map(|(inode, ends)| known.remember(inode, file.clone().with_ends(ends)))
    }

    pub fn new_counter(&self) -> Ends {
        Ends { kind: EndKind::Counter, ..Ends::of_pipe(lock(&self.known).new_channel()) }
    }

    /// For a named pipe or a message queue.
    pub fn of_name(&self, name: TextId) -> Ends {
        let mut known = lock(&self.known);
        let new = Ends::of_pipe(known.new_channel());
        *known.by_name.entry(name).or_insert(new)
    }

    /// For the kernel's name of a descriptor, such as `pipe:[1234]`.
    pub fn known_as(&self, name: &str) -> Option<File> {
        let inode = name.strip_prefix("pipe:[").or(name.strip_prefix("socket:["))?.strip_suffix(']')?;
        lock(&self.known).by_inode.get(&inode.parse().ok()?).cloned()
    }

    pub fn bind(&self, file: File) -> File {
        let mut known = lock(&self.known);
        if let Some(address) = local_address(&file.name).filter(|_| known.listeners.len() < MOST_KNOWN) {
            known.listeners.entry(address.into()).or_default();
        }
        file
    }

    pub fn connect(&self, file: File) -> File {
        let Some(address) = local_address(&file.name) else { return file };
        let mut known = lock(&self.known);
        let is_port = address.parse::<u16>().is_ok();
        let mut paired = known.pair(address, false);
        if paired.is_none() && is_port {
            paired = known.pair(ANY_PORT, false);
        }
        let Some(ends) = paired else { return file };
        self.has_traced_client.store(true, Relaxed);
        file.with_ends(ends.other_side())
    }

    /// `file` is the listening socket.
    pub fn accept(&self, file: File) -> File {
        let ends = local_address(&file.name).and_then(|address| lock(&self.known).pair(address, true));
        file.with_ends(Ends { kind: EndKind::Accepted, ..ends.unwrap_or_default() })
    }

    /// The channels of a descriptor, unless its other end is sure to be outside.
    #[inline(always)]
    pub fn traced(&self, ends: Ends) -> Option<Ends> {
        let may_be_traced = ends.kind != EndKind::Accepted || self.has_traced_client.load(Relaxed);
        (ends.is_channel() && may_be_traced).then_some(ends)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::Tables;

    #[test]
    fn connections_are_paired_in_order_whichever_side_returns_first() {
        let (tables, _) = Tables::new();
        let channels = &tables.channels;
        let listener = channels.bind(File::named("socket on 0.0.0.0:80", &tables));
        let connect = |name| channels.connect(File::named(name, &tables)).usage.ends;
        let accept = || channels.accept(listener.clone()).usage.ends;

        let first_accepted = accept();
        assert_eq!(channels.traced(first_accepted), None);
        let clients = [connect("socket to 127.0.0.1:80"), connect("socket to [::1]:80")];
        assert_eq!([first_accepted.reads, accept().reads], clients.map(|client| client.writes));
        assert_ne!(clients[0], clients[1]);
        assert!(channels.traced(first_accepted).is_some());
        assert!(
            !connect("socket to 192.0.2.1:80").is_channel()
                && !connect("socket to 127.0.0.1:81").is_channel()
        );
    }

    #[test]
    fn a_connection_by_path_takes_no_place_at_a_port_that_the_kernel_chose() {
        let (tables, _) = Tables::new();
        let channels = &tables.channels;
        let listener = channels.bind(File::named("socket on 127.0.0.1:0", &tables));
        let connect = |name| channels.connect(File::named(name, &tables)).usage.ends;
        assert!(!connect("socket to /run/elsewhere").is_channel());
        let client = connect("socket to 127.0.0.1:40000");
        assert!(client.is_channel());
        assert_eq!(channels.accept(listener).usage.ends.reads, client.writes);
    }
}
