//! The little that we need to know of an instruction on any processor: where it leads, and what it does to a frame.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Flow {
    Next,
    /// It does nothing, and may be there only to align what follows.
    Padding,
    /// With its target, if that is fixed.
    Call(Option<u64>),
    Branch(u64),
    Jump(u64),
    Return,
    /// A trap, or a jump to a place that the code does not tell.
    Stop,
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Register {
    Sp,
    Fp,
    /// What a return jumps to. On x86-64, `ret` is taken to load it first.
    Link,
}

/// A register plus an offset.
pub type Address = (Register, i64);

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Effect {
    Set(Register, Address),
    Load(Register, Address),
    Store(Register, Address),
    Overwrite(Register),
}

pub struct Instruction {
    pub next: u64,
    pub flow: Flow,
    /// In order.
    pub effects: Vec<Effect>,
}
