//! Durations in Go's syntax, such as `90s` and `1h30m`.

use std::time::Duration;

/// Why a text is not a usable duration.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    /// It is below zero.
    #[error("must not be negative")]
    Negative,
    /// It breaks the syntax, or is longer than Go's 292 years.
    #[error("must be a duration with a unit, such as 90s or 1h30m")]
    Malformed,
}

/// Reads a duration that is not negative.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    // kube accepts an empty text and numbers after the last unit; Go does not.
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned != "0" && !unsigned.ends_with(['s', 'm', 'h']) {
        return Err(DurationError::Malformed);
    }
    let parsed: kube::core::Duration = text.parse().map_err(|_| DurationError::Malformed)?;
    let duration = Duration::from(parsed);
    if i64::try_from(duration.as_nanos()).is_err() {
        Err(DurationError::Malformed)
    } else if parsed.is_negative() && !duration.is_zero() {
        Err(DurationError::Negative)
    } else {
        Ok(duration)
    }
}

/// Writes a duration as Go does: `10m0s`, `1.5s`, `250ms`.
pub fn format(duration: Duration) -> String {
    let minutes = duration.as_secs() / 60;
    let rest = duration - Duration::from_secs(minutes * 60);
    match (minutes / 60, minutes % 60) {
        _ if duration.is_zero() => "0s".to_owned(),
        (0, 0) => format!("{rest:?}"),
        (0, minutes) => format!("{minutes}m{}s", rest.as_secs_f64()),
        (hours, minutes) => format!("{hours}h{minutes}m{}s", rest.as_secs_f64()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_go_syntax() {
        for (text, written) in
            [("90s", "1m30s"), ("1h30m", "1h30m0s"), ("1.5s", "1.5s"), ("250ms", "250ms"), ("0", "0s")]
        {
            assert_eq!(format(parse(text).unwrap()), written);
        }
    }

    #[test]
    fn refuses_what_go_refuses() {
        for text in ["", "-", "30", "1m30", "s", "1d", "1 s", "9999999h", "infs"] {
            assert_eq!(parse(text), Err(DurationError::Malformed), "{text:?}");
        }
        assert_eq!(parse("-1s"), Err(DurationError::Negative));
    }
}
