//! Logs to standard error, one line per event whatever text an event holds.

use std::fmt::{self, Write as _};
use std::io::{self, IsTerminal};

use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::ParseError;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::debug_fn;

use crate::flags::{Flags, LogFormat};

/// Crates that log for each request or connection, and so start two levels later than ours.
const LIBRARIES: &[&str] = &["h2", "hyper", "kube", "mio", "rustls", "tokio", "tonic", "tower"];

/// Why logging could not start.
#[derive(Debug, thiserror::Error)]
pub enum LoggingError {
    /// `RUST_LOG` is malformed.
    #[error("invalid RUST_LOG; expected a level such as debug, or a list such as info,kube=debug")]
    Filter(#[from] ParseError),
    /// Logging was already started.
    #[error("cannot start logging")]
    Install(#[source] Box<dyn std::error::Error + Send + Sync>),
}

/// Starts logging for the process, then warns about the flags that have no effect.
///
/// `RUST_LOG`, if set, replaces `--v`.
pub fn init(flags: &Flags) -> Result<(), LoggingError> {
    install(flags.verbosity, flags.logging_format)?;
    for warning in flags.warnings() {
        tracing::warn!("{warning}");
    }
    Ok(())
}

/// Starts logging as text, for a program that has `--v` but not the other shared flags.
pub fn init_text(verbosity: u32) -> Result<(), LoggingError> {
    install(verbosity, LogFormat::Text)
}

fn install(verbosity: u32, format: LogFormat) -> Result<(), LoggingError> {
    let from_env = std::env::var("RUST_LOG").ok().filter(|filter| !filter.trim().is_empty());
    let filter = EnvFilter::builder().parse(from_env.unwrap_or_else(|| directives(verbosity)))?;
    // Reporting a failed write would go to the same closed stream, and panic.
    let builder =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).log_internal_errors(false);
    match format {
        LogFormat::Json => builder.json().flatten_event(true).try_init(),
        LogFormat::Text => {
            let colour =
                io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
            builder.with_ansi(colour).fmt_fields(escaped_fields()).try_init()
        }
    }
    .map_err(LoggingError::Install)
}

/// Koordinator's chart passes `--v=4` in production, so debugging starts above that.
fn directives(verbosity: u32) -> String {
    let (ours, libraries) = match verbosity {
        0..=4 => ("info", "info"),
        5 => ("debug", "info"),
        6 => ("trace", "info"),
        _ => ("trace", "debug"),
    };
    let libraries: String = LIBRARIES.iter().map(|name| format!(",{name}={libraries}")).collect();
    // kube's own stack logs each failed request, which the caller reports with more context.
    format!("{ours}{libraries},kube_client::client::builder=off")
}

fn escaped_fields() -> impl for<'w> FormatFields<'w> + Send + Sync + 'static {
    debug_fn(|writer, field, value| match field.name() {
        "message" => write!(Escaped(writer), "{value:?}"),
        name => write!(Escaped(writer), "{name}={value:?}"),
    })
    .delimited(" ")
}

/// Writes out the characters that could start a new line or steer a terminal.
struct Escaped<W>(W);

impl<W: fmt::Write> fmt::Write for Escaped<W> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|char| {
            // The ranges are Unicode's line separators and its overrides of text direction.
            if char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                write!(self.0, "{}", char.escape_default())
            } else {
                self.0.write_char(char)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    fn logged(verbosity: u32, log: impl FnOnce()) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let subscriber = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::builder().parse(directives(verbosity)).unwrap())
            .with_writer(Arc::new(file.reopen().unwrap()))
            .with_ansi(false)
            .fmt_fields(escaped_fields())
            .finish();
        tracing::subscriber::with_default(subscriber, log);
        std::fs::read_to_string(file).unwrap()
    }

    #[test]
    fn users_text_cannot_forge_a_line() {
        let text = "é\r\nERROR \x1b[31m\u{2028}";
        let log =
            logged(0, || tracing::info_span!("span", %text).in_scope(|| tracing::info!(%text, "{text}")));
        assert_eq!(log.lines().count(), 1, "{log}");
        assert_eq!(log.matches(r"é\r\nERROR \u{1b}[31m\u{2028}").count(), 3, "{log}");
    }

    #[test]
    fn debugging_starts_at_five_and_libraries_at_seven() {
        for (verbosity, lines) in [(0, 1), (4, 1), (5, 2), (6, 3), (7, 4)] {
            let log = logged(verbosity, || {
                tracing::info!("ours");
                tracing::debug!("ours");
                tracing::trace!("ours");
                tracing::debug!(target: "hyper_util::client", "theirs");
            });
            assert_eq!(log.lines().count(), lines, "--v={verbosity}: {log}");
        }
    }
}
