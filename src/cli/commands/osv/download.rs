//! `trace download`, which fetches a trace from the REST API of a running OSv guest.
#![cfg_attr(
    not(feature = "download"),
    allow(unused_imports, reason = "without it, the command only refuses")
)]

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::trace_file::announce;
use crate::cli::console::{Console, with_progress};
use crate::cli::guard;
use crate::cli::output::OutputFlags;
use crate::cli::replacement::Replacement;
use crate::diagnostics::{Error, Result};
use crate::model::{RecorderFamily, SECOND, parse_duration};
use crate::profile::View;
#[cfg(feature = "download")]
use crate::record::fetch::download::DownloadRequest;
use crate::recording::{Inputs, Retain, load};

#[derive(clap::Args)]
pub struct DownloadArgs {
    /// The guest's REST API
    #[arg(short, long, default_value = "http://localhost:8000/")]
    url: String,
    /// The client's certificate, in PEM form
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// The client's private key, in PEM form
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The certificate authority to trust, in PEM form
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// Do not check the server's certificate
    #[arg(long, value_name = "yes", num_args = 0..=1, default_missing_value = "yes")]
    no_verify: Option<String>,
    /// Give up when the server has been silent this long; a bare number is seconds
    #[arg(
        long,
        value_name = "TIME",
        default_value = "30s",
        value_parser = |text: &str| parse_duration(text, SECOND)
    )]
    timeout: u64,
    /// The trace to write [default: tracefile]
    tracefile: Option<PathBuf>,
}

#[cfg(not(feature = "download"))]
impl DownloadArgs {
    pub fn run(self, _: &mut Console) -> Result<()> {
        Err(Error::usage(
            "this build leaves out `download`; fetch /trace/buffers with curl",
        ))
    }
}

#[cfg(feature = "download")]
impl DownloadArgs {
    pub fn run(mut self, console: &mut Console) -> Result<()> {
        let verifies = !self.take_no_verify()?;
        let path = self.tracefile.take().unwrap_or("tracefile".into());
        guard::refuse_overwriting_recordings(&path, &[])?;
        guard::refuse_overwriting_other_work(&path, crate::input::formats::osv::is_format)?;
        guard::refuse_overwriting_files(
            &path,
            [&self.cert, &self.key, &self.cacert]
                .into_iter()
                .filter_map(Option::as_deref),
        )?;
        let request = DownloadRequest {
            url: self.url_of_buffers(),
            identity: self.cert.zip(self.key),
            authority: self.cacert,
            verifies,
            timeout: Duration::from_nanos(self.timeout),
        };
        announce(
            console,
            &OutputFlags {
                output: Some(path.clone()),
            },
            &format!("Downloading {}", request.url),
        )?;
        let draft = Replacement::new(&path)?;
        let progress = Arc::default();
        let fetched = with_progress(&progress, || request.fetch(&mut draft.file(), &progress));
        fetched.map_err(|error| error.writing_to(&path))?;
        match problem_with_reply(draft.draft_path()) {
            Some(fault) => Err(Error::input(format!("{}: {fault}", request.url))),
            None => draft.commit(),
        }
    }

    /// Whether `--no-verify` is on. In `trace.py` the flag needs a value. Here it need not have
    /// one, so the word that follows it may be the file.
    fn take_no_verify(&mut self) -> Result<bool> {
        let Some(word) = self.no_verify.take() else {
            return Ok(false);
        };
        match word.to_lowercase().as_str() {
            "yes" | "y" | "true" | "1" | "on" => Ok(true),
            "no" | "n" | "false" | "0" | "off" | "" => Ok(false),
            _ if self.tracefile.is_some() => Err(Error::usage(format!(
                "--no-verify takes yes or no, not '{word}'"
            ))),
            _ => {
                self.tracefile = Some(word.into());
                Ok(true)
            }
        }
    }

    fn url_of_buffers(&self) -> String {
        let scheme = if self.url.contains("://") {
            ""
        } else if self.key.is_some() {
            "https://"
        } else {
            "http://"
        };
        format!("{scheme}{}/trace/buffers", self.url.trim_end_matches('/'))
    }
}

/// What is wrong with the downloaded file, if anything. The server need not send a length, so only
/// reading the reply shows whether all of it came. A pipe or a device cannot be read back.
#[cfg(feature = "download")]
fn problem_with_reply(reply: &Path) -> Option<&'static str> {
    if !reply.is_file() {
        return None;
    }
    let view = View::new();
    match load(&Inputs::file(reply), Retain::summary(&view))
        .and_then(|recording| recording.summary(&view))
    {
        Ok(found) if found.recorder != RecorderFamily::Osv => {
            Some("the reply is not an OSv trace; check --url")
        }
        Ok(found) if found.is_cut_short => Some("the reply was cut short; try again"),
        Ok(_) => None,
        Err(_) => Some("the reply is garbled, or is not an OSv trace; check --url"),
    }
}
