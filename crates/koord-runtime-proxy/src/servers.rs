//! The folder in which hook servers announce themselves.
//!
//! It is read for each call that could be hooked. That costs a few system calls per container, and a file is in force
//! from the moment that it exists. A file that turns unreadable keeps its last good contents, so that a
//! half-written one cannot lift `Fail`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use lockstep_runtime_hook_api::{HookServerConfig, Stage};
use serde_json::Value;

const MAX_FILES: usize = 64;
const MAX_FILE_BYTES: u64 = 64 << 10;

pub(crate) struct Servers {
    folder: PathBuf,
    files: Mutex<BTreeMap<PathBuf, Announcement>>,
}

#[derive(Default)]
struct Announcement {
    config: Option<HookServerConfig>,
    /// Logged once for as long as it lasts.
    warning: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum FileError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a regular file of at most {MAX_FILE_BYTES} bytes")]
    Unsuitable,
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl Servers {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder, files: Mutex::default() }
    }

    /// The servers as of now, in the order of their files' names.
    pub(crate) fn read(&self) -> Vec<HookServerConfig> {
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        match self.list() {
            Ok(paths) => {
                for (gone, _) in files.extract_if(.., |path, _| !paths.contains(path)) {
                    tracing::info!("{} is gone; its hook server is no longer called", gone.display());
                }
                for path in paths {
                    files.entry(path.clone()).or_default().refresh(&path);
                }
            }
            Err(error) => {
                tracing::warn!("cannot list {}; keeping its last state: {error}", self.folder.display())
            }
        }
        files.values().filter_map(|file| file.config.clone()).collect()
    }

    fn list(&self) -> io::Result<Vec<PathBuf>> {
        let entries = match fs::read_dir(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            other => other?,
        };
        let mut paths = entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.as_os_str().as_encoded_bytes().ends_with(b"json"));
        paths.sort();
        if paths.len() > MAX_FILES {
            tracing::warn!("reading only the first {MAX_FILES} files in {}", self.folder.display());
            paths.truncate(MAX_FILES);
        }
        Ok(paths)
    }
}

impl Announcement {
    fn refresh(&mut self, path: &Path) {
        let warning = match parse(path) {
            Ok((config, unknown)) => {
                if self.config.as_ref() != Some(&config) {
                    let HookServerConfig { remote_endpoint, failure_policy, runtime_hooks } = &config;
                    let file = path.display();
                    tracing::info!(
                        "{file}: calling {remote_endpoint} at {runtime_hooks:?}, policy {failure_policy}"
                    );
                    self.config = Some(config);
                }
                if unknown.is_empty() {
                    None
                } else {
                    Some(format!("skipping the unknown stages {}", Value::from(unknown)))
                }
            }
            Err(error) if self.config.is_some() => Some(format!("keeping its last good contents: {error}")),
            Err(error) => Some(format!("its hook server is not called: {error}")),
        };
        if warning != self.warning
            && let Some(text) = &warning
        {
            tracing::warn!("{}: {text}", path.display());
        }
        self.warning = warning;
    }
}

/// Returns unknown stages separately. Upstream's agent can list one that only NRI has, which must not void the file.
fn parse(path: &Path) -> Result<(HookServerConfig, Vec<Value>), FileError> {
    // Opening a pipe would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(FileError::Unsuitable);
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    let mut json: Value = serde_json::from_str(&encoding_rs::UTF_8.decode(&bytes).0)?;
    let is_unknown = |stage: &mut Value| stage.as_str().is_some_and(|name| name.parse::<Stage>().is_err());
    let stages = json.get_mut("runtime-hooks").and_then(Value::as_array_mut);
    let unknown = stages.map(|stages| stages.extract_if(.., is_unknown).collect()).unwrap_or_default();
    Ok((serde_json::from_value(json)?, unknown))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn announce(folder: &Path, file: &str, endpoint: &str) {
        let stages = ["PreRemoveRunPodSandbox", "PreCreateContainer"];
        let json = serde_json::json!({"remote-endpoint": endpoint, "failure-policy": "Fail", "runtime-hooks": stages});
        fs::write(folder.join(file), json.to_string()).unwrap();
    }

    fn endpoints(servers: &Servers) -> Vec<String> {
        servers.read().into_iter().map(|server| server.remote_endpoint).collect()
    }

    #[test]
    fn files_count_at_once_and_in_order_of_name() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("later");
        let servers = Servers::new(folder.clone());
        assert_eq!(endpoints(&servers), [""; 0]);
        fs::create_dir(&folder).unwrap();
        for (file, endpoint) in [("b.json", "/b"), ("a.json", "/a"), ("a.json.tmp", "/partial")] {
            announce(&folder, file, endpoint);
        }
        assert_eq!(endpoints(&servers), ["/a", "/b"]);
        assert_eq!(servers.read()[0].runtime_hooks, [Stage::PreCreateContainer]);
        fs::remove_file(folder.join("a.json")).unwrap();
        announce(&folder, "b.json", "/moved");
        assert_eq!(endpoints(&servers), ["/moved"]);
    }

    #[test]
    fn a_file_may_have_a_byte_order_mark() {
        let folder = tempfile::tempdir().unwrap();
        announce(folder.path(), "a.json", "/a");
        let text = format!("\u{feff}{}", fs::read_to_string(folder.path().join("a.json")).unwrap());
        fs::write(folder.path().join("a.json"), &text).unwrap();
        fs::write(
            folder.path().join("b.json"),
            Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)),
        )
        .unwrap();
        assert_eq!(endpoints(&Servers::new(folder.path().to_owned())), ["/a", "/a"]);
    }

    #[test]
    fn a_bad_file_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let servers = Servers::new(folder.path().to_owned());
        announce(folder.path(), "good.json", "/good");
        assert_eq!(endpoints(&servers), ["/good"]);
        fs::write(folder.path().join("good.json"), "{\"remote-").unwrap();
        fs::write(folder.path().join("list.json"), "[]").unwrap();
        announce(folder.path(), "huge.json", &"x".repeat(1 << 20));
        fs::create_dir(folder.path().join("folder.json")).unwrap();
        assert_eq!(endpoints(&servers), ["/good"]);
    }
}
