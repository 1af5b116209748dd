//! A report's rows as cells, before they take the form of a table, CSV or JSON.
//!
//! Cells are made when a row is read, so a table of many rows costs no more than its typed rows.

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

impl Cell {
    pub fn id(id: impl Into<u64>) -> Self {
        Self::Id(id.into())
    }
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

impl From<Vec<String>> for Cell {
    fn from(items: Vec<String>) -> Self {
        Self::List(items)
    }
}

impl<Value: Into<Cell>> From<Option<Value>> for Cell {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Missing, Into::into)
    }
}

#[derive(Clone, Copy)]
pub struct Column {
    /// Its name in CSV and JSON.
    pub key: &'static str,
    /// Aligned text leaves out the columns with no heading.
    pub heading: &'static str,
}

type ReadCell<'run, Row> = Box<dyn Fn(&Row) -> Cell + 'run>;

fn cells<Row>(readers: &[ReadCell<Row>], row: &Row) -> Vec<Cell> {
    readers.iter().map(|read| read(row)).collect()
}

/// The columns of a report, each with the way to read its cell from a row.
pub struct Columns<'run, Row> {
    columns: Vec<Column>,
    readers: Vec<ReadCell<'run, Row>>,
}

impl<'run, Row> Columns<'run, Row> {
    pub fn new() -> Self {
        Self { columns: Vec::new(), readers: Vec::new() }
    }

    pub fn with<Value: Into<Cell>>(
        mut self,
        key: &'static str,
        heading: &'static str,
        read: impl Fn(&Row) -> Value + 'run,
    ) -> Self {
        self.columns.push(Column { key, heading });
        self.readers.push(Box::new(move |row| read(row).into()));
        self
    }
}

/// A sentence under a table, for what its columns leave out.
pub struct Footnote {
    /// It is shown if the row with this index is.
    pub row: usize,
    pub text: String,
}

pub struct Table<'run> {
    pub columns: Vec<Column>,
    pub row_count: usize,
    cells_at: Box<dyn Fn(usize) -> Vec<Cell> + 'run>,
    pub footnotes: Vec<Footnote>,
    /// Stands for all of them where there is no room.
    pub brief_footnote: &'static str,
    /// Aligned text has the columns of text after those of numbers, so that long names push nothing aside.
    pub text_last: bool,
}

impl<'run> Table<'run> {
    pub(crate) fn new<Row: 'run>(columns: Columns<'run, Row>, rows: Vec<Row>) -> Self {
        Self::with_cells(columns.columns, rows.len(), move |index| cells(&columns.readers, &rows[index]))
    }

    /// For rows that are too large to be held all at once.
    pub(crate) fn computed<Row: 'run>(
        columns: Columns<'run, Row>,
        row_count: usize,
        row_at: impl Fn(usize) -> Row + 'run,
    ) -> Self {
        Self::with_cells(columns.columns, row_count, move |index| cells(&columns.readers, &row_at(index)))
    }

    fn with_cells(
        columns: Vec<Column>,
        row_count: usize,
        cells_at: impl Fn(usize) -> Vec<Cell> + 'run,
    ) -> Self {
        let cells_at = Box::new(cells_at);
        Self { columns, row_count, cells_at, footnotes: Vec::new(), brief_footnote: "", text_last: false }
    }

    pub fn rows(&self) -> impl Iterator<Item = Vec<Cell>> {
        (0..self.row_count).map(&self.cells_at)
    }

    /// Gives a column the heading that users know from NVIDIA's tools.
    pub(crate) fn with_heading(mut self, key: &str, heading: &'static str) -> Self {
        for column in self.columns.iter_mut().filter(|column| column.key == key) {
            column.heading = heading;
        }
        self
    }

    pub(crate) fn with_text_last(self) -> Self {
        Self { text_last: true, ..self }
    }

    pub(crate) fn with_brief_footnote(self, brief_footnote: &'static str) -> Self {
        Self { brief_footnote, ..self }
    }

    pub(crate) fn with_footnote(mut self, row: usize, text: impl Into<String>) -> Self {
        self.footnotes.push(Footnote { row, text: text.into() });
        self
    }
}
