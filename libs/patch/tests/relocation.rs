//! Builds random functions from awkward instructions, packs them tightly, and runs them before and after
//! patching. Results must agree, and each call must pass the enter stub exactly once.

use jtrace_patch::trampolines::{self, Code, Route, Target};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PAGE: usize = 64 << 10;
/// Offsets in the block: a data word, the count of calls, a helper that adds 3, and the functions.
const DATA: usize = 0;
const COUNT: usize = 8;
const STUB: usize = 32;
const HELPER: usize = 64;
const FUNCTIONS: usize = 96;

/// Each piece changes the result in the first argument's register. A loop counts the second down.
#[cfg(target_arch = "x86_64")]
mod pieces {
    use super::*;
    pub const KINDS: u8 = 10;
    /// inc qword [COUNT]; xchg rax, [rsp]; ret
    pub const ENTER: &[u8] = &[
        0x48,
        0xff,
        0x05,
        (COUNT as i8 - STUB as i8 - 7) as u8,
        0xff,
        0xff,
        0xff,
        0x48,
        0x87,
        0x04,
        0x24,
        0xc3,
    ];
    pub const ADD_THREE: &[u8] = &[0x83, 0xc7, 3, 0xc3];
    pub const RETURN: &[u8] = &[0x97, 0xc3];
    pub const PADDING: &[u8] = &[0xcc];

