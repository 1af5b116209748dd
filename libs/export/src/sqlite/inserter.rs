//! Inserts rows many at a time, which is about twice as fast as one at a time.

use rusqlite::types::Value;
use rusqlite::{Connection, params_from_iter};

const ROWS_AT_ONCE: usize = 64;

pub struct Inserter<'db> {
    database: &'db Connection,
    table: &'db str,
    width: usize,
    values: Vec<Value>,
    full_batch: String,
}

/// SQLite's integers are signed.
pub fn int(number: impl TryInto<i64>) -> Value {
    Value::Integer(number.try_into().unwrap_or(i64::MAX))
}

pub fn int_or_null(number: Option<impl TryInto<i64>>) -> Value {
    number.map_or(Value::Null, int)
}

impl<'db> Inserter<'db> {
    pub fn new(database: &'db Connection, table: &'db str) -> Self {
        Self { database, table, width: 0, values: Vec::new(), full_batch: String::new() }
    }

    fn statement(&self) -> String {
        let row = format!("({})", vec!["?"; self.width].join(","));
        format!("INSERT INTO {} VALUES {}", self.table, vec![row; self.values.len() / self.width].join(","))
    }

    pub fn add(&mut self, row: impl IntoIterator<Item = Value>) -> rusqlite::Result<()> {
        self.values.extend(row);
        if self.width == 0 {
            self.width = self.values.len();
        }
        if self.values.len() == self.width * ROWS_AT_ONCE {
            if self.full_batch.is_empty() {
                self.full_batch = self.statement();
            }
            self.database.prepare_cached(&self.full_batch)?.execute(params_from_iter(&self.values))?;
            self.values.clear();
        }
        Ok(())
    }

    pub fn finish(self) -> rusqlite::Result<()> {
        if !self.values.is_empty() {
            self.database.execute(&self.statement(), params_from_iter(&self.values))?;
        }
        Ok(())
    }
}
