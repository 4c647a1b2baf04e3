//! Looks for keys in the first bytes of a JSON file, to recognise its format without parsing it.

/// Whether `head` starts like a JSON object.
pub fn is_object(head: &[u8]) -> bool {
    head.trim_ascii_start()
        .strip_prefix(b"{")
        .is_some_and(|rest| matches!(rest.trim_ascii_start().first(), Some(b'"' | b'}') | None))
}

/// Whether `head` starts like a JSON array whose first element is an object.
pub fn is_array_of_objects(head: &[u8]) -> bool {
    head.trim_ascii_start()
        .strip_prefix(b"[")
        .is_some_and(is_object)
}

/// Whether `head` starts an object, and has `key` at any depth with a value that starts with
/// `value`.
pub fn has_key(head: &[u8], key: &str, value: &str) -> bool {
    let key = format!("\"{key}\"");
    let has_value = |at: usize| starts_value(&head[at + key.len()..], value);
    is_object(head) && memchr::memmem::find_iter(head, &key).any(has_value)
}

/// Whether the outermost object in `head` has `key`, with a value that starts with `value`.
pub fn has_top_key(head: &[u8], key: &str, value: &str) -> bool {
    if !has_key(head, key, value) {
        return false;
    }
    let mut depth = 0usize;
    let mut rest = head;
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        match byte {
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            b'"' => {
                let mut is_escaped = false;
                let is_end = |&byte: &u8| {
                    let is_end = byte == b'"' && !is_escaped;
                    is_escaped = byte == b'\\' && !is_escaped;
                    is_end
                };
                let Some(length) = rest.iter().position(is_end) else {
                    return false;
                };
                let is_key = depth == 1 && &rest[..length] == key.as_bytes();
                rest = &rest[length + 1..];
                if is_key && starts_value(rest, value) {
                    return true;
                }
            }
            _ => {}
        }
    }
    false
}

/// Whether what follows a key is a value that starts with `value`.
pub fn starts_value(after_key: &[u8], value: &str) -> bool {
    let rest = after_key.trim_ascii_start().strip_prefix(b":");
    rest.is_some_and(|rest| rest.trim_ascii_start().starts_with(value.as_bytes()))
}
