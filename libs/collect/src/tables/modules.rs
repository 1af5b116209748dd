//! A program or a library, with what has been learnt about its addresses.

use super::namer::Interpreter;
use super::{Tables, catalog, lock, read, write};
use jtrace_symbols::{Binary, StepRule, SymbolTable, Unwinder, is_glibc, is_runtime_library};
use jtrace_trace::LocationId;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, RwLock};

/// An answer for each address that has been asked about.
struct AddressCache<Value>(RwLock<FxHashMap<u64, Value>>);

impl<Value: Copy> AddressCache<Value> {
    fn new() -> Self {
        Self(RwLock::default())
    }

    fn get(&self, address: u64, work_out: impl FnOnce() -> Value) -> Value {
        let known = read(&self.0).get(&address).copied();
        known.unwrap_or_else(|| *write(&self.0).entry(address).or_insert_with(work_out))
    }
}

/// A file, shared by all processes that map it. Addresses here are the file's own.
pub struct Module {
    pub binary: Arc<Binary>,
    pub is_jtrace: bool,
    pub is_loader: bool,
    /// libc, the language's own library, or the like.
    pub is_runtime: bool,
    pub is_glibc: bool,
    /// Set before any of its code runs.
    interpreter: OnceLock<Interpreter>,
    unwinder: OnceLock<Mutex<Unwinder>>,
    frames: AddressCache<KnownFrame>,
    tail_callers: AddressCache<Option<LocationId>>,
    direct_calls: AddressCache<Option<u64>>,
    return_addresses: AddressCache<bool>,
    functions: AddressCache<LocationId>,
    frame_pointer_distances: AddressCache<Option<u64>>,
    symbols: OnceLock<SymbolTable>,
    table_numbers: AddressCache<Option<u16>>,
}

#[derive(Clone, Copy)]
pub struct KnownFrame {
    pub rule: StepRule,
    /// None for jtrace's own code, which no stack shows.
    pub location: LocationId,
}

impl Module {
    pub(super) fn new(binary: Binary) -> Self {
        Self {
            is_jtrace: binary.has_section(".jtrace"),
            is_loader: binary.name().starts_with("ld-"),
            is_runtime: is_runtime_library(&binary.name()),
            is_glibc: is_glibc(&binary.name()),
            binary: Arc::new(binary),
            interpreter: OnceLock::new(),
            unwinder: OnceLock::new(),
            frames: AddressCache::new(),
            tail_callers: AddressCache::new(),
            direct_calls: AddressCache::new(),
            return_addresses: AddressCache::new(),
            functions: AddressCache::new(),
            frame_pointer_distances: AddressCache::new(),
            symbols: OnceLock::new(),
            table_numbers: AddressCache::new(),
        }
    }

    /// It has a Python interpreter whose frames are read.
    pub fn mark_as_interpreter(&self) {
        let is_nothing_else = self.binary.name().trim_start_matches("lib").starts_with("python");
        self.interpreter.get_or_init(|| if is_nothing_else { Interpreter::All } else { Interpreter::Part });
    }

    pub fn has_interpreter(&self) -> bool {
        self.interpreter.get().is_some()
    }

    fn interpreter(&self) -> Interpreter {
        self.interpreter.get().copied().unwrap_or(Interpreter::None)
    }

    fn unwinder_for(&self, address: u64) -> MutexGuard<'_, Unwinder> {
        let mut unwinder = lock(self.unwinder.get_or_init(|| Mutex::new(Unwinder::on_demand(&self.binary))));
        unwinder.read_entry(&self.binary, address);
        unwinder
    }

    /// `address` is the start of an instruction that was interrupted, or else the last byte of a call.
    pub fn frame(&self, address: u64, is_in_call: bool, tables: &Tables) -> KnownFrame {
        self.frames.get(address, || {
            let rule = self.unwinder_for(address).rule(&self.binary, address, is_in_call);
            if self.is_jtrace {
                return KnownFrame { rule, location: LocationId::NONE };
            }
            let location = tables.stacks.new_location();
            tables.namer.name_location(location, &self.binary, address, self.interpreter());
            KnownFrame { rule, location }
        })
    }

    /// The function that starts at this address, without what is inlined there.
    pub fn function(&self, start: u64, tables: &Tables) -> LocationId {
        self.functions.get(start, || {
            let location = tables.stacks.new_location();
            tables.namer.name_function(location, &self.binary, start, self.interpreter());
            location
        })
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.unwinder_for(address).any_function(&self.binary, address)?.start)
    }

    /// The least distance from the stack pointer up to the frame pointer. `next` follows the instruction at `address`.
    pub fn frame_pointer_distance(&self, address: u64, next: u64) -> Option<u64> {
        self.frame_pointer_distances
            .get(next, || Unwinder::frame_pointer_distance(&self.binary, self.function_start(address)?, next))
    }

    /// The number of the function around this address, if it is one of those that the library would trace.
    pub fn table_number(&self, address: u64) -> Option<u16> {
        self.table_numbers.get(address, || {
            let names =
                self.symbols.get_or_init(|| SymbolTable::read(&self.binary)).functions_around(address);
            names.iter().rev().find_map(|symbol| catalog::number(&symbol.name()))
        })
    }

    pub fn is_return_address(&self, address: u64) -> bool {
        self.return_addresses.get(address, || {
            let call = address.wrapping_sub(1);
            self.is_jtrace
                || Unwinder::follows_call(&self.binary, address)
                || self.unwinder_for(call).is_signal_return(call)
        })
    }

    pub fn direct_call_before(&self, return_address: u64) -> Option<u64> {
        self.direct_calls.get(return_address, || Unwinder::call_target(&self.binary, return_address))
    }

    /// The function of this file that was called just before `return_address`. If that call ended up in another
    /// file, the function left by a jump and has no frame. One that ends by unlocking or writing often does.
    pub fn tail_caller(&self, return_address: u64, tables: &Tables) -> Option<LocationId> {
        self.tail_callers.get(return_address, || {
            let target = Unwinder::call_target(&self.binary, return_address)?;
            let is_function = !self.binary.is_in_plt(target) && self.function_start(target) == Some(target);
            is_function.then(|| self.function(target, tables))
        })
    }
}
