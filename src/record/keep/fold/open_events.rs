//! Remembers the events that have begun each thread's current wait or calls. Sent again after the
//! past, they leave a reader waiting for the same ends.

use crate::model::{Catalog, Event, Map, Meaning, StrId, SwitchReason};

/// By thread id, the events that still matter, each with its place among all.
#[derive(Default)]
pub struct OpenEvents {
    threads: Map<u64, Vec<(u64, Event<'static>)>>,
    count: u64,
}

/// The name of the call that `meaning` begins.
fn call_of(meaning: Meaning<'_>) -> Option<StrId> {
    match meaning {
        Meaning::Enter(name, _) => Some(name),
        Meaning::LockWait { call, .. } => call,
        _ => None,
    }
}

fn is_of_switch(meaning: Meaning<'_>) -> bool {
    use Meaning::{Deschedule, SwitchOut, Wake, WakeFrom};
    matches!(
        meaning,
        Deschedule { .. } | SwitchOut(_) | Wake(_) | WakeFrom(..)
    )
}

impl OpenEvents {
    pub fn follow(&mut self, catalog: &Catalog, event: &Event<'_>) {
        let Some(mut meaning) = event.meaning.detached() else {
            return;
        };
        let own_id = catalog[event.thread].id;
        let id = match meaning {
            Meaning::Wake(woken) | Meaning::WakeFrom(_, woken) => woken,
            Meaning::ThreadEnd
            | Meaning::Deschedule {
                why: SwitchReason::Dead,
                ..
            } => {
                return drop(self.threads.remove(&own_id));
            }
            _ => own_id,
        };
        let open = self.threads.entry(id).or_default();
        let has = |test: fn(Meaning<'_>) -> bool| open.iter().any(|(_, one)| test(one.meaning));
        let is_blocked = has(|one| matches!(one, Meaning::SwitchOut(SwitchReason::Blocked)));
        let is_first_wake = has(is_of_switch)
            && !has(|one| matches!(one, Meaning::Wake(_) | Meaning::WakeFrom(..)));
        let mut forget =
            |test: &dyn Fn(Meaning<'_>) -> bool| open.retain(|(_, one)| !test(one.meaning));
        let is_lock_wait = |one: Meaning<'_>| matches!(one, Meaning::LockWait { .. });
        match meaning {
            Meaning::Wake(_) | Meaning::WakeFrom(..) if is_first_wake => {}
            Meaning::Deschedule { .. } => forget(&is_of_switch),
            Meaning::SwitchOut(_) => forget(&|one| matches!(one, Meaning::SwitchOut(_))),
            Meaning::LockWait { .. } => forget(&is_lock_wait),
            // A call whose exits are not recorded would otherwise pile up.
            Meaning::Enter(name, _) => forget(&|one| call_of(one) == Some(name)),
            Meaning::LockRelease {
                call: Some(name), ..
            } => {
                forget(&|one| call_of(one) == Some(name));
                meaning = Meaning::Enter(name, crate::model::SpanClass::Call);
            }
            Meaning::Leave(name, _) => return forget(&|one| call_of(one) == Some(name)),
            Meaning::SwitchIn => {
                let has_exit = |one: Meaning<'_>| {
                    call_of(one).is_some_and(|name| catalog.closable_spans.contains(&name))
                };
                return forget(&|one| {
                    is_of_switch(one) || (is_blocked && is_lock_wait(one) && !has_exit(one))
                });
            }
            _ => return,
        }
        self.count += 1;
        let kept = Event {
            time: event.time,
            thread: event.thread,
            count: 0,
            period: 0,
            meaning,
            ..Event::new(event.kind, event.stack)
        };
        open.push((self.count, kept));
    }

    /// The events of all threads, in order.
    pub fn finish(self, catalog: &Catalog) -> Vec<Event<'static>> {
        let mut all = Vec::from_iter(self.threads.into_values().flatten());
        all.retain(|(_, event)| match event.meaning {
            Meaning::Enter(name, _) => catalog.closable_spans.contains(&name),
            _ => true,
        });
        all.sort_unstable_by_key(|&(place, _)| place);
        all.into_iter().map(|(_, event)| event).collect()
    }
}
