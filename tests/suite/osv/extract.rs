//! `extract`, with scripts that stand in for gdb, and with gdb itself where it is installed.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::time::Duration;

use crate::support::{Run, Scratch, command, root};

/// The start of a script that stands in for gdb. It saves a trace, as gdb does even after most
/// failures.
const SAVE: &str = r#"for last; do :; done; file=${last#osv trace save }; echo new >"$file""#;

/// `extract` in `folder`, with the script `gdb` of `tools`.
fn extractor(tools: &Scratch, folder: &Scratch) -> Command {
    let mut extract = command(&format!(
        "extract -e '{}'",
        root().join("samples/demo").display()
    ));
    extract.current_dir(folder.path("")).env(
        "PATH",
        format!("{}:/usr/bin:/bin", tools.path("").display()),
    );
    extract
}

#[test]
fn the_last_line_gives_the_real_cause_and_the_old_trace_stays() {
    let [tools, folder] = [(); 2].map(|()| Scratch::new());
    folder.write("tracefile", "old");
    let last_line = |said: &str| {
        tools.script("gdb", &format!("{SAVE}; echo '{said}' >&2"));
        let run = Run::from(extractor(&tools, &folder).output().unwrap()).fails(1, said);
        assert_eq!(folder.read("tracefile"), b"old");
        run.err.lines().last().unwrap().to_owned()
    };
    let undefined = r#"Undefined command: "osv".  Try "help"."#;
    assert!(last_line(undefined).ends_with("run this in OSv's folder"));
    assert!(last_line("!!! Could not find any trace data!").contains("boot it with --trace="));
    assert!(last_line("localhost:1234: Connection timed out.").contains("cannot reach the guest"));
    std::fs::create_dir(folder.path("scripts")).unwrap();
    folder.write("scripts/loader.py", "");
    assert!(last_line(undefined).contains("it needs Python support"));
    assert_eq!(folder.names(), ["scripts", "tracefile"]);
}

#[test]
fn a_signal_ends_gdb_and_leaves_nothing_behind() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let [tools, folder] = [(); 2].map(|()| Scratch::new());
        let wait = r#"trap 'touch "$0.detached"; exit' TERM; touch "$0.ready"; for i in $(seq 600); do sleep 0.1; done"#;
        tools.script("gdb", &format!("{SAVE}; {wait}"));
        let mut extract = crate::support::unignore_signal(&mut extractor(&tools, &folder), signal)
            .spawn()
            .unwrap();
        while !tools.path("gdb.ready").exists() {
            assert_eq!(extract.try_wait().unwrap(), None);
            std::thread::sleep(Duration::from_millis(10));
        }
        // SAFETY: the call takes no pointers, and the process is our own child.
        unsafe { libc::kill(extract.id() as libc::pid_t, signal) };
        assert_eq!(extract.wait().unwrap().signal(), Some(signal));
        assert_eq!(folder.names(), [""; 0]);
        assert!(tools.path("gdb.detached").exists());
    }
}

/// Like OSv's script, it evaluates C++ as soon as it has connected, and again to save the trace.
#[cfg(target_os = "linux")]
const LOADER: &str = r#"
class Command(gdb.Command):
    def __init__(self, name, action, is_prefix=False):
        super().__init__(name, gdb.COMMAND_USER, gdb.COMPLETE_NONE, is_prefix)
        self.invoke = lambda argument, from_tty: action(argument)

def evaluate():
    return str(gdb.parse_and_eval("static_cast<int>(true) + 6"))

def connect(_):
    gdb.execute("break main")
    gdb.execute("run")
    evaluate()

def save(path):
    value = evaluate()
    with open(path, "w") as file:
        file.write(value)

Command("connect", connect)
Command("osv", print, True)
Command("osv syms", print)
Command("osv trace", print, True)
Command("osv trace save", save)
"#;

#[cfg(target_os = "linux")]
#[test]
fn gdb_saves_the_trace_of_a_guest_that_stops_in_c_code() {
    if !crate::support::has("gdb") {
        return;
    }
    let folder = Scratch::new();
    let section = r#".pushsection .debug_gdb_scripts, \"MS\", @progbits, 1; .byte 1; .asciz \"scripts/loader.py\""#;
    folder.write(
        "kernel.c",
        format!("__asm__(\"{section}; .popsection\"); int main(void) {{}}"),
    );
    let built = Command::new("cc")
        .args(["-g", "kernel.c", "-o", "loader.elf"])
        .current_dir(folder.path(""))
        .status();
    assert!(built.unwrap().success());
    let extract = || {
        Run::from(
            command("extract -e loader.elf")
                .current_dir(folder.path(""))
                .output()
                .unwrap(),
        )
    };
    extract().fails(1, "run this in OSv's folder");
    std::fs::create_dir(folder.path("scripts")).unwrap();
    folder.write("scripts/loader.py", LOADER);
    extract().ok();
    assert_eq!(folder.read("tracefile"), b"7");
}
