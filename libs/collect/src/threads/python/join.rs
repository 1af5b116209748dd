//! Puts Python frames in their places among the native frames of the same instant.
//!
//! Each goes just inside the native frame that runs it. From 3.10 that frame is known by an address on the native stack.
//! Before that, each Python frame has one frame of the function that runs frames, so the two are counted off.

use super::code::{Code, PythonWait};
use crate::tables::Tables;
use crate::threads::context::Context;
use jtrace_python::Layout;
use jtrace_symbols::Registers;
use jtrace_trace::LocationId;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Whose {
    /// The interpreter's function that runs frames.
    Eval,
    Interpreter,
    /// libc's, or jtrace's.
    Runtime,
    Other,
}

impl Whose {
    fn of_module_at(address: u64, context: &Context) -> Self {
        match context.layout.find(address).map(|mapped| &mapped.module) {
            Some(module) if module.has_interpreter() => Self::Interpreter,
            Some(module) if module.is_runtime || module.is_jtrace => Self::Runtime,
            _ => Self::Other,
        }
    }
}

pub struct NativeFrame {
    sp: u64,
    /// How many locations the stack has up to here, with this frame's.
    locations_end: usize,
    whose: Whose,
}

impl NativeFrame {
    pub fn new(registers: &Registers, locations_end: usize, context: &Context) -> Self {
        let address = registers.address();
        let is_eval = context.python.as_ref().is_some_and(|python| python.eval.contains(&address));
        let whose = if is_eval { Whose::Eval } else { Whose::of_module_at(address, context) };
        Self { sp: registers.sp, locations_end, whose }
    }

    fn is_interpreters(&self) -> bool {
        matches!(self.whose, Whose::Eval | Whose::Interpreter)
    }
}

struct PythonFrame {
    location: LocationId,
    /// 0 unless native code called it.
    anchor: u64,
}

pub struct PythonStack {
    layout: &'static Layout,
    /// Innermost first.
    frames: Vec<PythonFrame>,
    pub is_whole: bool,
    /// By the innermost frame.
    wait: PythonWait,
}

impl PythonStack {
    pub fn new(layout: &'static Layout, is_whole: bool) -> Self {
        Self { layout, frames: Vec::new(), is_whole, wait: PythonWait::Other }
    }

    pub fn add_outer_frame(&mut self, code: &mut Code, offset: Option<u32>, anchor: u64, tables: &Tables) {
        if self.frames.is_empty() {
            self.wait = code.wait;
        }
        let location = code.location(offset, self.layout.line_format(), tables);
        self.frames.push(PythonFrame { location, anchor });
    }

    /// Without any native frame, innermost first.
    pub fn locations(&self) -> Vec<LocationId> {
        self.frames.iter().map(|frame| frame.location).collect()
    }

    /// `SimpleQueue` waits as a lock does, and is told from one by its extension module's frames.
    pub fn kind_of_wait(&self, native: &[NativeFrame]) -> PythonWait {
        let mut inner = native.iter().take_while(|frame| frame.whose != Whose::Eval);
        if inner.any(|frame| frame.whose == Whose::Other) { PythonWait::Other } else { self.wait }
    }

    /// All are innermost first. A stack that lacks outer Python frames ends with the last that it has.
    pub fn join(
        &self,
        locations: &[LocationId],
        native: &[NativeFrame],
        is_native_whole: bool,
    ) -> Vec<LocationId> {
        let runners = if self.layout.has_anchors() {
            self.by_address(native)
        } else {
            self.by_count(native, is_native_whole)
        };
        let mut joined = Vec::with_capacity(locations.len() + self.frames.len());
        let mut taken = 0;
        for (frame, runner) in self.frames.iter().zip(runners) {
            let inside = runner.checked_sub(1).map_or(0, |callee| native[callee].locations_end).max(taken);
            joined.extend(&locations[taken..inside]);
            joined.push(frame.location);
            taken = inside;
        }
        if self.is_whole || self.frames.is_empty() {
            joined.extend(&locations[taken..]);
        }
        joined
    }

