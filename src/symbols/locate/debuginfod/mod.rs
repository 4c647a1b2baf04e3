//! Asks debuginfod servers for files by build id, and keeps them where other clients do.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use crate::diagnostics::{Error, Result, SymbolNotice};
use crate::input::Progress;
use crate::symbols::formats::build_id::hex;

#[cfg(feature = "download")]
mod transfer;

/// What a server may have for a build id.
#[derive(Clone, Copy)]
pub enum Artifact {
    Executable,
    DebugData,
}

impl Artifact {
    fn name(self) -> &'static str {
        match self {
            Self::Executable => "executable",
            Self::DebugData => "debuginfo",
        }
    }

    /// Where every client on this machine keeps it.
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
struct Limits {
    silence: Duration,
    time: Duration,
    bytes: u64,
}

#[derive(Debug)]
#[cfg_attr(not(feature = "download"), allow(dead_code))]
pub struct Servers {
    urls: Vec<String>,
    limits: Limits,
    progress: Arc<Progress>,
    trouble: Mutex<Trouble>,
}

#[derive(Debug, Default)]
struct Trouble {
    /// Servers that did not answer, and are not asked again.
    given_up: Vec<String>,
    untold: Vec<SymbolNotice>,
}

/// Why a request gave no file.
#[cfg_attr(not(feature = "download"), allow(dead_code))]
enum Miss {
    NotThere,
    /// This reply is of no use, but the next may be.
    BadReply(String),
    Unreachable(String),
}

/// A setting that elfutils' client has too, for which 0 means no limit.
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

/// The path in a `file:` URL, still percent-encoded. As for curl, the URL names no host, or this one.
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

/// A word of `DEBUGINFOD_URLS` as the start of a URL. elfutils hands it to curl, for which `host:port` means HTTP.
fn server_url(word: &str) -> String {
    let has_scheme = word.contains("://") || file_path(word).is_some();
    format!(
        "{}{}",
        if has_scheme { "" } else { "http://" },
        word.trim_end_matches('/')
    )
}

impl Servers {
    /// Those in `DEBUGINFOD_URLS`. Downloads add to `progress`.
    pub fn from_environment(progress: Arc<Progress>) -> Result<Self> {
        if cfg!(not(feature = "download")) {
            return Err(Error::usage(
                "--debuginfod needs the feature `download`, which this build leaves out",
            ));
        }
        let list = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` may stand between the URLs.
        let urls = list
            .split_whitespace()
            .filter(|word| !word.starts_with("ima:"));
        let urls: Vec<_> = urls.map(server_url).collect();
        if urls.is_empty() {
            return Err(Error::usage(
                "--debuginfod needs the servers' URLs in DEBUGINFOD_URLS, with spaces between",
            ));
        }
        let limits = Limits {
            silence: Duration::from_secs(limit("DEBUGINFOD_TIMEOUT", 30)?),
            time: Duration::from_secs(limit("DEBUGINFOD_MAXTIME", 600)?),
            bytes: limit("DEBUGINFOD_MAXSIZE", 8 << 30)?,
        };
        Ok(Self {
            urls,
            limits,
            progress,
            trouble: Mutex::default(),
        })
    }

    /// Downloads a file into the cache, from the first server whose reply `is_right`, and says where it is.
    pub fn fetch(
        &self,
        build_id: &[u8],
        artifact: Artifact,
        is_right: impl Fn(&std::path::Path) -> bool,
    ) -> Option<PathBuf> {
        let target = artifact.cached_path(build_id)?;
        let trouble = || self.trouble.lock().unwrap_or_else(PoisonError::into_inner);
        for server in &self.urls {
            if trouble().given_up.contains(server) {
                continue;
            }
            let url = format!("{server}/buildid/{}/{}", hex(build_id), artifact.name());
            match self.download(&url, &target, &is_right) {
                Ok(()) => return Some(target),
                Err(Miss::NotThere) => {}
                Err(Miss::BadReply(cause)) => trouble()
                    .untold
                    .push(SymbolNotice::FailedDownload { url, cause }),
                Err(Miss::Unreachable(cause)) => {
                    let mut trouble = trouble();
                    if !trouble.given_up.contains(server) {
                        trouble.given_up.push(server.clone());
                        trouble.untold.push(SymbolNotice::FailedDownload {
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
    ) -> Result<(), Miss> {
        let unwritable =
            |error| Miss::BadReply(format!("cannot write {}: {error}", target.display()));
        let folder = target.parent().unwrap_or(target);
        let cache = folder.parent().unwrap_or(folder);
        std::fs::create_dir_all(cache).map_err(unwritable)?;
        let mut draft = tempfile::NamedTempFile::new_in(cache).map_err(unwritable)?;
        transfer::get(url, self.limits, &self.progress, |block| {
            std::io::Write::write_all(&mut draft, block).map_err(unwritable)
        })?;
        if !is_right(draft.path()) {
            return Err(Miss::BadReply(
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
    ) -> Result<(), Miss> {
        Err(Miss::NotThere)
    }

    /// What has gone wrong since the last call.
    pub fn take_notices(&self) -> Vec<SymbolNotice> {
        std::mem::take(
            &mut self
                .trouble
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .untold,
        )
    }
}
