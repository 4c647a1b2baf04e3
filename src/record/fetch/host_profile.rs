//! Asks a game's debug port for its `host_profile` histogram: one line of JSON each way.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use crate::diagnostics::{Error, Result};
use crate::model::{SECOND, parse_duration};

/// A real reply has at most 400 rows, in about 10 KiB.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// The parameters that the `host_profile` command takes.
const KEYS: [&str; 8] = [
    "frames", "since", "pass", "top", "frame_lo", "frame_hi", "phase", "callers",
];

/// The reply from `tcp://HOST:PORT?KEY=NUMBER&...`. The key `timeout` is ours, and bounds the whole
/// exchange.
pub fn ask(url: &str) -> Result<Vec<u8>> {
    let place = url.trim_start_matches("tcp://");
    let (address, parameters) = place.split_once('?').unwrap_or((place, ""));
    let mut request = serde_json::json!({ "id": 1, "cmd": "host_profile", "top": 400 });
    let mut timeout = Duration::from_secs(10);
    for parameter in parameters
        .split('&')
        .filter(|parameter| !parameter.is_empty())
    {
        match parameter
            .split_once('=')
            .map(|(key, value)| (key, value, value.parse::<u64>()))
        {
            Some(("timeout", time, _)) => {
                timeout = Duration::from_nanos(parse_duration(time, SECOND)?.max(1))
            }
            Some((key, _, Ok(number))) if KEYS.contains(&key) => request[key] = number.into(),
            _ => {
                return Err(Error::usage(format!(
                    "'{parameter}' is not KEY=NUMBER with one of the keys {}, timeout",
                    KEYS.join(", ")
                )));
            }
        }
    }
    let addresses = address.trim_end_matches('/').to_socket_addrs();
    let addresses = addresses
        .map_err(|error| Error::usage(format!("{error}; write the address as tcp://HOST:PORT")))?;
    let deadline = Instant::now() + timeout;
    let failed = Err(ErrorKind::AddrNotAvailable.into());
    let connected = addresses.fold(failed, |earlier: std::io::Result<_>, address| {
        earlier.or_else(|_| TcpStream::connect_timeout(&address, timeout))
    });
    let stream = connected.map_err(|error| {
        Error::input("cannot connect")
            .caused_by(error)
            .with_hint("check that the program is running with its debug port on")
    })?;
    let reply = exchange(stream, &format!("{request}\n"), deadline).map_err(|error| match error
        .kind()
    {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => Error::input(format!(
            "timed out after {timeout:?} without a whole reply; resume the program, or add \
             timeout=30s"
        )),
        _ => Error::input("the connection failed")
            .caused_by(error)
            .with_hint("check that this is the program's debug port"),
    })?;
    let fault = match serde_json::from_slice::<serde_json::Value>(&reply) {
        _ if reply.len() > MAX_REPLY_BYTES => "is larger than the limit of 1 MiB".to_owned(),
        _ if reply.is_empty() => "is empty".to_owned(),
        Ok(value) if value.get("ok").is_some() => return Ok(reply),
        Ok(_) => "is JSON, but not host_profile's".to_owned(),
        Err(error) => format!("is garbled: it is not JSON ({error})"),
    };
    Err(Error::input(format!(
        "the reply {fault}; check that this is the program's debug port"
    )))
}

/// Reads up to the end of the first line, or just past the limit.
fn exchange(mut stream: TcpStream, request: &str, deadline: Instant) -> std::io::Result<Vec<u8>> {
    stream.write_all(request.as_bytes())?;
    let mut reply = Vec::new();
    let mut block = [0; 1 << 14];
    while reply.len() <= MAX_REPLY_BYTES {
        let left = deadline
            .checked_duration_since(Instant::now())
            .filter(|left| !left.is_zero());
        stream.set_read_timeout(Some(left.ok_or(ErrorKind::TimedOut)?))?;
        let count = stream.read(&mut block)?;
        let end = memchr::memchr(b'\n', &block[..count]);
        reply.extend(&block[..end.unwrap_or(count)]);
        if count == 0 || end.is_some() {
            break;
        }
    }
    Ok(reply)
}
