//! Standard output and error. Colours are removed unless they go to a terminal that wants them.

use std::{
    borrow::Cow,
    fmt::Write as _,
    io::{ErrorKind, Write},
};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};

pub(crate) const PLAIN: Style = Style::new();
pub(crate) const BOLD: Style = Style::new().bold();
pub(crate) const DIM: Style = Style::new().dimmed();
pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const WAITING: Style = AnsiColor::Yellow.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default();

/// Whether a character can move the cursor, start an escape sequence, hide, or reorder the text around it.
pub(crate) fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}'
        )
}

pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for character in text.chars() {
        if is_unsafe(character) {
            _ = write!(escaped, "{}", character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped.into()
}

/// Text from anywhere, made safe and styled.
pub(crate) fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", escape(text))
}

/// Returns whether anybody still reads.
pub(crate) fn print(text: &str) -> Result<bool> {
    let mut out = anstream::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the answer"),
    }
}

pub(crate) fn error(error: &anyhow::Error) {
    let mut line = String::new();
    // Libraries often repeat their cause in their own message.
    for cause in error.chain().map(ToString::to_string) {
        if !line.contains(&cause) {
            line += if line.is_empty() { "" } else { ": " };
            line += &cause;
        }
    }
    complain(BAD, "error: ", &line);
}

pub(crate) fn warn(message: &str) {
    complain(WAITING, "warning: ", message);
}

pub(crate) fn remark(message: &str) {
    complain(PLAIN, "", message);
}

fn complain(style: Style, prefix: &str, message: &str) {
    _ = writeln!(anstream::stderr(), "{}{}", paint(style, prefix), escape(message.trim_end()));
}
