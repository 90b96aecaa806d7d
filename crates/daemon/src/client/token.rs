//! A token in a file, such as a service account's.
//!
//! kube reads the file once a minute. After a token is revoked, that is longer than a Lease lasts.

use std::{
    io,
    path::PathBuf,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use http::{HeaderValue, Request, header::AUTHORIZATION};
use kube::config::AuthInfo;

const MAX_AGE: Duration = Duration::from_secs(1);

pub(super) struct TokenFile {
    path: PathBuf,
    last: Mutex<(HeaderValue, Instant)>,
}

impl TokenFile {
    /// Takes the file over if it is the only credential. One that cannot be read is left for kube to report.
    pub(super) fn take_from(auth: &mut AuthInfo) -> Option<Self> {
        let others = [
            auth.token.is_some(),
            auth.password.is_some(),
            auth.exec.is_some(),
            auth.auth_provider.is_some(),
        ];
        let path = PathBuf::from(auth.token_file.as_ref().filter(|_| !others.contains(&true))?);
        let last = Mutex::new((read(&path).ok()?, Instant::now()));
        auth.token_file = None;
        Some(Self { path, last })
    }

    pub(super) fn authorize<B>(&self, request: &mut Request<B>) {
        request.headers_mut().insert(AUTHORIZATION, self.header(Instant::now()));
    }

    /// While the file is missing or being rewritten, the last token stays in use.
    fn header(&self, now: Instant) -> HeaderValue {
        let (header, read_at) = &mut *self.last.lock().unwrap_or_else(PoisonError::into_inner);
        if now.saturating_duration_since(*read_at) >= MAX_AGE {
            *read_at = now;
            if let Ok(fresh) = read(&self.path) {
                *header = fresh;
            }
        }
        header.clone()
    }
}

fn read(path: &std::path::Path) -> io::Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    let token = Some(text.trim()).filter(|token| !token.is_empty()).ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(io::Error::other)?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_token_is_used_within_a_second_and_an_unusable_one_never() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "first\n").unwrap();
        let mut auth =
            AuthInfo { token_file: Some(file.path().display().to_string()), ..AuthInfo::default() };
        let (token, mut now) = (TokenFile::take_from(&mut auth).unwrap(), Instant::now());
        for (text, expected) in [("", "Bearer first"), ("a\nb", "Bearer first"), ("second", "Bearer second")]
        {
            std::fs::write(&file, text).unwrap();
            now += MAX_AGE;
            assert_eq!(token.header(now), expected);
        }
        drop(file);
        assert_eq!(token.header(now + MAX_AGE), "Bearer second");
    }
}
