//! Lines, sections and tables.

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::terminal::{BOLD, DIM, PLAIN, escape, paint};

const GAP: usize = 3;
/// How many rows of a list are shown without `-o wide`.
const MAX_ROWS: usize = 20;

pub(super) struct Cell(pub Style, pub String);

impl<T: ToString> From<T> for Cell {
    fn from(text: T) -> Self {
        Self(PLAIN, text.to_string())
    }
}

pub(super) type Row = Vec<Cell>;

pub(super) fn header<'a>(titles: impl IntoIterator<Item = &'a str>) -> Row {
    titles.into_iter().map(|title| Cell(BOLD, title.into())).collect()
}

/// Each row as a line, with the columns aligned.
pub(super) fn align(rows: &[Row]) -> Vec<String> {
    let width = |cell: &Cell| escape(&cell.1).width();
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(width(cell));
    }
    let line = |row: &Row| {
        let cells = row.iter().zip(&widths).filter(|(_, column)| **column > 0);
        let painted = |cell: &Cell| if cell.1.is_empty() { String::new() } else { paint(cell.0, &cell.1) };
        let line: String =
            cells.map(|(cell, column)| painted(cell) + &" ".repeat(column - width(cell) + GAP)).collect();
        line.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Text in paragraphs, with one empty line between them.
pub(super) struct Page {
    pub text: String,
    is_wide: bool,
}

impl Page {
    pub(super) fn new(style: super::Style) -> Self {
        Self { text: String::new(), is_wide: style.is_wide() }
    }

    pub(super) fn paragraph(&mut self, style: Style, text: &str) {
        self.gap();
        self.line(style, text);
    }

    pub(super) fn line(&mut self, style: Style, text: &str) {
        self.text += &(paint(style, text) + "\n");
    }

    /// A title over indented rows. Without rows there is no section.
    pub(super) fn section(&mut self, title: &str, rows: Vec<Row>) {
        if !rows.is_empty() {
            self.paragraph(BOLD, title);
            self.rows("  ", rows);
        }
    }

    pub(super) fn table(&mut self, rows: Vec<Row>) {
        self.gap();
        self.text.extend(align(&rows));
    }

    pub(super) fn rows(&mut self, indent: &str, mut rows: Vec<Row>) {
        let left_out = if self.is_wide || rows.len() <= MAX_ROWS + 1 { 0 } else { rows.len() - MAX_ROWS };
        rows.truncate(rows.len() - left_out);
        self.text.extend(align(&rows).into_iter().map(|line| format!("{indent}{line}")));
        if left_out > 0 {
            self.line(DIM, &format!("{indent}and {left_out} more, which -o wide shows"));
        }
    }

    fn gap(&mut self) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
    }
}
