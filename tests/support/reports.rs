//! Reads the reports of `--format json`.

use serde_json::Value;

pub struct Reports {
    pub json: Value,
    /// The program's.
    pub stdout: String,
}

impl Reports {
    pub fn parse(json: &str) -> Self {
        Self {
            json: serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json}")),
            stdout: String::new(),
        }
    }

    pub fn rows(&self, report: &str) -> &[Value] {
        self.json[report].as_array().unwrap_or_else(|| panic!("no report {report}"))
    }

    /// The first row whose `column` ends with `text`.
    #[track_caller]
    pub fn row_where(&self, report: &str, column: &str, text: &str) -> &Value {
        let row = self
            .rows(report)
            .iter()
            .find(|row| row[column].as_str().is_some_and(|value| value.ends_with(text)));
        row.unwrap_or_else(|| panic!("no {column} {text:?} in {report}: {:#}", self.json[report]))
    }

    #[track_caller]
    pub fn row(&self, report: &str, name: &str) -> &Value {
        let row = self.rows(report).iter().find(|row| row["name"] == name);
        row.unwrap_or_else(|| panic!("no {name:?} in {report}: {:#}", self.json[report]))
    }

    /// Added up over the rows with this name, so 0 if there is none.
    pub fn calls(&self, report: &str, name: &str) -> u64 {
        self.rows(report)
            .iter()
            .filter(|row| row["name"] == name)
            .map(|row| number(&row["calls"]) as u64)
            .sum()
    }

    /// Of a column, over all rows.
    pub fn sum(&self, report: &str, column: &str) -> f64 {
        self.rows(report).iter().map(|row| number(&row[column])).sum()
    }

    /// The first run's row of `run_info`.
    pub fn info(&self) -> &Value {
        &self.rows("run_info")[0]
    }

    #[track_caller]
    pub fn notes_say(&self, text: &str) {
        assert!(self.info()["notes"].to_string().contains(text), "no {text:?} in {}", self.info()["notes"]);
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// Empty if the row has no text there.
pub fn text<'row>(row: &'row Value, column: &str) -> &'row str {
    row[column].as_str().unwrap_or_default()
}
