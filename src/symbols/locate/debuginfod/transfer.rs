//! Downloads one file within limits on time and size, over HTTP or from a `file:` URL.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Instant;

use percent_encoding::percent_decode_str;

use super::{DownloadError, DownloadLimits, file_path};
use crate::input::ReadProgress;
use crate::platform::http;

/// A message from the thread that does the transfer.
enum TransferMessage {
    /// The size that the server announces, in bytes, or 0.
    Length(u64),
    Block(Vec<u8>),
    End,
}

/// Downloads `url`, and passes the body to `take` block by block.
pub fn get(
    url: &str,
    limits: DownloadLimits,
    progress: &ReadProgress,
    mut take: impl FnMut(&[u8]) -> Result<(), DownloadError>,
) -> Result<(), DownloadError> {
    let (send, parts) = sync_channel(16);
    let url = url.to_owned();
    // With the transfer on its own thread, a stall at any stage can be timed out, while a slow but
    // steady transfer goes on.
    std::thread::spawn(move || {
        let outcome =
            file_path(&url).map_or_else(|| request(&url, &send), |path| copy(path, &send));
        outcome.unwrap_or_else(|error| drop(send.send(Err(error))));
    });
    let started = Instant::now();
    let mut promised = 0;
    let mut received = 0;
    let outcome = loop {
        let time_left = limits.time.saturating_sub(started.elapsed());
        match parts.recv_timeout(limits.silence.min(time_left)) {
            _ if time_left.is_zero() => {
                break Err(DownloadError::Unreachable(format!(
                    "timed out after {:?}, which DEBUGINFOD_MAXTIME sets",
                    limits.time
                )));
            }
            Ok(Ok(TransferMessage::Length(length))) => {
                promised = length;
                progress.total.fetch_add(length, Relaxed);
            }
            Ok(Ok(TransferMessage::Block(block))) => {
                received += block.len() as u64;
                progress.done.fetch_add(block.len() as u64, Relaxed);
                if let Err(error) = take(&block) {
                    break Err(error);
                }
            }
            Ok(Ok(TransferMessage::End)) => break Ok(()),
            Ok(Err(error)) => break Err(error),
            Err(RecvTimeoutError::Timeout) if time_left < limits.silence => {}
            Err(_) => {
                let silence = limits.silence;
                break Err(DownloadError::Unreachable(format!(
                    "timed out after {silence:?} of silence, which DEBUGINFOD_TIMEOUT sets"
                )));
            }
        }
        if promised.max(received) > limits.bytes {
            let most = limits.bytes;
            break Err(DownloadError::BadReply(format!(
                "it is larger than {most} bytes, which DEBUGINFOD_MAXSIZE sets"
            )));
        }
    };
    // Correct the total to what was received, so that the progress bar ends full.
    progress
        .total
        .fetch_add(received.wrapping_sub(promised), Relaxed);
    outcome
}

fn request(
    url: &str,
    send: &SyncSender<Result<TransferMessage, DownloadError>>,
) -> Result<(), DownloadError> {
    let tls = ureq::tls::TlsConfig::builder()
        .unversioned_rustls_crypto_provider(http::crypto_provider())
        .build();
    let agent = ureq::Agent::from(http::client_settings(url, tls).build());
    let mut reply = agent
        .get(url)
        .call()
        .map_err(|error| DownloadError::Unreachable(error.to_string()))?;
    match reply.status().as_u16() {
        200 => {}
        404 => return Err(DownloadError::NotThere),
        _ => {
            return Err(DownloadError::BadReply(format!(
                "the server answered {}",
                reply.status()
            )));
        }
    }
    let length = reply.body().content_length().unwrap_or(0);
    send_body(length, reply.body_mut().as_reader(), send)
}

/// Reads `FOLDER/buildid/ID/ARTIFACT`, given as the path of a URL.
fn copy(
    encoded: &str,
    send: &SyncSender<Result<TransferMessage, DownloadError>>,
) -> Result<(), DownloadError> {
    let decoded = percent_decode_str(encoded).decode_utf8_lossy();
    // A URL has a slash before the letter of a drive.
    let has_drive = cfg!(windows) && decoded.as_bytes().get(2) == Some(&b':');
    let path = Path::new(&decoded[usize::from(has_drive)..]);
    let folder = path.ancestors().nth(3).unwrap_or(path);
    // A missing folder is worth a warning, unlike a build that the folder lacks.
    folder
        .metadata()
        .map_err(|error| DownloadError::Unreachable(error.to_string()))?;
    let file = File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => DownloadError::NotThere,
        _ => DownloadError::BadReply(error.to_string()),
    })?;
    send_body(
        file.metadata().map_or(0, |metadata| metadata.len()),
        file,
        send,
    )
}

fn send_body(
    length: u64,
    mut body: impl Read,
    send: &SyncSender<Result<TransferMessage, DownloadError>>,
) -> Result<(), DownloadError> {
    let mut part = TransferMessage::Length(length);
    let mut block = vec![0; 1 << 16];
    loop {
        let is_last = matches!(part, TransferMessage::End);
        if send.send(Ok(part)).is_err() || is_last {
            return Ok(());
        }
        part = match body.read(&mut block).map_err(|error| {
            DownloadError::BadReply(format!("the reply was cut short ({error})"))
        })? {
            0 => TransferMessage::End,
            count => TransferMessage::Block(block[..count].to_vec()),
        };
    }
}
