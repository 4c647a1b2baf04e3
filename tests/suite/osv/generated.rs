//! Version-3 traces whose truth is known by construction.

pub const MILLISECOND: u64 = 1_000_000;

/// Every tracepoint has one argument, a null pointer.
const TRACEPOINTS: [&str; 7] = [
    "sched_wait",
    "sched_wait_ret",
    "sched_idle",
    "sched_idle_ret",
    "call",
    "call_ret",
    "filler",
];

struct Event {
    time: u64,
    cpu: u32,
    thread: u64,
    tracepoint: &'static str,
    backtrace: Vec<u64>,
}

/// Thread N is called `tN`.
#[derive(Default)]
pub struct Generated(Vec<Event>);

impl Generated {
    /// An event at a time in milliseconds.
    pub fn event(self, time: u64, cpu: u32, thread: u64, tracepoint: &'static str) -> Self {
        self.event_at(time, cpu, thread, tracepoint, &[0x1000, 0x1000 + thread])
    }

    /// An event whose return addresses are one more than `frames`, as they are after a call.
    pub fn event_at(
        mut self,
        time: u64,
        cpu: u32,
        thread: u64,
        tracepoint: &'static str,
        frames: &[u64],
    ) -> Self {
        let backtrace = frames.iter().map(|frame| frame + 1).collect();
        self.0.push(Event {
            time: time * MILLISECOND,
            cpu,
            thread,
            tracepoint,
            backtrace,
        });
        self
    }

    /// Fills the 2 MiB ring of `cpu`, one of two, from `time` on, so that it looks wrapped.
    pub fn wrapped(mut self, time: u64, cpu: u32) -> Self {
        const RECORD_BYTES: u64 = 56;
        for nanosecond in 0..(2 << 20) / RECORD_BYTES - 100 {
            let time = time * MILLISECOND + nanosecond;
            self.0.push(Event {
                time,
                cpu,
                thread: 99,
                tracepoint: "filler",
                backtrace: Vec::new(),
            });
        }
        self
    }

    pub fn bytes(mut self) -> Vec<u8> {
        let mut bytes = [
            &3u32.to_le_bytes()[..],
            &(TRACEPOINTS.len() as u64).to_le_bytes(),
        ]
        .concat();
        for (key, name) in (1u64..).zip(TRACEPOINTS) {
            bytes.extend(key.to_le_bytes());
            for text in [name, "P", "%p"] {
                bytes.extend((text.len() as u16).to_le_bytes());
                bytes.extend(text.as_bytes());
            }
        }
        self.0.sort_by_key(|event| event.time);
        for event in self.0 {
            let key = 1 + TRACEPOINTS
                .iter()
                .position(|&name| name == event.tracepoint)
                .unwrap() as u64;
            bytes.extend([key, event.thread].map(u64::to_le_bytes).concat());
            bytes.extend(format!("{:\0<16}", format!("t{}", event.thread)).as_bytes());
            bytes.extend(event.time.to_le_bytes());
            bytes.extend(event.cpu.to_le_bytes());
            bytes.extend(
                event
                    .backtrace
                    .iter()
                    .chain(&[0, 0])
                    .flat_map(|word| word.to_le_bytes()),
            );
        }
        bytes
    }
}
