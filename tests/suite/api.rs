//! The library, as a caller uses it.

use trace::{
    Comparison, ErrorKind, Grouping, Inputs, Orientation, Query, Retain, TimeBound, View, Weight,
};

use crate::support::root;

#[test]
fn a_query_slices_and_picks() {
    let query = Query::file(root().join("samples/perf.data"))
        .weight(Weight::Samples)
        .thread("store");
    let profile = query
        .since("+2.1s".parse().unwrap())
        .until(TimeBound::AfterStart(2_900_000_000))
        .run()
        .unwrap();
    assert_eq!(
        (
            profile.unit().name(),
            profile.warnings(),
            profile.why_empty()
        ),
        ("samples", &[][..], None)
    );
    let compact = profile
        .functions()
        .into_iter()
        .find(|function| function.name() == "compact")
        .unwrap();
    assert_eq!(
        (compact.self_weight(), compact.total_weight()),
        (0, profile.total())
    );
}

#[test]
fn a_tree_is_walked_parents_first() {
    let profile = Query::bytes("made up", &b"main;a 1\nmain;b;c 2\n"[..])
        .run()
        .unwrap();
    let tree = profile.tree(Orientation::CallersFirst);
    let nodes: Vec<_> = tree
        .walk()
        .map(|node| (node.depth(), node.name(), node.weight()))
        .collect();
    assert_eq!(
        nodes,
        [
            (0, "All", 3),
            (1, "main", 3),
            (2, "b", 2),
            (3, "c", 2),
            (2, "a", 1)
        ]
    );
    let mut folded = Vec::new();
    profile.write_folded(&mut folded).unwrap();
    assert_eq!(folded, b"main;a 1\nmain;b;c 2\n");
}

#[test]
fn errors_say_who_is_at_fault() {
    assert_eq!(
        Query::file("no-such-file").run().unwrap_err().kind(),
        ErrorKind::Input
    );
    assert_eq!(
        "soon".parse::<TimeBound>().unwrap_err().kind(),
        ErrorKind::Usage
    );
    let empty = Query::file(root().join("samples/perf.data"))
        .event("page-faults")
        .run()
        .unwrap();
    assert!(empty.total() == 0 && empty.why_empty().unwrap().contains("cpu-clock"));
}

#[test]
fn a_recording_answers_after_its_file_is_gone() {
    let scratch = crate::support::Scratch::new();
    scratch.write("perf.data", crate::support::read("samples/perf.data"));
    let inputs = Inputs::file(scratch.path("perf.data")).executable(root().join("samples/demo"));
    let recording = trace::load(&inputs, Retain::everything()).unwrap();
    drop(scratch);

    let by_thread = recording
        .view(&View::new().group_by(Grouping::ThreadName))
        .unwrap();
    let parser = &by_thread.sections()[0];
    assert_eq!(
        (parser.name(), parser.functions()[0].label()),
        ("parser", "read_token")
    );
    assert_eq!(
        parser.total(),
        recording
            .view(&View::new().thread("parser"))
            .unwrap()
            .total()
    );

    let second = |start: &str, end: &str| {
        View::new()
            .since(start.parse().unwrap())
            .until(end.parse().unwrap())
    };
    let before = recording.view(&second("+1s", "+2s")).unwrap();
    let after = recording.view(&second("+2s", "+3s")).unwrap();
    assert_eq!(
        Comparison::new(before, after).unwrap().changes()[0].label(),
        "merge_runs"
    );
}

#[test]
fn a_recording_that_kept_one_view_refuses_another() {
    let recording = trace::load(
        &Inputs::file(root().join("samples/perf.data")),
        Retain::only(&View::new()),
    )
    .unwrap();
    assert!(
        recording
            .view(&View::new().focus("validate".parse().unwrap()))
            .unwrap()
            .total()
            > 0
    );
    assert_eq!(
        recording
            .view(&View::new().thread("store"))
            .unwrap_err()
            .kind(),
        ErrorKind::Usage
    );
}

#[test]
fn samples_give_the_stacks_that_folded_text_has() {
    let view = View::new()
        .weight(Weight::Samples)
        .group_by(Grouping::ThreadName);
    let profile = Query::new(Inputs::file(root().join("samples/perf.data")), view)
        .run()
        .unwrap();
    let mut stacks = crate::support::Stacks::new();
    for sample in profile.samples() {
        let mut names: Vec<_> = sample.frames().map(|frame| frame.name()).collect();
        names.push(sample.section());
        names.reverse();
        *stacks.entry(names.join(";")).or_default() += sample.weight() as f64;
    }
    let folded = crate::support::trace("flame -w samples -g thread-name samples/perf.data");
    assert_eq!(stacks, folded.stacks());

    let mut frames = profile.samples().flat_map(|sample| sample.frames());
    let token = frames.find(|frame| frame.name() == "read_token").unwrap();
    assert_eq!((token.module(), token.line()), (Some("demo"), Some(32)));
    assert!(token.file().unwrap().ends_with("demo.c"));
}

#[test]
fn an_error_keeps_its_cause() {
    let error = Query::file("no-such-file").run().unwrap_err();
    let cause = std::error::Error::source(&error).unwrap();
    let kind = cause
        .downcast_ref::<std::io::Error>()
        .map(std::io::Error::kind);
    assert_eq!(kind, Some(std::io::ErrorKind::NotFound));
    assert!(error.to_string().starts_with("no-such-file: "), "{error}");
}

#[test]
fn errors_name_flags_only_on_the_command_line() {
    let inputs = Inputs::file(root().join("samples/perf.data"));
    let mistakes = [
        (
            View::new().weight(Weight::Samples).wakers(true),
            "-w samples --wakers",
            "--wakers",
        ),
        (
            View::new().critical(true).cpu(0),
            "--critical --cpu 0",
            "--cpu",
        ),
        (
            View::new().weight(Weight::Leaked).group_by_label("a"),
            "-w leaked -g label:a",
            "--group-by",
        ),
    ];
    for (view, flags, named) in mistakes {
        let message = Query::new(inputs.clone(), view)
            .run()
            .unwrap_err()
            .to_string();
        assert!(!message.contains("--"), "{message}");
        crate::support::trace(&format!("top {flags} samples/perf.data")).fails(2, named);
    }
    let mixed = Query::file(root().join("samples/perf.data"))
        .and_file(root().join("samples/heaptrack.zst"));
    let message = mixed.run().unwrap_err().to_string();
    assert!(
        message.contains("one input counts") && !message.contains("--"),
        "{message}"
    );
}
