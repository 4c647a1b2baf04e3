//! A debuginfod client. It downloads files by build id into the cache that elfutils' client uses.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::diagnostics::{Error, Result, SymbolNotice};
use crate::input::ReadProgress;
use crate::symbols::formats::build_id::hex;

#[cfg(feature = "download")]
mod transfer;

/// The kinds of file that a server may have for a build id.
#[derive(Clone, Copy)]
pub enum Artifact {
    Executable,
    DebugData,
}

impl Artifact {
    /// Its name in a URL and in the cache.
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugData => "debuginfo",
        }
    }

    /// Its path in the cache that all debuginfod clients on this machine share.
    pub fn cached_path(self, build_id: &[u8]) -> Option<PathBuf> {
        let folder = |name| {
            std::env::var_os(name)
                .filter(|folder| !folder.is_empty())
                .map(PathBuf::from)
        };
        let caches =
            || folder("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = folder("DEBUGINFOD_CACHE_PATH")
            .or_else(|| Some(caches()?.join("debuginfod_client")))?;
        (!build_id.is_empty()).then(|| cache.join(hex(build_id)).join(self.name()))
    }
}

/// The limits on one request.
#[derive(Debug, Clone, Copy)]
#[cfg_attr(not(feature = "download"), allow(dead_code))]
struct DownloadLimits {
    /// The longest wait for the next bytes.
    silence: Duration,
    /// The longest time for the whole transfer.
    time: Duration,
    /// The largest file.
    bytes: u64,
}

/// The debuginfod servers to ask, in order.
#[derive(Debug)]
#[cfg_attr(not(feature = "download"), allow(dead_code))]
pub struct DebuginfodServers {
    urls: Vec<String>,
    limits: DownloadLimits,
    progress: Arc<ReadProgress>,
    failures: Mutex<ServerFailures>,
}

/// What has gone wrong with the servers so far.
#[derive(Debug, Default)]
struct ServerFailures {
    /// Servers that did not answer, and are not asked again.
    given_up: Vec<String>,
    /// Warnings that have not been passed on to the user yet.
    unreported: Vec<SymbolNotice>,
}

/// Why a request gave no file.
#[cfg_attr(not(feature = "download"), allow(dead_code))]
enum DownloadError {
    /// The server does not have the file.
    NotThere,
    /// This reply is unusable for the reason given, but the server may be asked again.
    BadReply(String),
    /// The server did not answer, and will not be asked again.
    Unreachable(String),
}

/// Reads a limit from an environment variable. As for elfutils' client, 0 means no limit.
fn limit(variable: &str, default: u64) -> Result<u64> {
    let Some(text) = std::env::var_os(variable).filter(|text| !text.is_empty()) else {
        return Ok(default);
    };
    let number = text
        .to_str()
        .and_then(|text| text.trim().parse::<u64>().ok());
    let number = number.ok_or_else(|| {
        Error::usage(format!(
            "{variable} is '{}', not a whole number",
            text.display()
        ))
    })?;
    Ok(if number == 0 { u64::MAX } else { number })
}

/// The path in a `file:` URL, still percent-encoded. As for curl, the URL names no host, or this
/// one.
fn file_path(url: &str) -> Option<&str> {
    let after = |start: &str| {
        let (head, path) = url.split_at_checked(start.len())?;
        (head.eq_ignore_ascii_case(start) && (path.is_empty() || path.starts_with('/')))
            .then_some(path)
    };
    ["file://localhost", "file://127.0.0.1", "file://"]
        .into_iter()
        .find_map(after)
        .or_else(|| after("file:").filter(|path| !path.starts_with("//")))
}

/// Turns a word of `DEBUGINFOD_URLS` into a base URL. elfutils hands the word to curl, for which
/// `host:port` means HTTP.
fn server_url(word: &str) -> String {
    let has_scheme = word.contains("://") || file_path(word).is_some();
    format!(
        "{}{}",
        if has_scheme { "" } else { "http://" },
        word.trim_end_matches('/')
    )
}

