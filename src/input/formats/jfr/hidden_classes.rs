//! The names of the classes that the JVM generates for lambdas and method handles, which it calls
//! hidden classes.
//!
//! It makes each name unique with an address or an identity hash, and up to JDK 20 it numbers
//! lambdas in the order in which they are first used. All of that differs from run to run, so it is
//! dropped:
//!
//! | Written by | Name |
//! |---|---|
//! | JDK 8 and 11 | `Demo$$Lambda$14/1831932724` |
//! | JFR in JDK 17 | `Demo$$Lambda$14+0x00007f41540420d0/346224929` |
//! | JFR in JDK 21 | `Demo$$Lambda+0x00007f41540420d0/346224929` |
//! | Perf maps, and JFR in JDK 25 | `Demo$$Lambda/0x00007f41540420d0` |
//! | JVMTI agents such as async-profiler | `Demo$$Lambda.0x00007f41540420d0` |
//!
//! The lambdas of one class then share a name. These frames only pass a call on, to a method such
//! as `Demo.lambda$main$0`, which tells them apart.

const SEPARATORS: [char; 3] = ['/', '.', '+'];
const LAMBDA: &str = "$$Lambda";

/// The name of a class without what differs between runs.
pub fn stable_class_name(class: &str) -> &str {
    let suffix = class
        .match_indices(SEPARATORS)
        .map(|(start, _)| start)
        .rev()
        .take(2);
    let start = suffix
        .filter(|&start| start > 0 && after_suffix(&class[start..]) == Some(""))
        .last();
    start.map_or(class, |start| without_lambda_number(&class[..start]))
}

/// A frame's name without what differs between runs, or `None` if it is not a method of a hidden
/// class. Tools write the rest of such a name in many ways, as in `void Demo$$Lambda/0x…0d0.run()`
/// and `LDemo$$Lambda$1/18319;::run`.
///
/// `name` may come from any language, and a number after a dot or a slash is common. So the class
/// must be one that the JDK is known to generate, or the number must be an address of full width.
pub fn stable_method_name(name: &str) -> Option<String> {
    const ADDRESS_LENGTH: usize = "/0x00007f41540420d0".len();
    name.match_indices(SEPARATORS).find_map(|(start, _)| {
        let (class, suffix) = name.split_at(start);
        let method = after_suffix(suffix).filter(|rest| rest.starts_with(['.', ';', ':']))?;
        let class = without_lambda_number(class);
        let is_address =
            suffix[1..].starts_with("0x") && suffix.len() - method.len() >= ADDRESS_LENGTH;
        let is_hidden =
            is_generated_by_jdk(class) || (is_address && class.ends_with(char::is_alphanumeric));
        is_hidden.then(|| [class, method].concat())
    })
}

/// What follows the address, the hash, or both, that `text` starts with.
fn after_suffix(text: &str) -> Option<&str> {
    fn after_number<'a>(text: &'a str, prefix: &str, radix: u32) -> Option<&'a str> {
        let digits = text.strip_prefix(SEPARATORS)?.strip_prefix(prefix)?;
        Some(digits.trim_start_matches(|digit: char| digit.is_digit(radix)))
            .filter(|rest| rest.len() < digits.len())
    }
    let after_address = after_number(text, "0x", 16);
    after_number(after_address.unwrap_or(text), "", 10).or(after_address)
}

fn without_lambda_number(class: &str) -> &str {
    let unnumbered = class
        .trim_end_matches(|digit: char| digit.is_ascii_digit())
        .strip_suffix('$');
    unnumbered
        .filter(|class| class.ends_with(LAMBDA))
        .unwrap_or(class)
}

fn is_generated_by_jdk(class: &str) -> bool {
    // A method handle's class is `LambdaForm$MH`, `LambdaForm$DMH` or the like.
    let is_method_handle = class
        .trim_end_matches(|letter: char| letter.is_ascii_uppercase())
        .ends_with("LambdaForm$");
    is_method_handle || class.ends_with(LAMBDA) || class.ends_with("InjectedInvoker")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_jdk_gives_a_lambda_the_same_stable_name() {
        for suffix in [
            "$14/1831932724",
            "$14+0x00007f41540420d0/346224929",
            "+0x00007f41540420d0/346224929",
            "/0x00007f41540420d0",
            ".0x00007f41540420d0",
        ] {
            let class = format!("Demo$$Lambda{suffix}");
            assert_eq!(stable_class_name(&class), "Demo$$Lambda");
            let method = stable_method_name(&format!("{class}.run"));
            assert_eq!(method.as_deref(), Some("Demo$$Lambda.run"), "{class}");
        }
    }

    #[test]
    fn numbers_in_other_names_are_kept() {
        for name in ["main.func1.2.run", "copy.part.0.cold", "lib/0x1f.run"] {
            assert_eq!(stable_method_name(name), None, "{name}");
        }
    }
}
