//! The Java heap: the JDK's allocation samples, and async-profiler's live objects.

use super::writer::{Chunk, Event};
use crate::support::{fed, stacks, trace};

const SAMPLE: &str = "jdk.ObjectAllocationSample";
const LIVE: &str = "profiler.LiveObject";

/// Of a program that keeps 40 MB in `hoard` and drops 200 MB in `churn`. `jfr print` lists 68 live
/// objects, each of which was sampled with a weight of 524,287 bytes.
const LIVE_OBJECTS: &str = "tests/data/java/live-objects.jfr.gz";

/// `Threads.java` allocates 40, 20 and 20 MB in these methods. The figures are the sums from `jfr
/// print`, without the three weights of over 300 MB.
#[test]
fn what_threads_allocated_before_the_recording_is_left_out() {
    let run = trace("flame --strict --weight requested tests/data/java/threads.jfr.gz");
    let bytes = ["onOldThread", "onNewThread", "onVirtualThread"].map(|method| run.through(method));
    assert_eq!(bytes, [38_902_144.0, 19_771_584.0, 19_761_568.0]);
    run.says("left out 3 allocation samples with 913198928 bytes");
}

#[test]
fn only_the_earliest_sample_of_an_old_thread_in_a_recording_is_left_out() {
    let events: &[Event] = &[
        (SAMPLE, 20, 5, 1, &[("weight", 1)]),
        (SAMPLE, 10, 5, 1, &[("weight", 1000)]),
        (SAMPLE, 30, 6, 2, &[("weight", 20)]),
        // As `main` in a recording that was dumped from memory after it had returned.
        (SAMPLE, 40, 1, 3, &[("weight", 300)]),
    ];
    let classes = &["Old", "New", "Ended"];
    let chunk = |start, old_threads, new_threads| {
        Chunk {
            start,
            classes,
            old_threads,
            new_threads,
            events,
            ..Chunk::default()
        }
        .bytes()
    };
    let requested = |chunks: &[Vec<u8>]| fed("flame --weight requested", chunks.concat()).stacks();
    let first = chunk(100, &[5], &[6, 1]);
    assert_eq!(
        requested(std::slice::from_ref(&first)),
        stacks("Old.run 1\nNew.run 20")
    );
    let next_chunk = chunk(110, &[5, 6], &[1]);
    assert_eq!(
        requested(&[first.clone(), next_chunk]),
        stacks("Old.run 1002\nNew.run 40\nEnded.run 300")
    );
    let later_recording = chunk(200, &[5, 6], &[1]);
    assert_eq!(
        requested(&[first, later_recording]),
        stacks("Old.run 2\nNew.run 20")
    );
}

#[test]
fn live_objects_weigh_as_much_as_their_allocations() {
    let hoarded = stacks(&format!("Demo.main;Demo.hoard {}", 68 * 524_287));
    for weight in ["live", "leaked"] {
        assert_eq!(
            trace(&format!("flame --weight {weight} {LIVE_OBJECTS}")).stacks(),
            hoarded
        );
    }
    trace(&format!("memory {LIVE_OBJECTS}"))
        .shows("(84.58%, #373) [not freed 0 B] Demo.churn")
        .shows("(15.42%, #68) [not freed 34.00 MiB] Demo.hoard");
    trace(&format!("memory --leaks --fail-above 30MiB {LIVE_OBJECTS}")).fails(3, "");
}

#[test]
fn a_live_object_is_scaled_by_the_interval_and_sliced_by_its_allocation() {
    let events: &[Event] = &[
        (
            LIVE,
            9000,
            1,
            1,
            &[("allocationSize", 16), ("allocationTime", 1000)],
        ),
        (
            LIVE,
            9000,
            1,
            2,
            &[("allocationSize", 5000), ("allocationTime", 3000)],
        ),
        // Its free was not recorded, which does not make it live.
        (
            "profiler.Malloc",
            2000,
            1,
            3,
            &[("address", 64), ("size", 70)],
        ),
    ];
    let settings = &[("alloc", "1024")];
    let file = Chunk {
        classes: &["Small", "Large", "Native"],
        settings,
        events,
        ..Chunk::default()
    }
    .bytes();
    assert_eq!(
        fed("flame --weight live", &file).stacks(),
        stacks("Small.run 1024\nLarge.run 5000")
    );
    assert_eq!(
        fed("flame --weight leaked --until 2", &file).stacks(),
        stacks("Small.run 1024")
    );
    assert_eq!(
        fed("flame --weight requested", &file).stacks(),
        stacks("Native.run 70")
    );
}

#[test]
fn a_full_table_of_live_objects_fails_a_budget() {
    let gate = |count| {
        let events: Vec<Event> = vec![
            (
                LIVE,
                9,
                1,
                1,
                &[("allocationSize", 16), ("allocationTime", 1)]
            );
            count
        ];
        fed(
            "memory --leaks --fail-above 1GiB",
            Chunk {
                classes: &["A"],
                events: &events,
                ..Chunk::default()
            }
            .bytes(),
        )
    };
    gate(1023).ok();
    gate(1024).fails(4, "at most 1024 live objects");
}
