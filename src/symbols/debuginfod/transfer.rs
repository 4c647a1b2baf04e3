//! One HTTP request, within limits.

use std::io::Read;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::time::Instant;

use super::{Limits, Miss};
use crate::http;
use crate::input::Progress;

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
    std::thread::spawn(move || request(&url, &send).unwrap_or_else(|miss| drop(send.send(Err(miss)))));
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
            break Err(Miss::BadReply(format!("it is larger than {most} bytes, which DEBUGINFOD_MAXSIZE sets")));
        }
    };
    // The bar is complete again, however this ended.
    progress.total.fetch_add(received.wrapping_sub(promised), Relaxed);
    outcome
}

fn request(url: &str, send: &SyncSender<Result<Part, Miss>>) -> Result<(), Miss> {
    let tls = ureq::tls::TlsConfig::builder().unversioned_rustls_crypto_provider(http::ciphers()).build();
    let agent = ureq::Agent::from(http::settings(url, tls).build());
    let mut reply = agent.get(url).call().map_err(|error| Miss::Unreachable(error.to_string()))?;
    match reply.status().as_u16() {
        200 => {}
        404 => return Err(Miss::NotThere),
        _ => return Err(Miss::BadReply(format!("the server answered {}", reply.status()))),
    }
    let mut part = Part::Length(reply.body().content_length().unwrap_or(0));
    let mut body = reply.body_mut().as_reader();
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
