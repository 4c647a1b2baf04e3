//! Writes JFR chunks, for what a real recording cannot be made to hold.

/// Each in four bytes, which is enough for those here.
pub fn numbers(numbers: &[usize]) -> Vec<u8> {
    let bytes = |&number: &usize| {
        [
            number | 0x80,
            number >> 7 | 0x80,
            number >> 14 | 0x80,
            number >> 21,
        ]
    };
    numbers
        .iter()
        .flat_map(bytes)
        .map(|byte| byte as u8)
        .collect()
}

pub fn string(text: &str) -> Vec<u8> {
    const UTF_8: u8 = 3;
    [&[UTF_8][..], &numbers(&[text.len()]), text.as_bytes()].concat()
}

/// The strings of a chunk's declarations.
#[derive(Default)]
pub struct Declarations(Vec<String>);

impl Declarations {
    fn index(&mut self, text: &str) -> usize {
        self.0.push(text.to_owned());
        self.0.len() - 1
    }

    /// `attributes` are `KEY=VALUE`, with spaces between them.
    pub fn element(&mut self, name: &str, attributes: &str, children: &[Vec<u8>]) -> Vec<u8> {
        let mut head = vec![self.index(name), attributes.matches('=').count()];
        head.extend(
            attributes
                .split_terminator([' ', '='])
                .map(|word| self.index(word)),
        );
        head.push(children.len());
        [numbers(&head), children.concat()].concat()
    }

    pub fn class(&mut self, attributes: &str, fields: &[&str]) -> Vec<u8> {
        let fields: Vec<_> = fields
            .iter()
            .map(|field| self.element("field", field, &[]))
            .collect();
        self.element("class", attributes, &fields)
    }

    pub fn chunk(mut self, classes: &[Vec<u8>], events: &[Vec<u8>]) -> Vec<u8> {
        let metadata = self.element("metadata", "", classes);
        let root = self.element("root", "", &[metadata]);
        let strings = self.0.iter().flat_map(|text| string(text)).collect();
        let mut body = Vec::new();
        for event in [
            &[[numbers(&[0, 0, 0, 0, self.0.len()]), strings, root].concat()],
            events,
        ]
        .concat()
        {
            body.extend(numbers(&[event.len() + 4]));
            body.extend(event);
        }
        let header = [68 + body.len() as u64, 0, 68, 1, 1, 0, 1_000_000_000].map(u64::to_be_bytes);
        [
            b"FLR\0\0\x02\0\0",
            header.as_flattened(),
            &[0, 0, 0, 1],
            &body,
        ]
        .concat()
    }
}

/// An event's class, its time in milliseconds, its thread, its stack, and its other fields.
pub type Event<'a> = (&'a str, usize, usize, usize, &'a [(&'a str, usize)]);

/// A chunk that lasts for ten seconds, with a tick of a millisecond.
#[derive(Default)]
pub struct Chunk<'a> {
    /// In seconds since 1970.
    pub start: u64,
    /// The class of the one frame in each stack, whose method is `run`. Keys count from 1.
    pub classes: &'a [&'a str],
    /// The keys of the threads that were running at its start, and of those that came later.
    pub old_threads: &'a [usize],
    pub new_threads: &'a [usize],
    pub settings: &'a [(&'a str, &'a str)],
    pub events: &'a [Event<'a>],
}

const STRING: usize = 3;
const METHOD: usize = 4;
const STACK: usize = 6;
const CLASS: usize = 7;
const THREAD: usize = 8;
const SETTING: usize = 9;
const FIRST_EVENT: usize = 10;

/// A checkpoint with one pool.
fn checkpoint(class: usize, constants: impl Iterator<Item = Vec<u8>>) -> Vec<u8> {
    let constants: Vec<_> = constants.collect();
    [
        numbers(&[1, 0, 0, 0]),
        vec![0],
        numbers(&[1, class, constants.len()]),
        constants.concat(),
    ]
    .concat()
}

impl Chunk<'_> {
    pub fn bytes(&self) -> Vec<u8> {
        let mut declared = Declarations::default();
        let key = |name: &str, class: usize| format!("name={name} class={class} constantPool=true");
        let [long, text] =
            [2, STRING].map(|class| move |name: &str| format!("name={name} class={class}"));
        let mut class = |id: usize, name: &str, fields: &[String]| {
            declared.class(
                &format!("id={id} name={name}"),
                &fields.iter().map(String::as_str).collect::<Vec<_>>(),
            )
        };
        let mut classes = vec![
            class(2, "long", &[]),
            class(STRING, "java.lang.String", &[]),
            class(METHOD, "Method", &[key("type", CLASS), text("name")]),
            class(5, "Frame", &[key("method", METHOD)]),
            class(
                STACK,
                "Stack",
                &["name=frames class=5 dimension=1".to_owned()],
            ),
            class(CLASS, "java.lang.Class", &[text("name")]),
            class(THREAD, "java.lang.Thread", &[long("osThreadId")]),
            class(
                SETTING,
                "jdk.ActiveSetting",
                &[long("startTime"), text("name"), text("value")],
            ),
        ];
        let setting = |&(name, value): &(&str, &str)| {
            [numbers(&[SETTING, 0]), string(name), string(value)].concat()
        };
        let mut events: Vec<_> = self.settings.iter().map(setting).collect();
        let mut names = Vec::new();
        for &(name, time, thread, stack, fields) in self.events {
            // A stack of 0 stands for a class of event that has none.
            let stack = Some(stack).filter(|&stack| stack > 0);
            if !names.contains(&name) {
                let mut all = vec![long("startTime"), key("eventThread", THREAD)];
                all.extend(stack.map(|_| key("stackTrace", STACK)));
                all.extend(fields.iter().map(|(name, _)| long(name)));
                classes.push(class(FIRST_EVENT + names.len(), name, &all));
                names.push(name);
            }
            let mut values = vec![
                FIRST_EVENT + names.iter().position(|&known| known == name).unwrap(),
                time,
                thread,
            ];
            values.extend(
                stack
                    .into_iter()
                    .chain(fields.iter().map(|&(_, value)| value)),
            );
            events.push(numbers(&values));
        }
        for threads in [self.old_threads, self.new_threads] {
            events.push(checkpoint(
                THREAD,
                threads.iter().map(|&thread| numbers(&[thread, thread])),
            ));
        }
        let keys = || 1..=self.classes.len();
        events.push(checkpoint(
            CLASS,
            keys().map(|key| [numbers(&[key]), string(self.classes[key - 1])].concat()),
        ));
        events.push(checkpoint(
            METHOD,
            keys().map(|key| [numbers(&[key, key]), string("run")].concat()),
        ));
        events.push(checkpoint(STACK, keys().map(|key| numbers(&[key, 1, key]))));
        let mut bytes = declared.chunk(&classes, &events);
        let clock = [self.start * 1_000_000_000, 10_000_000_000, 0, 1000].map(u64::to_be_bytes);
        bytes[32..64].copy_from_slice(clock.as_flattened());
        bytes
    }
}
