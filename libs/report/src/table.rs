//! A report's rows, before they take the form of a table, CSV or JSON.

#[derive(Clone, PartialEq, Debug)]
pub enum Cell {
    Count(u64),
    /// A pid or the like, shown without separators.
    Id(u64),
    /// Shown with one decimal.
    Real(f64),
    Text(String),
    List(Vec<String>),
    /// Not measured, which is not the same as zero.
    Missing,
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        Self::Count(count)
    }
}

impl From<f64> for Cell {
    fn from(real: f64) -> Self {
        Self::Real(real)
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<Value: Into<Cell>> From<Option<Value>> for Cell {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

/// A column's name in CSV and JSON, and its heading in a table. A table leaves out columns with no heading.
pub type Column = (&'static str, &'static str);

#[derive(Default)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
    /// Sentences under a table, for what its columns leave out. Each is about the row with that index.
    pub footnotes: Vec<(usize, String)>,
    /// A table shows the columns of text after those of numbers, so that long names push nothing aside.
    pub text_last: bool,
}

impl Table {
    pub fn new(columns: &[Column], rows: impl IntoIterator<Item = Vec<Cell>>) -> Self {
        Self { columns: columns.to_vec(), rows: rows.into_iter().collect(), ..Self::default() }
    }

    /// Gives a column the heading that users know from NVIDIA's tools.
    pub fn with_heading(mut self, key: &str, heading: &'static str) -> Self {
        self.columns.iter_mut().filter(|column| column.0 == key).for_each(|column| column.1 = heading);
        self
    }

    pub fn with_text_last(self) -> Self {
        Self { text_last: true, ..self }
    }
}
