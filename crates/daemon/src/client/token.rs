//! A token in a file, such as a service account's.
//!
//! kube's own reload does not do, as a test here shows. It sends the file untrimmed, so that a final newline fails every
//! request. And it keeps a replaced token for 50 s, which after a revocation is longer than a Lease lasts.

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
        if auth.token.is_some()
            || auth.password.is_some()
            || auth.exec.is_some()
            || auth.auth_provider.is_some()
        {
            return None;
        }
        let path = PathBuf::from(auth.token_file.as_ref()?);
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
    let token = text.trim();
    if token.is_empty() {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(io::Error::other)?;
    header.set_sensitive(true);
    Ok(header)
}

#[cfg(test)]
mod tests {
    use kube::client::{Body, ConfigExt};
    use tower::{Layer, ServiceExt};

    use super::*;

    /// If this fails, kube has changed, and may be able to replace this module.
    #[tokio::test]
    async fn kube_itself_fails_on_a_final_newline_and_keeps_a_replaced_token() {
        for (text, expected) in [("first\n", None), ("first", Some("Bearer first"))] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            let mut config = kube::Config::new("https://127.0.0.1:1".parse().unwrap());
            config.auth_info.token_file = Some(file.path().display().to_string());
            let echo = tower::service_fn(async |request: Request<Body>| {
                Ok::<_, tower::BoxError>(http::Response::new(request.headers()[AUTHORIZATION].clone()))
            });
            let service = config.auth_layer().unwrap().unwrap().layer(echo);
            std::fs::write(&file, "second").unwrap();
            let header =
                service.oneshot(Request::new(Body::empty())).await.ok().map(http::Response::into_body);
            assert_eq!(header, expected.map(HeaderValue::from_static));
        }
    }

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