    /// For each Python frame, the index of the native frame that runs it, or one past the last.
    fn by_address(&self, native: &[NativeFrame]) -> Vec<usize> {
        let mut runners = Vec::with_capacity(self.frames.len());
        let mut runner = 0;
        for group in self.frames.split_inclusive(|frame| frame.anchor != 0) {
            let anchor = group.last().map_or(0, |frame| frame.anchor);
            let mut spans = native.windows(2).map(|pair| pair[0].sp..pair[1].sp).skip(runner);
            runner = match spans.position(|span| span.contains(&anchor)) {
                Some(steps) => runner + steps,
                // The native stack was cut before the frame that runs this group.
                None if native.last().is_none_or(|outermost| anchor >= outermost.sp) => {
                    let last_other = native.iter().rposition(|frame| !frame.is_interpreters());
                    last_other.map_or(0, |index| index + 1).max(runner)
                }
                None => next_of_interpreter(native, runner),
            };
            runners.extend(group.iter().map(|_| runner));
        }
        runners
    }

    fn by_count(&self, native: &[NativeFrame], is_native_whole: bool) -> Vec<usize> {
        let evals = Vec::from_iter((0..native.len()).filter(|index| native[*index].whose == Whose::Eval));
        let count = self.frames.len();
        if !is_native_whole || !self.is_whole {
            return evals.into_iter().chain(std::iter::repeat(native.len())).take(count).collect();
        }
        match evals.len().checked_sub(count) {
            // A call that is just beginning or ending has no Python frame.
            Some(spare) => evals[spare..].into(),
            // Some of that function's code is elsewhere. Only what the innermost frame has called is certain.
            None => vec![evals.first().copied().unwrap_or_else(|| next_of_interpreter(native, 0)); count],
        }
    }
}

fn next_of_interpreter(native: &[NativeFrame], start: usize) -> usize {
    (start..native.len()).find(|index| native[*index].is_interpreters()).unwrap_or(native.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A native frame is a letter and has 100 bytes. `E` runs frames, and `I` is the interpreter's too. The Python frames
    /// are digits, and have these anchors.
    fn joined(minor: u32, native: &str, anchors: &[u64], [is_native_whole, is_whole]: [bool; 2]) -> String {
        let frame = |(index, letter)| NativeFrame {
            sp: 100 * (index as u64 + 1),
            locations_end: index + 1,
            whose: match letter {
                'E' => Whose::Eval,
                'I' => Whose::Interpreter,
                _ => Whose::Other,
            },
        };
        let mut stack = PythonStack::new(Layout::of(minor, false).unwrap(), is_whole);
        stack.frames.extend(
            anchors
                .iter()
                .zip('1'..)
                .map(|(&anchor, digit)| PythonFrame { location: LocationId(digit.into()), anchor }),
        );
        let locations = Vec::from_iter(native.chars().map(|letter| LocationId(letter.into())));
        let joined =
            stack.join(&locations, &Vec::from_iter(native.chars().enumerate().map(frame)), is_native_whole);
        joined.into_iter().filter_map(|location| char::from_u32(location.0)).collect()
    }

    #[test]
    fn an_extension_that_calls_back_stays_between_its_caller_and_its_callee() {
        assert_eq!(joined(12, "aIIbIEm", &[0, 350, 650], [true; 2]), "aI12IbI3Em");
        assert_eq!(joined(8, "aIEbIEm", &[0, 0], [true; 2]), "aI1EbI2Em");
        assert_eq!(joined(8, "EIEbIEm", &[0, 0], [true; 2]), "EI1EbI2Em");
    }

    #[test]
    fn a_cut_native_stack_keeps_all_python_frames_and_a_cut_python_stack_ends_there() {
        assert_eq!(joined(12, "ab", &[0, 950, 1250], [false, true]), "ab123");
        assert_eq!(joined(8, "aEb", &[0, 0], [false, true]), "a1Eb2");
        assert_eq!(joined(12, "aIEm", &[0, 0], [true, false]), "a12");
    }
}
