//! Runs the real binary, and reads what it prints.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const TRACE: &str = env!("CARGO_BIN_EXE_trace");
/// The flags that find the binaries and the kernel symbols of the recordings in `tests/data`.
pub const NAMES: &str = "--symfs tests/data/perf/symfs --kallsyms tests/data/perf/kallsyms";

/// The weight of each folded stack.
pub type Stacks = BTreeMap<String, f64>;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A file of the repository, unpacked if it is compressed.
pub fn read(path: &str) -> Vec<u8> {
    let bytes = std::fs::read(root().join(path)).unwrap_or_else(|error| panic!("{path}: {error}"));
    let mut plain = Vec::new();
    match bytes[..] {
        [0x1f, 0x8b, ..] => drop(
            flate2::read::GzDecoder::new(&bytes[..])
                .read_to_end(&mut plain)
                .unwrap(),
        ),
        [0x28, 0xb5, ..] => plain = zstd::decode_all(&bytes[..]).unwrap(),
        _ => plain = bytes,
    }
    plain
}

pub fn read_text(path: &str) -> String {
    String::from_utf8(read(path)).unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(bytes).unwrap();
    packer.finish().unwrap()
}

/// `trace` with the words of `line`, in which single quotes group, to run in the repository.
pub fn command(line: &str) -> Command {
    let words = line.split('\'').enumerate().flat_map(|(at, part)| {
        if at % 2 == 1 {
            vec![part]
        } else {
            part.split_whitespace().collect()
        }
    });
    let mut command = Command::new(TRACE);
    command
        .args(words)
        .current_dir(root())
        .env_remove("CLICOLOR_FORCE")
        .stdin(Stdio::null());
    command.env(
        "PERF_BUILDID_DIR",
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("build-ids"),
    );
    command
}

/// Gives `signal` its default action in `command`, even if the tests were started with it ignored,
/// as they are by nohup or as a shell's background job.
#[cfg(unix)]
pub fn unignore_signal(command: &mut Command, signal: i32) -> &mut Command {
    use std::os::unix::process::CommandExt;
    // SAFETY: `signal` may be called between `fork` and `exec`.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, libc::SIG_DFL);
            Ok(())
        })
    }
}

/// How a process ended and what it printed. Its methods are assertions that can be chained: `says`
/// looks in standard error, and `shows` in standard output.
#[derive(Debug)]
pub struct Run {
    pub status: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Run {
    fn from(output: std::process::Output) -> Self {
        let [out, err] = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Self {
            status: output.status.code(),
            bytes: output.stdout,
            out,
            err,
        }
    }
}

pub fn trace(line: &str) -> Run {
    command(line).output().unwrap().into()
}

/// Runs `line`, as the shell splits it, under `ulimit -v kibibytes`.
#[cfg(target_os = "linux")]
pub fn trace_within(kibibytes: u32, line: &str) -> Run {
    let script = format!("ulimit -v {kibibytes} && exec \"$0\" {line}");
    // Each thread takes address space of its own, so their number must not depend on the machine.
    Command::new("sh")
        .args(["-c", &script, TRACE])
        .env("RAYON_NUM_THREADS", "2")
        .output()
        .unwrap()
        .into()
}

/// Runs `trace` with the words of `line`, and with `input` on its standard input.
pub fn fed(line: &str, input: impl AsRef<[u8]>) -> Run {
    let mut child = command(line)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pipe = child.stdin.take().unwrap();
    let input = input.as_ref();
    std::thread::scope(|scope| {
        // A refusal may come before all of the input has been read.
        scope.spawn(move || pipe.write_all(input).ok());
        child.wait_with_output().unwrap().into()
    })
}

/// Parses folded stacks, and sums the weights of those that repeat.
pub fn stacks(folded: &str) -> Stacks {
    let mut all = Stacks::new();
    for (stack, weight) in folded.lines().map(|line| line.rsplit_once(' ').unwrap()) {
        *all.entry(stack.to_owned()).or_default() += weight.parse::<f64>().unwrap();
    }
    all
}

impl Run {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.err.contains(text),
            "standard error lacks {text:?}: {}",
            self.err
        );
        self
    }

    #[track_caller]
    pub fn shows(self, text: &str) -> Self {
        assert!(
            self.out.contains(text),
            "the output lacks {text:?}: {:.2000}\n{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, text: &str) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.err);
        self.says(text)
    }

    #[track_caller]
    pub fn stacks(self) -> Stacks {
        stacks(&self.ok().out)
    }

    /// The weight of the folded stacks that contain `text`.
    #[track_caller]
    pub fn through(&self, text: &str) -> f64 {
        assert_eq!(self.status, Some(0), "{}", self.err);
        stacks(&self.out)
            .iter()
            .filter(|(stack, _)| stack.contains(text))
            .map(|(_, weight)| weight)
            .sum()
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.ok().out).unwrap()
    }
}