    pub fn append(code: &mut Vec<u8>, kind: u8, label: usize) {
        let mut relative = |opcode: &[u8], to: usize, after: &[u8]| {
            let end = code.len() + opcode.len() + 4 + after.len();
            code.extend([opcode, &(to as i32 - end as i32).to_le_bytes(), after].concat());
        };
        match kind {
            0 => relative(&[0x03, 0x3d], DATA, &[]),  // add edi, [rip + ...]
            1 => relative(&[0x6b, 0x05], DATA, &[5]), // imul eax, [rip + ...], 5
            2 => relative(&[0xe8], HELPER, &[]),
            3 => relative(&[0xff, 0xce, 0x0f, 0x8f], label, &[]), // dec esi; jg near
            4 => code.extend([0xff, 0xce, 0x7f, (label as isize - code.len() as isize - 4) as u8]),
            5 => code.extend([0xff, 0xc7]),                      // inc edi
            6 => code.extend([0x85, 0xf6, 0x74, 2, 0xd1, 0xe7]), // test esi, esi; jz +2; shl edi, 1
            7 => code.extend([0x57, 0x5f]),                      // push rdi; pop rdi
            8 => code.extend([0xeb, 1, 0xcc]),                   // jmp +1
            _ => code.extend([0xf3, 0x0f, 0x1e, 0xfa]),          // endbr64
        }
        if kind == 1 {
            code.extend([0x01, 0xc7]); // add edi, eax
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod pieces {
    use super::*;
    pub const KINDS: u8 = 9;
    /// adr x16, COUNT; ldr x15, [x16]; add x15, x15, 1; str x15, [x16]; br x17
    pub const ENTER: &[u8] = [
        0x10ff_ff50_u32.to_le_bytes(),
        0xf940_020f_u32.to_le_bytes(),
        0x9100_05ef_u32.to_le_bytes(),
        0xf900_020f_u32.to_le_bytes(),
        0xd61f_0220_u32.to_le_bytes(),
    ]
    .as_flattened();
    pub const ADD_THREE: &[u8] =
        [0x1100_0c00_u32.to_le_bytes(), 0xd65f_03c0_u32.to_le_bytes()].as_flattened();
    pub const RETURN: &[u8] = &0xd65f_03c0_u32.to_le_bytes();
    pub const PADDING: &[u8] = &[0; 4];

    pub fn append(code: &mut Vec<u8>, kind: u8, label: usize) {
        let words_to =
            |to: usize, skipped: usize| ((to as i32 - (code.len() + 4 * skipped) as i32) >> 2) as u32;
        let field = |to, skipped| (words_to(to, skipped) & 0x7ffff) << 5;
        let add_w2 = 0x0b02_0000;
        let words = match kind {
            0 => vec![0x1800_0002 | field(DATA, 0), add_w2], // ldr w2, literal
            1 => vec![0x1000_0002 | field(DATA, 0), 0xb940_0042, add_w2], // adr x2; ldr w2, [x2]
            2 => vec![0x9000_0002, 0xb940_0042, add_w2],     // adrp x2; ldr w2, [x2]
            3 => vec![0x7100_0421, 0x5400_000c | field(label, 1)], // subs w1, w1, 1; b.gt
            4 => vec![0x1c00_0000 | field(DATA, 0), 0x1e26_0002, add_w2], // ldr s0, literal; fmov w2, s0
            5 => vec![0x3400_0041, 0x531f_7800],             // cbz w1, +8; lsl w0, w0, 1
            6 => vec![0x3600_0040, 0x1100_1c00],             // tbz w0, 0, +8; add w0, w0, 7
            7 => vec![0x1400_0002, 0],                       // b +8
            _ => vec![0xd503_245f],                          // bti c
        };
        code.extend(words.into_iter().flat_map(u32::to_le_bytes));
    }
}

/// Unmapped when dropped.
struct Mapping {
    start: *mut u8,
    bytes: usize,
}

impl Mapping {
    fn new(address: u64, bytes: usize) -> Option<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a hint never replaces a mapping.
        let start = unsafe { libc::mmap(address as _, bytes, access, flags, -1, 0) }.cast();
        let mapping = Self { start, bytes };
        (address == 0 || start as u64 == address).then_some(mapping)
    }

    fn around(address: u64) -> Option<Self> {
        Self::new(address / 4096 * 4096, 8192)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: our own mapping.
        unsafe { libc::munmap(self.start.cast(), self.bytes) };
    }
}

/// # Safety
/// The bytes at `address` must be in a live [`Mapping`].
unsafe fn write(address: u64, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe { bytes.as_ptr().copy_to(address as *mut u8, bytes.len()) };
    #[cfg(target_arch = "aarch64")]
    {
        unsafe extern "C" {
            fn __clear_cache(start: u64, end: u64);
        }
        // SAFETY: the same.
        unsafe { __clear_cache(address, address + bytes.len() as u64) };
    }
}

/// Returns how many functions were patched.
fn check(shapes: &[(Vec<(u8, usize)>, usize)]) -> usize {
    let mut code = vec![0; FUNCTIONS];
    let mut targets = Vec::new();
    for (offset, bytes) in [(DATA, &[41_u8][..]), (STUB, pieces::ENTER), (HELPER, pieces::ADD_THREE)] {
        code[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
    for (body, padding) in shapes {
        let mut labels = vec![code.len()];
        for (kind, label) in body {
            pieces::append(&mut code, *kind, labels[label % labels.len()]);
            labels.push(code.len());
        }
        code.extend(pieces::RETURN);
        targets.push(Target { addresses: labels[0] as u64..code.len() as u64, route: Route::Function(0) });
        code.extend(pieces::PADDING.repeat(*padding));
    }
    code.extend(pieces::PADDING.repeat(16));

    let block = Mapping::new(0, 2 * PAGE).unwrap();
    let base = block.start as u64;
    // SAFETY: the code fits in the block's first half.
    unsafe { write(base, &code) };
    let run_all = || {
        // SAFETY: each target is a function of two integers.
        let call = |target: &Target, turns| unsafe {
            std::mem::transmute::<u64, extern "C" fn(u32, u32) -> u32>(base + target.addresses.start)(
                1001, turns,
            )
        };
        targets.iter().flat_map(|target| [0, 1, 4].map(|turns| call(target, turns))).collect::<Vec<_>>()
    };
    let before = run_all();

    let patched = Vec::from_iter(targets.iter().map(|target| target.addresses.start));
    let starts = [&[HELPER as u64], &patched[..]].concat();
    let area = base + PAGE as u64;
    let code = Code::new(HELPER as u64, code[HELPER..].to_vec(), starts, patched);
    let plan = trampolines::plan(&code, base, area..area + PAGE as u64, &targets, &|at| {
        Mapping::around(at.start).is_some()
    });
    let pages: std::collections::BTreeSet<u64> =
        plan.landings.iter().flat_map(|(at, _)| [at / 4096, (at + 13) / 4096]).collect();
    let _landings: Vec<_> = pages.into_iter().map(|page| Mapping::new(page * 4096, 4096).unwrap()).collect();
    // SAFETY: the landings have just been mapped, and all else is in the block.
    unsafe {
        write(area, &plan.area);
        write(area, &(base + STUB as u64).to_le_bytes());
        plan.landings.iter().for_each(|(address, bytes)| write(*address, bytes));
        plan.writes.iter().for_each(|change| write(change.address, &change.new));
    }

    assert_eq!(run_all(), before);
    let patched = targets.len() - plan.refused.len();
    // SAFETY: a word of the block.
    assert_eq!(unsafe { block.start.add(COUNT).cast::<usize>().read_volatile() }, 3 * patched);
    patched
}

#[test]
fn relocated_functions_compute_the_same_and_are_counted_once() {
    let shape = (prop::collection::vec((0..pieces::KINDS, 0..8_usize), 0..7), 0..4_usize);
    let config = ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    };
    let patched = std::cell::Cell::new(0);
    let all = std::cell::Cell::new(0);
    let outcome =
        proptest::test_runner::TestRunner::new(config).run(&prop::collection::vec(shape, 1..8), |shapes| {
            patched.set(patched.get() + check(&shapes));
            all.set(all.get() + shapes.len());
            Ok(())
        });
    outcome.unwrap();
    let patched = patched.get();
    let all = all.get();
    assert!(patched * 10 >= all * 9, "only {patched} of {all} were patched");
}
