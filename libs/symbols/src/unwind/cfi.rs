//! Makes a rule from an unwind entry, of `.eh_frame` or of `.debug_frame`.

use super::rule::{Base, FrameRule, Place, Rule};
use crate::arch;
use gimli::{BaseAddresses, CfaRule, CieOrFde, EndianSlice, LittleEndian};
use gimli::{Operation, Register, RegisterRule, UnwindContext, UnwindExpression, UnwindSection};

pub type Bytes<'data> = EndianSlice<'data, LittleEndian>;
pub type Entry<'data> = gimli::FrameDescriptionEntry<Bytes<'data>>;

pub fn entries<'data, Section: UnwindSection<Bytes<'data>>>(
    section: Section,
    bases: &BaseAddresses,
) -> impl Iterator<Item = Entry<'data>> {
    let mut entries = section.entries(bases);
    std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
        CieOrFde::Fde(partial) => partial.parse(Section::cie_from_offset).ok(),
        CieOrFde::Cie(_) => None,
    })
}

pub fn rule<'data>(
    section: &impl UnwindSection<Bytes<'data>>,
    bases: &BaseAddresses,
    entry: &Entry<'data>,
    address: u64,
) -> Option<Rule> {
    let mut context = UnwindContext::new();
    let row = entry.unwind_info_for_address(section, bases, &mut context, address).ok()?;
    let operations = |expression: &UnwindExpression<usize>| {
        let mut operations = expression.get(section).ok()?.operations(entry.cie().encoding());
        Some(std::iter::from_fn(|| operations.next().ok()?).collect::<Vec<_>>())
    };
    // `Some(None)` means that the register was not saved, and `None` that we cannot follow the rule.
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(None),
        Some(RegisterRule::Offset(offset)) => Some(Some((Base::Cfa, offset.try_into().ok()?))),
        Some(RegisterRule::Expression(expression)) => match operations(&expression)?[..] {
            [Operation::RegisterOffset { register, offset, .. }] => Some(Some(place(register, offset)?)),
            _ => None,
        },
        _ => None,
    };
    let return_register = entry.cie().return_address_register();
    if row.register(return_register) == Some(RegisterRule::Undefined) {
        return Some(Rule::Root);
    }
    let (cfa, indirect) = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => (place(*register, *offset)?, None),
        CfaRule::Expression(expression) => cfa_by_expression(&operations(expression)?, address)?,
    };

    Some(Rule::Frame(FrameRule {
        cfa,
        indirect,
        fp: saved(arch::FP).flatten(),
        return_address: saved(return_register)?,
        is_signal: entry.is_signal_trampoline(),
    }))
}

fn place(register: Register, offset: i64) -> Option<Place> {
    let base = match register {
        arch::SP => Base::Sp,
        arch::FP => Base::Fp,
        _ => return None,
    };
    Some((base, offset.try_into().ok()?))
}

/// The expressions of signal frames, realigned stacks and the PLT.
fn cfa_by_expression(operations: &[Operation<Bytes>], address: u64) -> Option<(Place, Option<i32>)> {
    let (Operation::RegisterOffset { register, offset, .. }, rest) = operations.split_first()? else {
        return None;
    };
    match rest {
        [Operation::Deref { .. }] => Some((place(*register, *offset)?, Some(0))),
        [Operation::Deref { .. }, Operation::PlusConstant { value }] => {
            Some((place(*register, *offset)?, Some(*value as i32)))
        }
        [
            Operation::RegisterOffset { .. },
            _,
            Operation::And,
            Operation::UnsignedConstant { value },
            Operation::Ge,
            ..,
        ] => {
            // An entry of the PLT has 16 bytes, and has pushed a word from this byte on.
            let pushed = if address & 15 >= *value { 8 } else { 0 };
            Some((place(*register, offset.checked_add(pushed)?)?, None))
        }
        _ => None,
    }
}
