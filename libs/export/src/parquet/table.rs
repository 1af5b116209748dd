//! One Parquet file, written a row at a time. Numbers are int64, the one integer that every engine agrees on.

use crate::Destination;
use jtrace_output::Staged;
use jtrace_report::interner::Interner;
use parquet::basic::{Compression, Encoding};
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use std::fs::File;

const GROUP_ROWS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub enum Value<'text> {
    Number(i64),
    Text(&'text str),
    Null,
}

pub fn number<'text>(number: impl TryInto<i64>) -> Value<'text> {
    Value::Number(number.try_into().unwrap_or(i64::MAX))
}

pub fn number_if<'text>(is_known: bool, value: impl TryInto<i64>) -> Value<'text> {
    if is_known { number(value) } else { Value::Null }
}

pub fn text(text: Option<&str>) -> Value<'_> {
    text.map_or(Value::Null, Value::Text)
}

#[derive(Default)]
struct Column<'text> {
    /// For each row, 1 if it has a value.
    presence: Vec<i16>,
    /// Numbers, or indexes into `texts`.
    values: Vec<i64>,
    texts: Option<Interner<&'text str>>,
}

pub struct Table<'text> {
    staged: Staged,
    writer: SerializedFileWriter<File>,
    columns: Vec<Column<'text>>,
}

impl<'text> Table<'text> {
    /// `columns` are names between spaces; those of text end in `$`.
    pub fn create(destination: &Destination, columns: &str) -> anyhow::Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(Default::default()))
            .set_statistics_enabled(EnabledStatistics::Chunk);
        let mut schema = String::new();
        for column in columns.split(' ') {
            schema += &match column.strip_suffix('$') {
                Some(name) => format!("optional binary {name} (STRING);"),
                None => format!("optional int64 {column};"),
            };
            if matches!(column, "start_ns" | "time_ns") {
                properties = properties
                    .set_column_dictionary_enabled(column.into(), false)
                    .set_column_encoding(column.into(), Encoding::DELTA_BINARY_PACKED);
            }
        }
        let staged = destination.stage()?;
        let schema = parse_message_type(&format!("message row {{ {schema} }}"))?;
        let file = staged.file.as_file().try_clone()?;
        let writer = SerializedFileWriter::new(file, schema.into(), properties.build().into())?;
        let column =
            |name: &str| Column { texts: name.ends_with('$').then(Interner::default), ..Column::default() };
        Ok(Self { staged, writer, columns: columns.split(' ').map(column).collect() })
    }

    /// Adds one row, whose values are those of all the `parts` in turn.
    pub fn add(&mut self, parts: &[&[Value<'text>]]) -> anyhow::Result<()> {
        for (column, value) in self.columns.iter_mut().zip(parts.iter().copied().flatten()) {
            column.presence.push((!matches!(value, Value::Null)).into());
            match (value, &mut column.texts) {
                (Value::Number(number), None) => column.values.push(*number),
                (Value::Text(text), Some(texts)) => column.values.push(texts.index(text) as i64),
                (value, _) => debug_assert!(matches!(value, Value::Null), "a value is in the wrong column"),
            }
        }
        if self.columns[0].presence.len() == GROUP_ROWS { self.write_group() } else { Ok(()) }
    }

    fn write_group(&mut self) -> anyhow::Result<()> {
        let mut group = self.writer.next_row_group()?;
        for Column { presence, values, texts } in &mut self.columns {
            let mut writer = group.next_column()?.expect("the schema was made from these columns");
            if let Some(texts) = texts {
                let texts: Vec<ByteArray> =
                    std::mem::take(texts).into_keys().into_iter().map(Into::into).collect();
                let texts: Vec<_> = values.iter().map(|index| texts[*index as usize].clone()).collect();
                writer.typed::<ByteArrayType>().write_batch(&texts, Some(presence), None)?;
            } else {
                writer.typed::<Int64Type>().write_batch(values, Some(presence), None)?;
            }
            writer.close()?;
            presence.clear();
            values.clear();
        }
        group.close()?;
        Ok(())
    }

    pub fn close(mut self) -> anyhow::Result<Staged> {
        if !self.columns[0].presence.is_empty() {
            self.write_group()?;
        }
        self.writer.close()?;
        Ok(self.staged)
    }
}