/// A folder that is removed at the end of the test.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The path of `name`, quoted for [`command`].
    pub fn word(&self, name: &str) -> String {
        format!("'{}'", self.path(name).display())
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), bytes).unwrap();
        self.word(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self
            .0
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Writes a shell script that can be run.
    #[cfg(unix)]
    pub fn script(&self, name: &str, text: &str) {
        // Another test's child could inherit a file that we had open for writing, which would make
        // it busy.
        let made = Command::new("sh")
            .args([
                "-c",
                "printf '#!/bin/sh\\n%s\\n' \"$1\" >\"$0\" && chmod +x \"$0\"",
            ])
            .arg(self.path(name))
            .arg(text)
            .status();
        assert!(made.unwrap().success());
    }

    /// Builds one of `tests/programs` with the C compiler that Rust itself links with.
    #[cfg(target_os = "linux")]
    pub fn compile(&self, name: &str) -> String {
        let mut cc = Command::new("cc");
        cc.args(["-O0", "-g", "-pthread", "-o"])
            .arg(self.path(name))
            .arg(root().join(format!("tests/programs/{name}.c")));
        assert!(cc.status().unwrap().success());
        self.word(name)
    }
}

/// Returns `is_available`. Every test that leaves out some or all of its checks for want of
/// something on this machine decides that through this function, so that no skip goes unseen.
///
/// If `TRACE_TEST_ALL` is set, as it is in CI, a skip fails the test. Otherwise it is printed.
#[track_caller]
pub fn available(is_available: bool, what: &str) -> bool {
    if !is_available {
        assert!(
            std::env::var_os("TRACE_TEST_ALL").is_none(),
            "this test needs {what}, and TRACE_TEST_ALL forbids skipping it"
        );
        let line = format!(
            "SKIPPED: the checks of {} that need {what} ({})\n",
            std::thread::current().name().unwrap_or("a test"),
            std::panic::Location::caller()
        );
        // The test harness hides what `eprintln!` prints in a test that passes, but not this.
        std::io::stderr().write_all(line.as_bytes()).unwrap();
    }
    is_available
}

/// Whether a program that only some tests need is installed. If not, that is a skip: see
/// [`available`].
#[track_caller]
pub fn has(program: &str) -> bool {
    let is_installed = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file());
    available(is_installed, &format!("the program {program}"))
}

/// The fewest samples that [`assert_three_to_one`] takes. With these, the standard deviation of the
/// share is under 0.01, so the margin is five deviations wide.
#[cfg(target_os = "linux")]
pub const SAMPLES_FOR_A_RATIO: f64 = 4000.0;

/// Asserts that two counts of samples are as three to one. Two to one, a share of 0.67, fails.
#[cfg(target_os = "linux")]
#[track_caller]
pub fn assert_three_to_one(three: f64, one: f64, context: &str) {
    let share = three / (three + one);
    assert!(
        three + one >= SAMPLES_FOR_A_RATIO && (share - 0.75).abs() < 0.05,
        "{three} to {one}: {context}"
    );
}

/// A runner that tries the same `cases` on every machine.
pub fn seeded(cases: u32) -> proptest::test_runner::TestRunner {
    use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 64,
        ..Config::default()
    };
    TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha))
}
