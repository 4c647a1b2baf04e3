//! `download`, `extract` and live `host_profile` ports, against servers that the tests start on
//! loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::thread::JoinHandle;

use crate::support::{Scratch, has, read, trace};

/// Answers one connection with `reply`, or with silence. Gives its address, and later the request's
/// first line.
fn serve(reply: Option<Vec<u8>>) -> (String, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let server = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let mut lines = BufReader::new(stream.try_clone().unwrap())
            .lines()
            .map_while(Result::ok);
        let first = lines.next().unwrap();
        if first.starts_with("GET") {
            lines.find(String::is_empty);
        }
        match reply {
            // The client may hang up on a reply that it refuses.
            Some(reply) => drop(stream.write_all(&reply)),
            None => lines.for_each(drop),
        }
        first
    });
    (address, server)
}

/// The address of a port that was ours a moment ago, and is closed.
fn closed_port() -> String {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string()
}

#[test]
fn a_download_works_with_and_without_a_length() {
    let dump = read("tests/data/osv/net.dump.zst");
    for header in [
        format!("Content-Length: {}\r\n", dump.len()),
        "Connection: close\r\n".to_owned(),
    ] {
        let scratch = Scratch::new();
        let (address, server) = serve(Some(
            [format!("HTTP/1.1 200 OK\r\n{header}\r\n").as_bytes(), &dump].concat(),
        ));
        trace(&format!(
            "download -u http://{address}/ --no-verify {}",
            scratch.word("tracefile")
        ))
        .ok()
        .shows("Downloading");
        assert_eq!(server.join().unwrap(), "GET /trace/buffers HTTP/1.1");
        assert!(scratch.read("tracefile") == dump);
    }
}

#[test]
fn a_key_that_is_not_the_certificates_is_refused() {
    if !has("openssl") {
        return;
    }
    let scratch = Scratch::new();
    for name in ["a", "b"] {
        let words = format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        );
        let made = std::process::Command::new("openssl")
            .args(words.split(' '))
            .current_dir(scratch.path(""))
            .output();
        assert!(made.unwrap().status.success());
    }
    let url = format!("https://{}", closed_port().trim_start_matches("http://"));
    for (key, cause) in [
        ("a.key", "check --url"),
        ("b.key", "the key that it was made for"),
    ] {
        let [certificate, key, file] = ["a.pem", key, "tracefile"].map(|name| scratch.word(name));
        let run = trace(&format!(
            "download -u {url} --cert {certificate} --key {key} {file}"
        ))
        .fails(1, cause);
        assert_eq!(run.err.lines().count(), 1);
    }
}

#[test]
fn a_failed_download_leaves_the_old_file() {
    let scratch = Scratch::new();
    let dump = read("tests/data/osv/net.dump.zst");
    let file = scratch.write("tracefile", "old");
    let reply = |head: &str, body: &[u8]| {
        serve(Some(
            [format!("HTTP/1.1 {head}\r\n\r\n").as_bytes(), body].concat(),
        ))
        .0
    };
    for (address, cause) in [
        (reply("404 Not Found\r\nContent-Length: 0", b""), "404"),
        (
            reply("200 OK\r\nContent-Length: 99999", b"TVSO"),
            "cut short",
        ),
        (
            reply("200 OK\r\nConnection: close", &dump[..dump.len() - 5000]),
            "cut short",
        ),
        (
            reply("200 OK\r\nContent-Length: 6", b"<html>"),
            "not an OSv trace",
        ),
        (closed_port(), "check --url"),
    ] {
        assert_eq!(
            trace(&format!("download -u {address} {file}"))
                .fails(1, cause)
                .err
                .lines()
                .count(),
            1
        );
    }
    trace(&format!(
        "download --timeout 200ms -u {} {file}",
        serve(None).0
    ))
    .fails(1, "timed out");
    assert_eq!(
        (scratch.read("tracefile"), scratch.names().len()),
        (b"old".to_vec(), 1)
    );
}

#[test]
fn a_download_replaces_neither_a_program_nor_its_own_key() {
    let scratch = Scratch::new();
    let program = scratch.write("demo", read("samples/demo"));
    let key = scratch.write("key.pem", "secret");
    let download = format!("download -u {}", closed_port());
    trace(&format!("{download} {program}")).fails(2, "is a program");
    trace(&format!("{download} --cert {key} --key {key} {key}")).fails(2, "is an input");
}

#[test]
fn a_mistyped_no_does_not_turn_verification_off() {
    let scratch = Scratch::new();
    let line = format!(
        "download -u {} --no-verify flase {}",
        closed_port(),
        scratch.word("tracefile")
    );
    trace(&line).fails(2, "takes yes or no");
}

#[cfg(unix)]
#[test]
fn extract_drives_gdb_and_shows_its_output_on_failure() {
    let tools = Scratch::new();
    let scratch = Scratch::new();
    let line = format!(
        "extract -e samples/demo -r guest:1234 {}",
        scratch.write("tracefile", "old")
    );
    let extract = || {
        crate::support::Run::from(
            crate::support::command(&line)
                .env("PATH", tools.path(""))
                .output()
                .unwrap(),
        )
    };
    extract().fails(1, "cannot run gdb");
    tools.script("gdb", "echo \"$@\"; exit 1");
    extract().fails(
        1,
        "-ex target remote guest:1234 -ex osv syms -ex osv trace save",
    );
    assert_eq!(scratch.read("tracefile"), b"old");
    tools.script(
        "gdb",
        "for last; do :; done; file=${last#osv trace save }; echo new >\"$file\"; echo names >\"$file.symbols\"",
    );
    extract().ok();
    assert_eq!(
        (
            scratch.read("tracefile"),
            scratch.read("tracefile.symbols"),
            scratch.names().len()
        ),
        (b"new\n".to_vec(), b"names\n".to_vec(), 2)
    );
}

#[test]
fn a_live_port_is_asked_with_the_urls_filters() {
    let (address, server) = serve(Some(read("tests/data/other/reply.json")));
    let table = trace(&format!(
        "top -e tests/data/other/sym.exe --format json tcp://{address}?frames=300&pass=1"
    ))
    .json();
    assert_eq!(
        (&table["total"], &table["rows"][0]["name"]),
        (&1000.into(), &"entry".into())
    );
    let request: serde_json::Value = serde_json::from_str(&server.join().unwrap()).unwrap();
    assert_eq!(
        request,
        serde_json::json!({"id": 1, "cmd": "host_profile", "top": 400, "frames": 300, "pass": 1})
    );
}

#[test]
fn a_bad_live_port_gets_one_line() {
    for (address, cause) in [
        (serve(Some(b"hello\n".to_vec())).0, "garbled"),
        (serve(Some(vec![b' '; 2 << 20])).0, "limit of 1 MiB"),
        (
            serve(Some(b"{\"ok\":false,\"error\":\"busy\"}\n".to_vec())).0,
            "busy",
        ),
        (serve(None).0 + "?timeout=200ms", "timed out"),
        (closed_port(), "cannot connect"),
    ] {
        assert_eq!(
            trace(&format!("top tcp://{address}"))
                .fails(1, cause)
                .err
                .lines()
                .count(),
            1
        );
    }
}
