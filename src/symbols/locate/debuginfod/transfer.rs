//! One download within limits, over HTTP or from the folder that a `file:` URL names.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Instant;

use percent_encoding::percent_decode_str;

use super::{Limits, Miss, file_path};
use crate::input::Progress;
use crate::platform::http;

enum Part {
    /// What the server says is to come, or 0.
    Length(u64),
    Block(Vec<u8>),
    End,
}

/// Hands the body of the reply to `take`, block by block.
pub fn get(
    url: &str,
    limits: Limits,
    progress: &Progress,
    mut take: impl FnMut(&[u8]) -> Result<(), Miss>,
) -> Result<(), Miss> {
    let (send, parts) = sync_channel(16);
    let url = url.to_owned();
    // On a thread of its own, silence at any stage can be timed, while a slow but steady transfer goes on.
    std::thread::spawn(move || {
        let outcome =
            file_path(&url).map_or_else(|| request(&url, &send), |path| copy(path, &send));
        outcome.unwrap_or_else(|miss| drop(send.send(Err(miss))));
    });
    let started = Instant::now();
    let mut promised = 0;
    let mut received = 0;
    let outcome = loop {
        let time_left = limits.time.saturating_sub(started.elapsed());
        match parts.recv_timeout(limits.silence.min(time_left)) {
            _ if time_left.is_zero() => {
                break Err(Miss::Unreachable(format!(
                    "timed out after {:?}, which DEBUGINFOD_MAXTIME sets",
                    limits.time
                )));
            }
            Ok(Ok(Part::Length(length))) => {
                promised = length;
                progress.total.fetch_add(length, Relaxed);
            }
            Ok(Ok(Part::Block(block))) => {
                received += block.len() as u64;
                progress.done.fetch_add(block.len() as u64, Relaxed);
                if let Err(miss) = take(&block) {
                    break Err(miss);
                }
            }
            Ok(Ok(Part::End)) => break Ok(()),
            Ok(Err(miss)) => break Err(miss),
            Err(RecvTimeoutError::Timeout) if time_left < limits.silence => {}
            Err(_) => {
                let silence = limits.silence;
                break Err(Miss::Unreachable(format!(
                    "timed out after {silence:?} of silence, which DEBUGINFOD_TIMEOUT sets"
                )));
            }
        }
        if promised.max(received) > limits.bytes {
            let most = limits.bytes;
            break Err(Miss::BadReply(format!(
                "it is larger than {most} bytes, which DEBUGINFOD_MAXSIZE sets"
            )));
        }
    };
    // The bar is complete again, however this ended.
    progress
        .total
        .fetch_add(received.wrapping_sub(promised), Relaxed);
    outcome
}

fn request(url: &str, send: &SyncSender<Result<Part, Miss>>) -> Result<(), Miss> {
    let tls = ureq::tls::TlsConfig::builder()
        .unversioned_rustls_crypto_provider(http::ciphers())
        .build();
    let agent = ureq::Agent::from(http::settings(url, tls).build());
    let mut reply = agent
        .get(url)
        .call()
        .map_err(|error| Miss::Unreachable(error.to_string()))?;
    match reply.status().as_u16() {
        200 => {}
        404 => return Err(Miss::NotThere),
        _ => {
            return Err(Miss::BadReply(format!(
                "the server answered {}",
                reply.status()
            )));
        }
    }
    let length = reply.body().content_length().unwrap_or(0);
    send_body(length, reply.body_mut().as_reader(), send)
}

/// Reads `FOLDER/buildid/ID/ARTIFACT`, given as the path of a URL.
fn copy(encoded: &str, send: &SyncSender<Result<Part, Miss>>) -> Result<(), Miss> {
    let decoded = percent_decode_str(encoded).decode_utf8_lossy();
    // A URL has a slash before the letter of a drive.
    let has_drive = cfg!(windows) && decoded.as_bytes().get(2) == Some(&b':');
    let path = Path::new(&decoded[usize::from(has_drive)..]);
    let folder = path.ancestors().nth(3).unwrap_or(path);
    // A folder that is missing is a mistake to tell of, unlike a build that it lacks.
    folder
        .metadata()
        .map_err(|error| Miss::Unreachable(error.to_string()))?;
    let file = File::open(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Miss::NotThere,
        _ => Miss::BadReply(error.to_string()),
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
    send: &SyncSender<Result<Part, Miss>>,
) -> Result<(), Miss> {
    let mut part = Part::Length(length);
    let mut block = vec![0; 1 << 16];
    loop {
        let is_last = matches!(part, Part::End);
        if send.send(Ok(part)).is_err() || is_last {
            return Ok(());
        }
        part = match body
            .read(&mut block)
            .map_err(|error| Miss::BadReply(format!("the reply was cut short ({error})")))?
        {
            0 => Part::End,
            count => Part::Block(block[..count].to_vec()),
        };
    }
}
