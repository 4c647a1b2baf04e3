//! `--debuginfod`, against servers that the tests start on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use crate::support::{Run, Scratch, command, read};

const DEMO: &str = "/buildid/b92e5494e30bac05ae062d1cc6389f3c69b1cb88/executable";

struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Sends what `reply` gives for each path, and leaves the connection open.
    fn start(reply: impl Fn(&str) -> Vec<u8> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            let mut open = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let head = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let head: Vec<_> = head.collect();
                let path = head[0].split(' ').nth(1).unwrap();
                requests.lock().unwrap().push(path.to_owned());
                // The client may hang up on a reply that it refuses.
                stream.write_all(&reply(path)).ok();
                open.push(stream);
            }
        });
        server
    }

    /// Has `file` at the paths that end in `ending`.
    fn with(ending: &'static str, file: &'static str) -> Self {
        Self::start(move |path| {
            if path.ends_with(ending) {
                reply("200 OK", &read(file))
            } else {
                reply("404 Not Found", b"")
            }
        })
    }

    fn request_count(&self) -> usize {
        self.requests.lock().unwrap().len()
    }
}

fn reply(status: &str, body: &[u8]) -> Vec<u8> {
    [
        format!(
            "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n",
            body.len()
        )
        .as_bytes(),
        body,
    ]
    .concat()
}

fn run(scratch: &Scratch, urls: &str, settings: &[(&str, &str)], line: &str) -> Run {
    let mut command = command(line);
    command
        .current_dir(scratch.path(""))
        .env("DEBUGINFOD_URLS", urls)
        .env("DEBUGINFOD_CACHE_PATH", scratch.path("cache"));
    command
        .envs(settings.iter().copied())
        .output()
        .unwrap()
        .into()
}

/// A folder with a recording and without its binary.
fn with_recording() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("perf.data", read("samples/perf.data"));
    scratch
}

#[test]
fn servers_are_asked_only_with_the_flag_and_only_once() {
    let scratch = with_recording();
    let empty = Server::with("nothing", "");
    let server = Server::with(DEMO, "samples/demo");
    let urls = format!("{} {}/", empty.url, server.url);
    run(&scratch, &urls, &[], "flame").says("--debuginfod");
    assert_eq!(empty.request_count() + server.request_count(), 0);
    for line in [
        "flame --strict --debuginfod",
        "flame --strict --debuginfod",
        "flame --strict",
    ] {
        assert!(
            run(&scratch, &urls, &[], line).through("validate") > 0.0,
            "{line}"
        );
    }
    assert_eq!(*server.requests.lock().unwrap(), [DEMO]);
    assert_eq!(
        scratch.read(&DEMO.replace("/buildid", "cache")),
        read("samples/demo")
    );
    run(&scratch, "", &[], "flame --debuginfod").fails(2, "DEBUGINFOD_URLS");
}

#[test]
fn a_stripped_binary_gets_its_lines() {
    let scratch = Scratch::new();
    scratch.write("sym", read("tests/data/symbols/elf-debuglink/sym"));
    scratch.write(
        "addresses",
        read("tests/data/symbols/elf-debuglink/addresses.txt"),
    );
    let address = String::from_utf8(scratch.read("addresses"))
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let server = Server::with("/debuginfo", "tests/data/symbols/elf-debuglink/sym.debug");
    run(
        &scratch,
        &server.url,
        &[],
        &format!("symbolize -e sym {address}"),
    )
    .shows("??:0");
    run(
        &scratch,
        &server.url,
        &[],
        &format!("symbolize --debuginfod -e sym {address}"),
    )
    .shows("sym.cpp:");
}

#[test]
fn a_bad_reply_is_reported_and_not_kept() {
    let demo = reply("200 OK", &read("samples/demo"));
    let quickly = [("DEBUGINFOD_TIMEOUT", "1")];
    for (bytes, settings, cause) in [
        (
            reply("200 OK", &read("tests/data/perf/mix-rebuilt")),
            &[][..],
            "not a file of that build",
        ),
        (reply("500 Internal Server Error", b""), &[], "answered 500"),
        (
            demo.clone(),
            &[("DEBUGINFOD_MAXSIZE", "1000")],
            "larger than 1000 bytes",
        ),
        (demo[..2000].to_vec(), &quickly, "DEBUGINFOD_TIMEOUT"),
        (
            Vec::new(),
            &[("DEBUGINFOD_MAXTIME", "1")],
            "DEBUGINFOD_MAXTIME",
        ),
    ] {
        let scratch = with_recording();
        let server = Server::start(move |_| bytes.clone());
        let run = run(&scratch, &server.url, settings, "flame --debuginfod").says(cause);
        assert!(run.through("validate") == 0.0 && !run.err.contains("try --debuginfod"));
        assert_eq!(
            scratch.path("cache").read_dir().unwrap().count(),
            0,
            "{cause}"
        );
    }
}

#[test]
fn a_server_without_a_scheme_is_asked_over_http() {
    let server = Server::with(DEMO, "samples/demo");
    for host in ["127.0.0.1", "localhost"] {
        let urls = server.url.replace("http://127.0.0.1", host);
        assert!(
            run(&with_recording(), &urls, &[], "flame --strict --debuginfod").through("validate")
                > 0.0,
            "{urls}"
        );
    }
    assert_eq!(*server.requests.lock().unwrap(), [DEMO, DEMO]);
}

#[cfg(unix)]
#[test]
fn a_file_url_names_a_folder_that_is_laid_out_as_a_server_is() {
    let store = Scratch::new();
    let file = format!("my symbols{DEMO}");
    std::fs::create_dir_all(store.path(&file).parent().unwrap()).unwrap();
    store.write(&file, read("samples/demo"));
    let root = store.path("").display().to_string();
    let flame = |urls: &str| run(&with_recording(), urls, &[], "flame --debuginfod");
    for start in ["file://", "file://localhost", "FILE:"] {
        // The first folder lacks the build, which is no fault.
        let run = flame(&format!("{start}{root} {start}{root}my%20symbols/"));
        assert!(
            run.through("validate") > 0.0 && !run.err.contains(&root),
            "{start}: {}",
            run.err
        );
    }
    assert_eq!(
        flame(&format!("file://{root}missing"))
            .says("missing")
            .says("No such file")
            .through("validate"),
        0.0
    );
    store.write(&file, read("tests/data/perf/mix-rebuilt"));
    assert_eq!(
        flame(&format!("file://{root}my%20symbols"))
            .says("not a file of that build")
            .through("validate"),
        0.0
    );
}
