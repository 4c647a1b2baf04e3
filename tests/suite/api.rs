//! The library, as a caller uses it.

use trace::{ErrorKind, Orientation, Query, TimeBound, Weight};

use crate::support::root;

#[test]
fn a_query_slices_and_picks() {
    let query = Query::file(root().join("samples/perf.data")).weight(Weight::Samples).thread("store");
    let profile = query.since("+2.1s".parse().unwrap()).until(TimeBound::AfterStart(2_900_000_000)).run().unwrap();
    assert_eq!((profile.unit().name(), profile.warnings(), profile.why_empty()), ("samples", &[][..], None));
    let compact = profile.functions().into_iter().find(|function| function.name() == "compact").unwrap();
    assert_eq!((compact.self_weight(), compact.total_weight()), (0, profile.total()));
}

#[test]
fn a_tree_is_walked_parents_first() {
    let profile = Query::bytes("made up", &b"main;a 1\nmain;b;c 2\n"[..]).run().unwrap();
    let tree = profile.tree(Orientation::CallersFirst);
    let nodes: Vec<_> = tree.walk().map(|node| (node.depth(), node.name(), node.weight())).collect();
    assert_eq!(nodes, [(0, "All", 3), (1, "main", 3), (2, "b", 2), (3, "c", 2), (2, "a", 1)]);
    let mut folded = Vec::new();
    profile.write_folded(&mut folded).unwrap();
    assert_eq!(folded, b"main;a 1\nmain;b;c 2\n");
}

#[test]
fn errors_say_who_is_at_fault() {
    assert_eq!(Query::file("no-such-file").run().unwrap_err().kind(), ErrorKind::Input);
    assert_eq!("soon".parse::<TimeBound>().unwrap_err().kind(), ErrorKind::Usage);
    let empty = Query::file(root().join("samples/perf.data")).event("page-faults").run().unwrap();
    assert!(empty.total() == 0 && empty.why_empty().unwrap().contains("cpu-clock"));
}
