//! Parses the labels of a record in a goroutine profile: `{"key":"value", "key":"value"}`, quoted
//! as by Go's `%q`.

/// Returns each key with its value, or `None` if the text is malformed.
pub fn parse(text: &str) -> Option<Vec<(String, String)>> {
    let mut rest = text.strip_prefix('{')?;
    let mut labels = Vec::new();
    while rest != "}" {
        let key = take_quoted(&mut rest)?;
        rest = rest.strip_prefix(':')?;
        labels.push((key, take_quoted(&mut rest)?));
        rest = rest.strip_prefix(", ").unwrap_or(rest);
    }
    Some(labels)
}

/// Takes the string literal that `rest` starts with, and returns its value.
fn take_quoted(rest: &mut &str) -> Option<String> {
    let mut chars = rest.strip_prefix('"')?.chars();
    let mut value = String::new();
    loop {
        match chars.next()? {
            '"' => break,
            '\\' => value.push(take_escaped(&mut chars)?),
            character => value.push(character),
        }
    }
    *rest = chars.as_str();
    Some(value)
}

/// Consumes the escape sequence after a backslash, and returns the character that it stands for.
fn take_escaped(chars: &mut std::str::Chars<'_>) -> Option<char> {
    let character = chars.next()?;
    let mut number = |digits| {
        (0..digits).try_fold(0, |number, _| {
            Some(number << 4 | chars.next()?.to_digit(16)?)
        })
    };
    match character {
        'a' => Some('\x07'),
        'b' => Some('\x08'),
        'f' => Some('\x0c'),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'v' => Some('\x0b'),
        // Go writes a byte above ASCII this way only if it is not part of valid UTF-8.
        'x' => char::from_u32(number(2)?)
            .filter(char::is_ascii)
            .or(Some(char::REPLACEMENT_CHARACTER)),
        'u' => char::from_u32(number(4)?),
        'U' => char::from_u32(number(8)?),
        other => Some(other),
    }
}
