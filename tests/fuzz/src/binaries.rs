//! The bytes are an ELF file. Its functions are named, unwound and patched.

use jtrace_patch::trampolines::{self, Code, Route, Target};
use jtrace_symbols::{Binary, Memory, Names, Registers, Routines, SymbolTable, Unwinder};
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

const MOST_FUNCTIONS: usize = 16;
const ADDRESSES_IN_EACH: usize = 12;
const BIAS: u64 = 0x7000_0000;
const TRAMPOLINES: Range<u64> = 0x6000_0000..0x6001_0000;
const STACK: u64 = 0x7ffe_0000;

/// Every word can be read, and could be a return address.
struct AnyStack;

impl Memory for AnyStack {
    fn word(&mut self, address: u64) -> Option<u64> {
        Some(address.wrapping_add(64))
    }

    fn is_return_address(&self, _: u64) -> Option<bool> {
        Some(true)
    }
}

pub fn read(input: &[u8]) {
    let mut file = tempfile::tempfile().expect("a temporary file");
    file.write_all(input).expect("room for it");
    let Some(binary) = Binary::new("fuzzed".into(), file).map(Arc::new) else { return };
    let symbols = SymbolTable::read(&binary);
    let named =
        symbols.functions.iter().map(|symbol| symbol.address..symbol.address.saturating_add(symbol.size));
    let functions = Vec::from_iter(binary.code_addresses().into_iter().chain(named).take(MOST_FUNCTIONS));
    let first_addresses = |function: &Range<u64>| function.clone().step_by(5).take(ADDRESSES_IN_EACH);
    let addresses = Vec::from_iter(functions.iter().flat_map(first_addresses));
    name(&binary, &addresses);
    unwind(&binary, &addresses);
    patch(&binary, &symbols, functions.get(1..).unwrap_or_default());
}

fn name(binary: &Arc<Binary>, addresses: &[u64]) {
    let names = Names::read(binary.clone());
    let routines = Routines::new(binary.clone());
    for &address in addresses {
        assert!(!names.frames(address).is_empty(), "every address gets some name");
        routines.start_of(address);
    }
    binary.data_addresses().and_then(|data| names.variable(data.end.wrapping_sub(8)));
    binary.toolchain();
}

fn unwind(binary: &Binary, addresses: &[u64]) {
    let unwinder = Unwinder::new(binary);
    for &address in addresses {
        for is_in_call in [false, true] {
            let registers = Registers::new(address, STACK, STACK + 64, address, !is_in_call);
            unwinder.rule(binary, address, is_in_call).step(&registers, &mut AnyStack);
        }
        unwinder.any_function(binary, address);
        unwinder.is_ordinary_entry(address);
        Unwinder::follows_call(binary, address);
        Unwinder::call_target(binary, address);
        binary.spins_at(address);
    }
}

fn patch(binary: &Binary, symbols: &SymbolTable, functions: &[Range<u64>]) {
    let Some(code) = Code::read(binary, symbols, functions.to_vec()) else { return };
    let target = |function: &Range<u64>| Target { addresses: function.clone(), route: Route::Function(0) };
    let targets = Vec::from_iter(functions.iter().map(target));
    let plan = trampolines::plan(&code, BIAS, TRAMPOLINES, &targets, &|_| true);
    assert!(plan.area.len() as u64 <= TRAMPOLINES.end - TRAMPOLINES.start);
}
