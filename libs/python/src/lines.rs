//! Finds an instruction's line in a code object's line table.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum LineFormat {
    /// Up to 3.9: pairs of a step in bytes, and the step in lines that takes effect after those bytes.
    StepsBefore,
    /// 3.10: the same pairs, whose step in lines is for their own bytes.
    StepsAfter,
    /// From 3.11: entries of several forms, which also have columns.
    Locations,
}

/// In 3.10, for instructions that belong to no line.
const NO_LINE: i8 = -128;

impl LineFormat {
    /// An instruction that belongs to no line gets the one before it. `None` if the table ends too soon.
    pub fn line(self, table: &[u8], is_whole_table: bool, first_line: u32, offset: u32) -> Option<u32> {
        let mut line = first_line;
        let mut end = 0_u32;
        if self == Self::Locations {
            for (bytes, lines) in locations(table) {
                line = line.wrapping_add_signed(lines);
                end += bytes;
                if end > offset {
                    return Some(line);
                }
            }
            return None;
        }
        for &[bytes, lines] in table.as_chunks().0 {
            end += u32::from(bytes);
            let line_before = line;
            if self == Self::StepsBefore || lines as i8 != NO_LINE {
                line = line.wrapping_add_signed((lines as i8).into());
            }
            if end > offset {
                return Some(if self == Self::StepsBefore { line_before } else { line });
            }
        }
        // This format has no entry for the last line's bytes.
        (self == Self::StepsBefore && is_whole_table).then_some(line)
    }
}

/// Each entry's length in bytes, and its step in lines. Only an entry's first byte has its top bit set.
fn locations(table: &[u8]) -> impl Iterator<Item = (u32, i32)> {
    table.chunk_by(|_, next| next & 0x80 == 0).filter_map(|entry| {
        let (first, rest) = entry.split_first()?;
        let lines = match first >> 3 & 15 {
            form @ 10..=12 => i32::from(form) - 10,
            13 | 14 => signed_varint(rest),
            _ => 0,
        };
        Some((2 * (u32::from(first & 7) + 1), lines))
    })
}

/// Six bits in each byte, the lowest first, and a seventh that says whether more follow. The lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let mut value = 0;
    for (byte, place) in bytes.iter().zip(0..5) {
        value |= i32::from(byte & 63) << (6 * place);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_steps_forwards_and_back() {
        let lines =
            |format: LineFormat, table| [0, 2, 4, 6].map(|offset| format.line(table, true, 100, offset));
        assert_eq!(
            lines(LineFormat::StepsBefore, &[0, 1, 2, 127, 0, 3, 2, 0xfe]),
            [101, 231, 229, 229].map(Some)
        );
        assert_eq!(
            lines(LineFormat::StepsAfter, &[2, 1, 2, 0x80, 2, 0xfe]),
            [Some(101), Some(101), Some(99), None]
        );
        let table = [0x80 | 11 << 3, 4, 9, 0x80 | 13 << 3, 64 | 8, 3, 0x80 | 14 << 3, 5, 0, 1, 1];
        assert_eq!(lines(LineFormat::Locations, &table), [Some(101), Some(201), Some(199), None]);
    }
}
