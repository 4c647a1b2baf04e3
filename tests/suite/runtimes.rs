//! Language runtimes: whose code a frame is, which lines were measured, and Go's line table.

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod go;

use crate::support::{fed, trace};

/// The frames that `--mine` keeps of one folded stack.
#[track_caller]
fn mine(frames: &[&str]) -> String {
    let kept = fed("flame --mine", format!("{} 1\n", frames.join(";"))).ok();
    kept.out.trim_end_matches(" 1\n").to_owned()
}

/// The functions that `--mine` keeps of a `perf script` sample, whose frames each have a module.
#[track_caller]
fn mine_in_modules(frames: &[(&str, &str)]) -> String {
    let mut text = "app 1 1.000000: 1 cycles:\n".to_owned();
    for (name, module) in frames {
        text += &format!("\t1000 {name}+0x1 ({module})\n");
    }
    let kept = fed("flame --mine", text + "\n").ok();
    kept.out.trim_end_matches(" 1\n").to_owned()
}

#[test]
fn the_jdk_is_not_the_users_code_in_any_spelling() {
    for (users, jdks) in [
        (
            "java.util.List App.load(java.lang.String)",
            "boolean java.util.ArrayList.contains(java.lang.Object)",
        ),
        ("void App.<init>()", "void javax.crypto.Cipher.<init>()"),
        ("com.sunny.App.run", "com.sun.crypto.provider.AESCrypt.init"),
        ("io/shop/App.run", "sun/nio/ch/Net.poll_[j]"),
        ("javafx2/App.run", "jdk/internal/misc/Unsafe.park_[i]"),
        ("Lshop/App:::run", "Ljavax/net/SocketFactory:::create"),
    ] {
        assert_eq!(mine(&["Interpreter", users, "itable stub", jdks]), users);
    }
}

#[test]
fn in_a_jvm_only_methods_and_the_users_native_code_are_the_users() {
    let from_async_profiler = [
        "JavaThread::run",
        "java/lang/Thread.run",
        "shop/App.run",
        "a_stub_of_some_later_jdk",
        "Java_java_util_zip_Deflater_deflate",
        "Java_shop_App_hash",
        "OptoRuntime::new_array_C",
    ];
    assert_eq!(
        mine(&from_async_profiler),
        "shop/App.run;Java_shop_App_hash"
    );
    // Without a JVM, such names are those of a program in C++.
    assert_eq!(
        mine(&["Interpreter::run", "Stub::call"]),
        "Interpreter::run;Stub::call"
    );
    let from_perf = [
        ("checksum", "/opt/app/libchecksum.so"),
        ("inflate", "/opt/jdk/lib/libzip.so"),
        ("g1_post_barrier_slow", "/tmp/perf-1.map"),
        ("App.run", "/tmp/perf-1.map"),
        ("JavaMain", "/opt/jdk/lib/server/libjvm.so"),
    ];
    assert_eq!(mine_in_modules(&from_perf), "App.run;checksum");
}

#[test]
fn a_flight_recording_has_only_the_users_methods_as_the_users() {
    let file = "tests/data/java/work.jfr.gz";
    assert!(trace(&format!("flame {file}")).through("java.") > 0.0);
    let stacks = trace(&format!("flame --mine {file}")).stacks();
    let frames = Vec::from_iter(stacks.keys().flat_map(|stack| stack.split(';')));
    let is_users = |frame: &&str| frame.starts_with("Work");
    assert!(frames.iter().any(is_users), "{frames:?}");
    assert!(
        frames
            .iter()
            .all(|frame| is_users(frame) || *frame == "[hidden]"),
        "{frames:?}"
    );
}

#[test]
fn v8_and_node_are_not_the_users_code() {
    let frames = [
        "uv_run",
        "JS:~load node:internal/modules/cjs/loader:9:1",
        "JS:*hot /app/main.js:1:13",
        "BytecodeHandler:Add",
        "Builtin:ArraySort",
        "RegExp:a b+",
        "JS:fib-turbofan",
        "v8::internal::Heap::Scavenge",
    ];
    assert_eq!(mine(&frames), "JS:*hot /app/main.js:1:13;JS:fib-turbofan");
}

#[test]
fn interpreters_are_not_the_users_code_wherever_they_are_installed() {
    for binary in [
        "/opt/py/bin/python3.11",
        "/opt/py/bin/python3.13t",
        "/opt/perl/bin/perl5.36.0",
        "/opt/perl/lib/libperl.so",
        "/usr/lib/x86_64-linux-gnu/perl-base/auto/List/Util/Util.so",
        "/opt/bin/ruby",
        "/usr/sbin/php-fpm8.2",
        "/usr/bin/lua5.4",
        "/usr/bin/luajit-2.1.0-beta3",
        "/usr/bin/bash",
        "/usr/bin/mawk",
    ] {
        let frames = [("evaluate", binary), ("embed", "/opt/bin/node2vec")];
        assert_eq!(mine_in_modules(&frames), "embed", "{binary}");
    }
}

#[test]
fn gos_own_profiles_have_only_the_users_packages_as_the_users() {
    let text = "conns profile: total 1\n1 @ 0x111 0x221 0x331\n\
                #\t0x110\tsort.Slice+0x10\t/opt/sdk/src/sort/slice.go:3\n\
                #\t0x220\tmyapp/internal/x.F+0x20\tmyapp/internal/x/x.go:7\n\
                #\t0x330\truntime.main+0x30\truntime/proc.go:4\n\n";
    assert_eq!(fed("flame --mine", text).ok().out, "myapp/internal/x.F 1\n");
    let file = "tests/data/go/block.pb.gz";
    assert!(trace(&format!("flame {file}")).through("runtime.") > 0.0);
    let kept = trace(&format!("flame --mine {file}"));
    assert_eq!(kept.through("runtime.") + kept.through("sync."), 0.0);
    assert!(kept.through("main.") > 0.0);
}

#[test]
fn where_a_function_is_declared_is_not_a_measured_line() {
    let cpu_profile = |ticks: &str| {
        format!(
            r#"{{"nodes": [{{"id": 1, "hitCount": 5, {ticks} "callFrame":
            {{"functionName": "hot", "url": "main.js", "lineNumber": 6, "columnNumber": 2}}}}]}}"#
        )
    };
    let speedscope = |column: &str| {
        format!(
            r#"{{"$schema": "https://www.speedscope.app/file-format-schema.json",
            "shared": {{"frames": [{{"name": "hot", "file": "main.js",
            "line": 7, "col": {column}}}]}},
            "profiles": [{{"type": "sampled", "name": "", "unit": "none", "startValue": 0,
            "endValue": 5, "samples": [[0]], "weights": [5]}}]}}"#
        )
    };
    let row = |flags: &str, input: &str| {
        fed(&format!("top --format json {flags}"), input).json()["rows"][0].clone()
    };
    for input in [
        "JS:*hot main.js:7:3 5\n",
        &cpu_profile(""),
        &speedscope("3"),
    ] {
        let function = row("", input);
        assert_eq!(
            (&function["file"], &function["line"]),
            (&"main.js".into(), &7.into())
        );
        assert_ne!(row("--by line", input)["line"], 7, "{input}");
        fed("annotate --function hot", input)
            .shows("(no line is known)")
            .says("but not which of its lines ran");
    }
    let measured = cpu_profile(r#""positionTicks": [{"line": 7, "ticks": 5}],"#);
    for input in ["hot (main.py:7) 5\n", &measured, &speedscope("null")] {
        assert_eq!(row("--by line", input)["line"], 7, "{input}");
    }
}
