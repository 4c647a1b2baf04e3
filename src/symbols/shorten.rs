//! Short forms of C++ and Rust names: no template arguments, parameters or return types.

const ANONYMOUS: &str = "(anonymous namespace)";
/// The operators of more than one character, the longest first.
const LONG_OPERATORS: [&str; 24] = [
    "<<=", ">>=", "<=>", "->*", "->", "++", "--", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||",
    "+=", "-=", "*=", "/=", "%=", "^=", "&=", "|=", "[]",
];

/// The length of the bracketed text that `text` starts with, if it is closed.
fn bracketed(text: &str) -> Option<usize> {
    let mut depth = 0usize;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'<' | b'(' => depth += 1,
            b'>' if text[..at].ends_with('-') => {}
            b'>' | b')' if depth == 1 => return Some(at + 1),
            b'>' | b')' => depth = depth.checked_sub(1)?,
            _ => {}
        }
    }
    None
}

/// The length of the operator's name that `text` starts with, such as `operator<<` or `operator
/// new[]`.
fn operator(text: &str) -> Option<usize> {
    let rest = text.strip_prefix("operator")?;
    let length = match rest.bytes().next()? {
        b'(' => rest.starts_with("()").then_some(2)?,
        b' ' => rest.find(['(', '<']).unwrap_or(rest.len()),
        // A `<` after the operator opens its template arguments, as in `operator+<char>`.
        _ => match LONG_OPERATORS.iter().find(|sign| rest.starts_with(**sign)) {
            Some(sign) => sign.len(),
            None => usize::from(rest.starts_with(|c| "+-*/%^&|~!=<>,".contains(c))),
        },
    };
    (length > 0).then_some("operator".len() + length)
}

/// Drops the template arguments, parameters and return type of a demangled name, so that `void
/// ns::f<int>(int)` becomes `ns::f`. A name with an unclosed bracket is left as it is.
pub fn shorten(name: &str) -> String {
    // Rust's `<Type as Trait>::method` becomes `Type::method`.
    let unqualified = bracketed(name)
        .filter(|&end| name.starts_with('<') && name[end..].starts_with("::"))
        .map(|end| {
            let inner = &name[1..end - 1];
            let own_type = inner
                .match_indices(" as ")
                .map(|(at, _)| &inner[..at])
                .find(|t| t.matches('<').count() == t.matches('>').count());
            format!("{}{}", own_type.unwrap_or(inner), &name[end..])
        });
    let mut rest = unqualified.as_deref().unwrap_or(name);
    let mut short = String::new();
    let mut name_start = 0;
    let mut has_parameters = false;
    while let Some(letter) = rest.chars().next() {
        let kept = operator(rest).or(rest.starts_with(ANONYMOUS).then_some(ANONYMOUS.len()));
        let opens = matches!(letter, '<' | '(')
            && kept.is_none()
            && !short.is_empty()
            && !short.ends_with('.');
        if opens {
            let Some(length) = bracketed(rest) else {
                return name.to_owned();
            };
            has_parameters |= letter == '(' && !short.ends_with(' ');
            short.truncate(short.trim_end_matches("::").len());
            rest = &rest[length..];
            rest = rest.strip_prefix(" const").unwrap_or(rest);
            continue;
        }
        let length = kept.unwrap_or(letter.len_utf8());
        short.push_str(&rest[..length]);
        rest = &rest[length..];
        // A space keeps an operator apart from its template arguments, as in `operator< <int>`.
        if kept.is_some() && rest.starts_with(" <") {
            rest = &rest[1..];
        }
        if letter == ' ' && !has_parameters && !rest.starts_with(['<', '('])
            || letter == ' ' && rest.starts_with(ANONYMOUS)
        {
            name_start = short.len();
        }
    }
    // What precedes the last space is a return type only in a C++ signature.
    short[if has_parameters { name_start } else { 0 }..]
        .trim()
        .to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_lose_only_their_arguments() {
        for (long, short) in [
            (
                "void std::vector<int, std::allocator<int> >::push_back<int>(int const&)",
                "std::vector::push_back",
            ),
            (
                "geo::Vec<float, 3>::operator<<(int) const",
                "geo::Vec::operator<<",
            ),
            (
                "(anonymous namespace)::Hidden::operator()(long)",
                "(anonymous namespace)::Hidden::operator()",
            ),
            (
                "S<char, A<char> > std::operator+<char, A<char> >(char const*)",
                "std::operator+",
            ),
            ("bool std::operator< <int>(int, int)", "std::operator<"),
            ("operator new[](unsigned long)", "operator new[]"),
            (
                "<alloc::vec::Vec<T,A> as core::ops::drop::Drop>::drop",
                "alloc::vec::Vec::drop",
            ),
            (
                "core::ptr::drop_in_place::<fn() -> u8>",
                "core::ptr::drop_in_place",
            ),
            (
                "main::{lambda(int)#1}::operator()(int) const [clone .cold]",
                "main::{lambda#1}::operator() [clone .cold]",
            ),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("io worker", "io worker"),
            ("[libc.so.6]", "[libc.so.6]"),
        ] {
            assert_eq!(super::shorten(long), short);
        }
    }
}
