//! What must hold of any profile, on seeded random stacks and slices.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use trace::{Inputs, Orientation, Profile, Query, Retain, TimeBound, View, Weight};

use crate::fixtures::recordings;
use crate::support::{NAMES, Scratch, Stacks, command, read, root, seeded, stacks};

fn folded(profile: &Profile) -> Stacks {
    let mut text = Vec::new();
    profile.write_folded(&mut text).unwrap();
    let text = String::from_utf8(text).unwrap();
    assert!(text.lines().is_sorted(), "{text}");
    stacks(&text)
}

/// The stacks that end at the nodes of a tree, outermost function first.
fn stacks_of_tree(profile: &Profile, orientation: Orientation) -> BTreeMap<Vec<String>, u64> {
    let tree = profile.tree(orientation);
    let mut path = Vec::new();
    let mut found = BTreeMap::new();
    for node in tree.walk().skip(1) {
        path.truncate(node.depth() - 1);
        path.push(node.name().to_owned());
        let mut stack = path.clone();
        if orientation == Orientation::CalleesFirst {
            stack.reverse();
        }
        let in_children: u64 = node.children().map(|child| child.weight()).sum();
        // Different functions with the same name are separate nodes, so a stack may recur.
        *found.entry(stack).or_default() += node.weight() - in_children;
    }
    found.retain(|_, weight| *weight > 0);
    found
}

fn assert_views_agree(profile: &Profile) {
    let total = profile.total();
    assert_eq!(
        profile.tree(Orientation::CalleesFirst).root().weight(),
        total
    );
    assert_eq!(
        profile
            .functions()
            .iter()
            .map(|function| function.self_weight())
            .sum::<u64>(),
        total
    );
    assert_eq!(
        (folded(profile).values().sum::<f64>() * 10f64.powi(profile.unit().decimals() as i32))
            .round(),
        total as f64
    );
    assert_eq!(
        stacks_of_tree(profile, Orientation::CallersFirst),
        stacks_of_tree(profile, Orientation::CalleesFirst)
    );
}

#[test]
fn the_views_of_every_fixture_agree() {
    for path in recordings() {
        // The harness shows this only if an assertion fails, which names no file itself.
        println!("{path}");
        let query = Query::file(root().join(path)).symfs(root().join("tests/data/perf/symfs"));
        assert_views_agree(&query.run().unwrap());
    }
}