impl DebuginfodServers {
    /// The servers in `DEBUGINFOD_URLS`. Downloads are counted in `progress`.
    pub fn from_environment(progress: Arc<ReadProgress>) -> Result<Self> {
        if cfg!(not(feature = "download")) {
            return Err(
                Error::usage("this build cannot download from debuginfod servers")
                    .with_hint("--debuginfod needs the feature `download`"),
            );
        }
        let list = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` may stand between the URLs.
        let urls = list
            .split_whitespace()
            .filter(|word| !word.starts_with("ima:"));
        let urls: Vec<_> = urls.map(server_url).collect();
        if urls.is_empty() {
            return Err(Error::usage("DEBUGINFOD_URLS lists no servers")
                .with_hint("--debuginfod needs their URLs there, with spaces between"));
        }
        let limits = DownloadLimits {
            silence: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", 30)?),
            time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", 600)?),
            bytes: limit("DEBUGINFOD_MAXSIZE", 8 << 30)?,
        };
        Ok(Self {
            urls,
            limits,
            progress,
            failures: Mutex::default(),
        })
    }

    /// Downloads a file into the cache, and returns its path there. The servers are tried in order
    /// until `is_right` accepts a reply.
    pub fn fetch(
        &self,
        build_id: &[u8],
        artifact: Artifact,
        is_right: impl Fn(&std::path::Path) -> bool,
    ) -> Option<PathBuf> {
        let target = artifact.cached_path(build_id)?;
        let failures = || self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        for server in &self.urls {
            if failures().given_up.contains(server) {
                continue;
            }
            let url = format!("{server}/buildid/{}/{}", hex(build_id), artifact.name());
            match self.download(&url, &target, &is_right) {
                Ok(()) => return Some(target),
                Err(DownloadError::NotThere) => {}
                Err(DownloadError::BadReply(cause)) => failures()
                    .unreported
                    .push(SymbolNotice::FailedDownload { url, cause }),
                Err(DownloadError::Unreachable(cause)) => {
                    let mut failures = failures();
                    if !failures.given_up.contains(server) {
                        failures.given_up.push(server.clone());
                        failures.unreported.push(SymbolNotice::FailedDownload {
                            url: server.clone(),
                            cause,
                        });
                    }
                }
            }
        }
        None
    }

    #[cfg(feature = "download")]
    fn download(
        &self,
        url: &str,
        target: &std::path::Path,
        is_right: &dyn Fn(&std::path::Path) -> bool,
    ) -> Result<(), DownloadError> {
        let unwritable =
            |error| DownloadError::BadReply(format!("cannot write {}: {error}", target.display()));
        let folder = target.parent().unwrap_or(target);
        let cache = folder.parent().unwrap_or(folder);
        std::fs::create_dir_all(cache).map_err(unwritable)?;
        let mut draft = tempfile::NamedTempFile::new_in(cache).map_err(unwritable)?;
        transfer::get(url, self.limits, &self.progress, |block| {
            std::io::Write::write_all(&mut draft, block).map_err(unwritable)
        })?;
        if !is_right(draft.path()) {
            return Err(DownloadError::BadReply(
                "the reply is not a file of that build".to_owned(),
            ));
        }
        std::fs::create_dir_all(folder).map_err(unwritable)?;
        draft
            .persist(target)
            .map(drop)
            .map_err(|failure| unwritable(failure.error))
    }

    #[cfg(not(feature = "download"))]
    fn download(
        &self,
        _: &str,
        _: &std::path::Path,
        _: &dyn Fn(&std::path::Path) -> bool,
    ) -> Result<(), DownloadError> {
        Err(DownloadError::NotThere)
    }

    /// Takes the warnings that have been raised since the last call.
    pub fn take_notices(&self) -> Vec<SymbolNotice> {
        std::mem::take(
            &mut self
                .failures
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .unreported,
        )
    }
}
