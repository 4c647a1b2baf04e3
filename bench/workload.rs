//! What the benchmark records: three threads that make up, print, parse and index nested documents,
//! argv[1] each, at most argv[2] deep. It is recursive and allocates a lot, so its recordings have
//! many distinct stacks.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

enum Value {
    Word(String),
    List(Vec<Value>),
    Table(BTreeMap<String, Value>),
}

fn random(state: &mut u64, below: u64) -> u64 {
    *state = state
        .wrapping_mul(6364136223846793005)
        .wrapping_add(1442695040888963407);
    (*state >> 33) % below
}

fn invent(state: &mut u64, depth: u32) -> Value {
    let count = random(state, 5);
    match random(state, 5) {
        0 | 1 if depth > 0 => Value::List((0..count).map(|_| invent(state, depth - 1)).collect()),
        2 | 3 if depth > 0 => Value::Table(
            (0..count)
                .map(|key| (format!("k{key}"), invent(state, depth - 1)))
                .collect(),
        ),
        _ => Value::Word(format!("w{}", random(state, 5000))),
    }
}

fn print(value: &Value) -> String {
    match value {
        Value::Word(word) => format!("{word} "),
        Value::List(items) => format!("[{}]", items.iter().map(print).collect::<String>()),
        Value::Table(rows) => {
            format!(
                "<{}>",
                rows.iter()
                    .map(|(key, row)| format!("{key} {}", print(row)))
                    .collect::<String>()
            )
        }
    }
}

fn word(text: &mut Peekable<Chars>) -> String {
    text.take_while(|&letter| letter != ' ').collect()
}

fn parse(text: &mut Peekable<Chars>) -> Value {
    use std::iter::from_fn;
    match text.next_if(|letter| "[<".contains(*letter)) {
        Some('[') => {
            Value::List(from_fn(|| text.next_if_eq(&']').is_none().then(|| parse(text))).collect())
        }
        Some(_) => Value::Table(
            from_fn(|| {
                text.next_if_eq(&'>')
                    .is_none()
                    .then(|| (word(text), parse(text)))
            })
            .collect(),
        ),
        None => Value::Word(word(text)),
    }
}

fn index(value: &Value, counts: &mut BTreeMap<String, u32>) {
    match value {
        Value::Word(word) => *counts.entry(word.to_uppercase()).or_default() += 1,
        Value::List(items) => items.iter().for_each(|item| index(item, counts)),
        Value::Table(rows) => rows.values().for_each(|row| index(row, counts)),
    }
}

fn main() {
    let number = |index| {
        std::env::args()
            .nth(index)
            .and_then(|text| text.parse().ok())
            .expect("a count and a depth")
    };
    let (documents, depth): (u32, u32) = (number(1), number(2));
    std::thread::scope(|scope| {
        for mut state in 1..=3 {
            scope.spawn(move || {
                let mut counts = BTreeMap::new();
                for _ in 0..documents {
                    index(
                        &parse(&mut print(&invent(&mut state, depth)).chars().peekable()),
                        &mut counts,
                    );
                }
                std::hint::black_box(counts);
            });
        }
    });
}