#[test]
fn the_views_of_random_stacks_agree() {
    let name = prop::sample::select(vec!["a", "a::b", "a<c>", "ab", "b", "é"]);
    let outcome = seeded(200).run(&vec((vec(name, 1..7), 1..1000u64), 1..40), |lines| {
        let text: String = lines
            .iter()
            .map(|(stack, weight)| format!("{} {weight}\n", stack.join(";")))
            .collect();
        let profile = Query::bytes("random", text.as_bytes()).run().unwrap();
        prop_assert_eq!(folded(&profile), stacks(&text));
        assert_views_agree(&profile);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn adjacent_slices_add_up_to_the_whole() {
    use Weight::{Duration, Idle, Leaked, Period, Requested, Samples, Wait, Wall, Wasted};
    let cases = [
        ("perf.data", Period),
        ("waits.data", Wall),
        ("sched.trace", Wait),
        ("sched.trace", Idle),
        ("sched.trace", Duration),
        ("cpu.trace", Samples),
        ("tracefile", Leaked),
        ("tracefile", Wasted),
        ("heaptrack.zst", Requested),
    ];
    for (name, weight) in cases {
        let query = Query::file(root().join("samples").join(name)).weight(weight);
        let whole = folded(&query.run().unwrap());
        let outcome = seeded(5).run(&(0..=1_000_000_000u64).prop_map(TimeBound::Along), |cut| {
            let mut sum = folded(&query.clone().until(cut).run().unwrap());
            folded(&query.clone().since(cut).run().unwrap())
                .into_iter()
                .for_each(|(stack, weight)| *sum.entry(stack).or_default() += weight);
            prop_assert_eq!(&sum, &whole, "{}", name);
            Ok(())
        });
        outcome.unwrap();
    }
}

#[test]
fn keeping_everything_and_keeping_one_view_give_the_same_answer() {
    use Weight::{Duration, Idle, Leaked, Live, Peak, Period, Temporary, Wait, Wall};
    let cases = [
        ("perf.data", vec![Period]),
        ("waits.data", vec![Wait, Wall]),
        ("sched.trace", vec![Wait, Idle, Duration]),
        ("tracefile", vec![Leaked, Peak]),
        ("heaptrack.zst", vec![Live, Peak, Temporary]),
    ];
    for (name, weights) in cases {
        let inputs = Inputs::file(root().join("samples").join(name));
        let everything = trace::load(&inputs, Retain::everything()).unwrap();
        let along = || 0..=500_000_000u64;
        let outcome = seeded(6).run(
            &(prop::sample::select(weights), along(), along()),
            |(weight, start, length)| {
                let view = View::new()
                    .weight(weight)
                    .since(TimeBound::Along(start))
                    .until(TimeBound::Along(start + length));
                let streamed = trace::load(&inputs, Retain::only(&view))
                    .unwrap()
                    .view(&view)
                    .unwrap();
                let replayed = everything.view(&view).unwrap();
                prop_assert_eq!(folded(&streamed), folded(&replayed), "{}", name);
                prop_assert_eq!(streamed.warnings(), replayed.warnings());
                Ok(())
            },
        );
        outcome.unwrap();
    }
}

#[test]
fn heap_logs_agree_with_a_plain_count() {
    // Kinds with one to five digits, each in a function that is inlined up to eight deep.
    const KINDS: [usize; 6] = [0, 0xa, 0x1f, 0xb0c, 0xffff, 0x10000];
    let mut head = "v 10400 3\ns 1 x\n".to_owned();
    for site in 0..KINDS.len() {
        head += &format!(
            "s 1 {site}\ni 1 0 {} 0 0{}\nt {} 0\n",
            site + 2,
            " 1 0 0".repeat(site * 3 / 2),
            site + 1
        );
    }
    for kind in 0..=KINDS[5] {
        head += &format!(
            "a {:x} {}\n",
            kind % 251 + 1,
            KINDS.iter().position(|&used| used == kind).unwrap_or(0) + 1
        );
    }
    let outcome = seeded(8).run(&vec((0..KINDS.len(), any::<bool>()), 2000), |calls| {
        let mut text = head.clone();
        let mut newest = None;
        let mut live = [0; 6];
        let mut peak = [0; 6];
        let mut temporary = [0; 6];
        for (site, frees) in calls {
            let frees = frees && live[site] > 0;
            let size = KINDS[site] as i64 % 251 + 1;
            text += &format!("{} {:x}\n", if frees { '-' } else { '+' }, KINDS[site]);
            live[site] += if frees { -size } else { size };
            temporary[site] +=
                i64::from(frees && newest.take_if(|newest| *newest == site).is_some());
            newest = if frees { newest } else { Some(site) };
            peak = if live.iter().sum::<i64>() > peak.iter().sum() {
                live
            } else {
                peak
            };
        }
        for (weight, expected) in [
            (Weight::Peak, peak),
            (Weight::Temporary, temporary),
            (Weight::Leaked, live),
        ] {
            let stack = |site: usize| format!("{}{site}", "x;".repeat(site * 3 / 2));
            let expected = (0..6)
                .filter(|&site| expected[site] > 0)
                .map(|site| (stack(site), expected[site] as f64));
            let query = Query::bytes("random", text.as_bytes()).weight(weight);
            prop_assert_eq!(folded(&query.run().unwrap()), expected.collect::<Stacks>());
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn one_thread_and_many_give_the_same_bytes() {
    let scratch = Scratch::new();
    let text = scratch.write(
        "large.txt",
        read("tests/data/text/pid-srcline.txt.gz").repeat(12),
    );
    let folded = scratch.write(
        "large.folded",
        (0..40_000)
            .map(|line| format!("main;f{};g{} 1\n", line % 97, line % 89))
            .collect::<String>(),
    );
    let fleet = format!(
        "{NAMES} tests/data/perf/fp.data tests/data/perf/before.data tests/data/perf/after.data"
    );
    for input in [
        &text,
        &folded,
        &fleet,
        "-e samples/demo tests/data/perf/dwarf.data",
    ] {
        for view in ["prof", "flame", "report", "convert --format pprof"] {
            let run = |threads| {
                command(&format!("{view} {input}"))
                    .env("RAYON_NUM_THREADS", threads)
                    .output()
                    .unwrap()
            };
            let one = run("1");
            let many = run("7");
            assert!(one.status.success() && one == many, "{view} {input}");
        }
    }
}
