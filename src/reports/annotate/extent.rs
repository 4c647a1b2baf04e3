//! Works out which lines of a file belong to a function. Debug info only says where a function
//! starts, so its end is inferred from the indentation.

use std::collections::BTreeSet;

use super::source_text::SourceText;

/// How many lines are shown around one that is not in the function's body, as a macro's or an
/// included file's may be.
const CONTEXT_LINES: u32 = 3;
/// The search for the end of a body stops this many lines after the last line with weight, since by
/// then the indentation has been misread.
const MAX_TAIL_LINES: u32 = 20_000;

/// The line numbers to show, in ascending order, given the ascending lines that have weight.
///
/// If the function is `declared` at a line of this file, they are its whole body. Lines with weight
/// outside the body get a few lines of context. `Some(0)` means that it is declared here at an
/// unknown line, and then everything between the lines with weight is shown.
pub fn lines_to_show(text: &SourceText, declared: Option<u32>, with_weight: &[u32]) -> Vec<u32> {
    let mut shown = BTreeSet::from_iter(with_weight.iter().copied());
    let last = with_weight
        .iter()
        .copied()
        .rfind(|&number| text.line(number).is_some())
        .unwrap_or(0);
    if declared == Some(0) {
        shown.extend(with_weight.first().map_or(1, |&first| first)..last);
    }
    let body = declared
        .filter(|first| (1..=last).contains(first))
        .map(|first| first..=end_of_body(text, first, last));
    for &number in with_weight
        .iter()
        .filter(|number| !body.as_ref().is_some_and(|body| body.contains(number)))
    {
        let around = number.saturating_sub(CONTEXT_LINES)..=number.saturating_add(CONTEXT_LINES);
        shown.extend(around.filter(|&near| text.line(near).is_some()));
    }
    shown.extend(body.into_iter().flatten());
    shown.into_iter().collect()
}

/// The last line of a function that starts at `first` and reaches at least to `known`.
fn end_of_body(text: &SourceText, first: u32, known: u32) -> u32 {
    let indent = |line: &str| line.len() - line.trim_start().len();
    let outer = text.line(first).map_or(0, indent);
    let closes = |line: &str| {
        indent(line) <= outer && (line.trim_start().starts_with('}') || line.trim() == "end")
    };
    if known > first && text.line(known).is_some_and(closes) {
        return known;
    }
    let mut end = known;
    for number in (known..known.saturating_add(MAX_TAIL_LINES)).skip(1) {
        let Some(line) = text.line(number) else { break };
        let words = line.trim();
        let is_label = words
            .strip_suffix(':')
            .is_some_and(|name| !name.contains([' ', '(']));
        if closes(line) {
            return number;
        } else if words.is_empty() || words.starts_with('#') || is_label {
            continue;
        } else if indent(line) <= outer && !words.starts_with(['{', ')']) && words != "where" {
            break;
        }
        end = number;
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_ends_where_its_indentation_does() {
        let shown = |source: &str, declared, with_weight: &[u32]| {
            lines_to_show(
                &SourceText::new("".into(), source.as_bytes()),
                declared,
                with_weight,
            )
        };
        let c =
            "int f()\n{\n  a();\n#if X\nout:\n  b();\n}\n\nint g() { c(); }\nint h() { d(); }\n";
        assert_eq!(shown(c, Some(1), &[3]), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(shown(c, Some(1), &[7]), [1, 2, 3, 4, 5, 6, 7]);
        assert_eq!(shown(c, Some(9), &[9]), [9]);
        assert_eq!(shown(c, None, &[10, 400]), [7, 8, 9, 10, 400]);
        assert_eq!(shown(c, Some(0), &[1, 10]), Vec::from_iter(1..=10));
        let python = "class A:\n  def f():\n    a()\n\n    b()\n\n  def g():\n    c()\n";
        assert_eq!(shown(python, Some(2), &[3]), [2, 3, 4, 5]);
    }

    fn shown(lines: &[&str], declared: Option<u32>, with_weight: &[u32]) -> Vec<u32> {
        let text = SourceText::new("".into(), lines.join("\n").as_bytes());
        lines_to_show(&text, declared, with_weight)
    }

    #[test]
    fn a_signature_over_several_lines_does_not_end_the_body() {
        let rust = [
            "fn f<T>(",
            "    a: T,",
            ") -> T",
            "where",
            "    T: Copy,",
            "{",
            "    a",
            "}",
            "fn g() {}",
        ];
        assert_eq!(shown(&rust, Some(1), &[1]), Vec::from_iter(1..=8));
    }

    #[test]
    fn only_an_end_at_the_outer_indentation_closes_the_body() {
        let ruby = ["def f", "  if a", "    b", "  end", "  c", "end", "  d"];
        assert_eq!(shown(&ruby, Some(1), &[3]), Vec::from_iter(1..=6));
    }

    #[test]
    fn a_line_before_the_body_gets_context_of_its_own() {
        let mut c = vec!["int x;"; 9];
        c.extend(["int f() {", "  MACRO();", "}", "int y;"]);
        assert_eq!(shown(&c, Some(10), &[2, 11]), [1, 2, 3, 4, 5, 10, 11, 12]);
    }
}
