//! NVTX's extensions. Ranges and marks with payloads are recorded under their schema's name, and the rest is noted.

use super::capture::CAPTURES;
use super::name::{Name, NarrowText};
use super::{new_handle, pop, push, send};
use jtrace_protocol::nvtx::Kind;

const PAYLOAD_MODULE: u16 = 2;
/// Bits of [`Schema::fields`].
const HAS_NAME: u64 = 1 << 1;
const HAS_ID: u64 = 1 << 8;
/// The ids that a tool gives out start here.
const FIRST_OWN_ID: u64 = 1 << 32;
/// Below this, an id is that of a plain type.
const FIRST_SCHEMA_ID: u64 = 1 << 24;

/// Where the payload extension keeps the functions that we fill.
mod slot {
    pub const REGISTER_SCHEMA: usize = 0;
    pub const MARK: usize = 2;
    pub const PUSH_RANGE: usize = 3;
    pub const POP_RANGE: usize = 4;
    pub const START_RANGE: usize = 5;
    pub const END_RANGE: usize = 6;
    /// These two submit events with times of the program's own.
    pub const SUBMIT_EVENT: usize = 16;
    pub const SUBMIT_BATCH: usize = 17;
}

#[repr(C)]
struct Module {
    nvtx_version: u16,
    size: u16,
    id: u16,
    compatibility: u16,
    segment_count: usize,
    first_segment: Option<&'static Segment>,
}

#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut usize,
}

#[repr(C)]
struct Schema {
    fields: u64,
    name: NarrowText,
    layout: [u64; 6],
    id: u64,
}

/// The start of the first of an event's payloads.
type SchemaId<'program> = Option<&'program u64>;

const UNNAMED: NarrowText = NarrowText::constant(c"(payload)");

/// A schema's name is registered under this handle, which no string can have.
fn handle_of(domain: u64, schema: u64) -> u64 {
    ((schema ^ domain << 40) << 1 | 1 << 63) & !CAPTURES
}

fn name_of(domain: u64, schema: SchemaId, payloads: usize) -> Name<'static> {
    match schema.filter(|schema| payloads != 0 && **schema >= FIRST_SCHEMA_ID) {
        Some(schema) => Name::Registered(handle_of(domain, *schema)),
        None => Name::Narrow(UNNAMED),
    }
}

extern "C" fn register_schema(domain: u64, schema: Option<&Schema>) -> u64 {
    let Some(schema) = schema else { return 0 };
    let id =
        if schema.fields & HAS_ID != 0 && schema.id != 0 { schema.id } else { FIRST_OWN_ID + new_handle() };
    let name = if schema.fields & HAS_NAME != 0 && !schema.name.is_null() { schema.name } else { UNNAMED };
    send(Kind::Register, domain, handle_of(domain, id), 0, Name::Narrow(name));
    id
}

extern "C" fn mark(domain: u64, schema: SchemaId, payloads: usize) {
    send(Kind::Mark, domain, 0, 0, name_of(domain, schema, payloads));
}

extern "C" fn push_range(domain: u64, schema: SchemaId, payloads: usize) -> i32 {
    push(domain, name_of(domain, schema, payloads))
}

extern "C" fn pop_range(domain: u64) -> i32 {
    pop(domain)
}

extern "C" fn start_range(domain: u64, schema: SchemaId, payloads: usize) -> u64 {
    send(Kind::Start, domain, new_handle(), 0, name_of(domain, schema, payloads))
}

extern "C" fn end_range(domain: u64, range: u64) {
    send(Kind::End, domain, range, 0, Name::None);
}

extern "C" fn note_unknown() {
    send(Kind::UsesUnknown, 0, 0, 0, Name::None);
}

/// A module calls this at its first use of an extension. Whatever is left unfilled does nothing.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: &Module) -> i32 {
    let Some(segment) = module.first_segment.filter(|_| module.id == PAYLOAD_MODULE) else {
        note_unknown();
        return 1;
    };
    send(Kind::UsesPayloads, 0, 0, 0, Name::None);
    let functions = [
        (slot::REGISTER_SCHEMA, register_schema as *const ()),
        (slot::MARK, mark as _),
        (slot::PUSH_RANGE, push_range as _),
        (slot::POP_RANGE, pop_range as _),
        (slot::START_RANGE, start_range as _),
        (slot::END_RANGE, end_range as _),
        (slot::SUBMIT_EVENT, note_unknown as _),
        (slot::SUBMIT_BATCH, note_unknown as _),
    ];
    for (slot, function) in functions.into_iter().filter(|(slot, _)| *slot < segment.slot_count) {
        // SAFETY: NVTX's own protocol for tools; a segment has as many slots as it says.
        unsafe { segment.slots.add(slot).write(function as usize) };
    }
    1
}
