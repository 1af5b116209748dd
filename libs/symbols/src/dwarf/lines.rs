//! One unit's line table.

use super::reader::Reader;
use crate::Binary;
use crate::range_map::RangeMap;
use gimli::{Reader as _, UnitRef};
use std::path::PathBuf;

#[derive(Clone, Copy)]
pub struct Row {
    address: u64,
    pub file: u32,
    pub line: u32,
}

pub struct Lines {
    sequences: RangeMap<Box<[Row]>>,
    pub bytes: usize,
}

impl Lines {
    pub fn read(unit: UnitRef<Reader>, binary: &Binary) -> gimli::Result<Self> {
        let mut sequences = Vec::new();
        let mut sequence = Vec::<Row>::new();
        let mut bytes = 0;
        let mut rows = unit.line_program.clone().map(|program| program.rows());
        while let Some((_, row)) = rows.as_mut().map_or(Ok(None), |rows| rows.next_row())? {
            let address = row.address();
            if !row.end_sequence() {
                sequence.pop_if(|last| last.address == address);
                let line = row.line().map_or(0, |line| line.get() as u32);
                sequence.push(Row { address, file: row.file_index() as u32, line });
                continue;
            }
            // The lines of a function that the linker dropped stay behind, at address 0.
            if let Some(first) = sequence.first().filter(|first| binary.is_code(first.address)) {
                bytes += size_of_val(&sequence[..]);
                sequences.push((first.address..address, sequence[..].into()));
            }
            sequence.clear();
        }
        Ok(Self { sequences: sequences.into_iter().collect(), bytes })
    }

    pub fn at(&self, address: u64) -> Option<Row> {
        let (_, rows) = self.sequences.containing(address).last()?;
        rows[..rows.partition_point(|row| row.address <= address)].last().copied()
    }
}

/// The path of a file in a unit's line table.
pub fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |text: Reader| Some(text.to_string_lossy().ok()?.into_owned());
    let mut path = PathBuf::from(unit.comp_dir.clone().and_then(text).unwrap_or_default());
    // Folder 0 is the compiler's own again.
    if file.directory_index() != 0 || unit.comp_dir.is_none() {
        path.extend(file.directory(header).and_then(|folder| text(unit.attr_string(folder).ok()?)));
    }
    path.push(text(unit.attr_string(file.path_name()).ok()?)?);
    path.into_os_string().into_string().ok()
}
