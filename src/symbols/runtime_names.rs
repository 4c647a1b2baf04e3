//! Parses the frame names of language runtimes, which say more than which function it is.
//!
//! Samplers of interpreters add a source position, as in `parse (reader.py:3)`. JIT compilers add
//! the tier that compiled the code, as in `JS:*parse`. Without parsing, each line and each tier
//! would count as a function of its own.

/// A runtime's frame name, taken apart.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct RuntimeName<'a> {
    pub function: &'a str,
    pub file: &'a str,
    /// The line that was running, or 0.
    pub line: u32,
    /// The line on which the function starts, or 0.
    pub declared_line: u32,
    pub declared_column: u32,
    /// Whether the rest of the name changes from sample to sample, so that the whole cannot stand
    /// for the function.
    pub varies: bool,
}

impl<'a> RuntimeName<'a> {
    /// Returns `None` for an ordinary name, which has no position or tier in it.
    pub fn parse(name: &'a str) -> Option<Self> {
        v8(name)
            .or_else(|| tiered(name))
            .or_else(|| python_trampoline(name))
            .or_else(|| with_position(name))
    }
}

/// Splits a chain of inlined methods that perf-map-agent joined with `->`, innermost first. Any
/// other name is returned whole.
pub fn inlined_methods(name: &str) -> impl Iterator<Item = &str> {
    let is_method =
        |part: &str| (part.contains("::") || part.contains(";.")) && !part.ends_with("operator");
    let is_joined = name.contains("->") && !name.contains(' ') && name.split("->").all(is_method);
    name.rsplitn(if is_joined { usize::MAX } else { 1 }, "->")
}

/// Splits a trailing number, as in `file:12`, from the text before it.
fn split_number(text: &str) -> Option<(&str, u32)> {
    let (rest, digits) = text.rsplit_once(':')?;
    Some((
        rest,
        digits.parse().ok().filter(|_| !digits.starts_with('+'))?,
    ))
}

/// Parses V8's `JS:*name file:line:column`, where the mark before the name is the tier.
fn v8(name: &str) -> Option<RuntimeName<'_>> {
    let (tag, rest) = name.split_once(':')?;
    if !matches!(
        tag,
        "JS" | "LazyCompile" | "Function" | "InterpretedFunction" | "Script" | "Eval"
    ) {
        return None;
    }
    let rest = without_v8_mark(rest).or(Some(rest).filter(|rest| !rest.starts_with(':')))?;
    let Some((before, last)) = split_number(rest) else {
        // A WebAssembly function has no position, and ends in the name of its compiler.
        let function = ["-liftoff", "-turbofan"]
            .iter()
            .find_map(|tier| rest.strip_suffix(tier))
            .unwrap_or(rest);
        return Some(RuntimeName {
            function,
            ..RuntimeName::default()
        })
        .filter(|_| !function.is_empty());
    };
    let (before, declared_line, declared_column) = match split_number(before) {
        Some((before, line)) => (before, line, last),
        None => (before, last, 0),
    };
    // Both a name and a path can have spaces.
    let path_start = [" /", " file:", " node:"]
        .iter()
        .filter_map(|start| before.find(start))
        .min();
    let (function, file) = before.split_at(path_start.or(before.rfind(' ')).unwrap_or(0));
    let function = if function.is_empty() {
        "(anonymous)"
    } else {
        function
    };
    Some(RuntimeName {
        function,
        file: file.trim_start(),
        declared_line,
        declared_column,
        ..RuntimeName::default()
    })
}

/// What follows the mark of a tier: `~` for the interpreter, `^` for Sparkplug, `+` for Maglev, `*`
/// for TurboFan, and in V8 8 and 9, `-` for code that contexts share. Optimised code has `o` before
/// its mark if it was compiled for on-stack replacement, and `'` after it if it is specialised to
/// its context.
fn without_v8_mark(name: &str) -> Option<&str> {
    let optimised = name
        .strip_prefix('o')
        .unwrap_or(name)
        .strip_prefix(['+', '*']);
    optimised
        .map(|rest| rest.strip_prefix('\'').unwrap_or(rest))
        .or(name.strip_prefix(['~', '^', '-']))
}

/// Parses async-profiler's marks for interpreted, inlined and compiled Java, and the tiers in
/// .NET's perf maps.
fn tiered(name: &str) -> Option<RuntimeName<'_>> {
    let (function, tier) = name.strip_suffix(']')?.rsplit_once('[')?;
    let function = match tier {
        "j" | "i" | "0" | "1" => function.strip_suffix('_')?,
        "QuickJitted"
        | "MinOptJitted"
        | "Optimized"
        | "OptimizedTier1"
        | "OptimizedTier1OSR"
        | "InstrumentedTier"
        | "InstrumentedTierOptimized"
        | "ReadyToRun"
        | "PreJIT" => function,
        _ => return None,
    };
    Some(RuntimeName {
        function,
        ..RuntimeName::default()
    })
    .filter(|_| !function.is_empty())
}

/// Parses `py::name:file`, from `python -X perf`.
fn python_trampoline(name: &str) -> Option<RuntimeName<'_>> {
    let (function, file) = name.strip_prefix("py::")?.split_once(':')?;
    Some(RuntimeName {
        function,
        file,
        ..RuntimeName::default()
    })
    .filter(|_| is_source(file) && !file.starts_with(':'))
}

/// Parses py-spy's `name (file:line)` and `name (file)`, and rbspy's `name - file:line`.
fn with_position(name: &str) -> Option<RuntimeName<'_>> {
    let (function, position) = match name.strip_suffix(')') {
        Some(open) => open.split_once(" (")?,
        None => name.split_once(" - ")?,
    };
    let is_script = |file: &str| {
        [".py", ".pyx", ".rb"]
            .iter()
            .any(|ending| file.ends_with(ending))
    };
    let (file, line) =
        split_number(position).or(Some((position, 0)).filter(|_| is_script(position)))?;
    Some(RuntimeName {
        function,
        file,
        line,
        varies: true,
        ..RuntimeName::default()
    })
    .filter(|_| !function.is_empty() && is_source(file))
}

/// Whether `text` is a path, or what Python writes for code without one, such as `<string>`.
fn is_source(text: &str) -> bool {
    let has_extension = text.rsplit_once('.').is_some_and(|(_, extension)| {
        extension.starts_with(char::is_alphabetic) && extension.chars().all(char::is_alphanumeric)
    });
    has_extension || text.contains('/') || (text.starts_with('<') && text.ends_with('>'))
}

#[cfg(test)]
mod tests {
    use super::RuntimeName;

    #[test]
    fn positions_and_tiers_come_apart() {
        let parts = |name| {
            RuntimeName::parse(name)
                .map(|one| (one.function, one.file, one.line, one.declared_line))
        };
        assert_eq!(
            parts("parse (my reader.py:3)"),
            Some(("parse", "my reader.py", 3, 0))
        );
        assert_eq!(
            parts("_load (<frozen importlib>:9)"),
            Some(("_load", "<frozen importlib>", 9, 0))
        );
        assert_eq!(
            parts("block in run - /srv/app.rb:12"),
            Some(("block in run", "/srv/app.rb", 12, 0))
        );
        assert_eq!(
            parts("JS:*hot loop app.js:10:3"),
            Some(("hot loop", "app.js", 0, 10))
        );
        assert_eq!(
            parts("LazyCompile:~ /my app/a.js:4"),
            Some(("(anonymous)", "/my app/a.js", 0, 4))
        );
        assert_eq!(
            parts("py::Tree.walk:/srv/tree.py"),
            Some(("Tree.walk", "/srv/tree.py", 0, 0))
        );
        assert_eq!(
            parts("java/util/Map.get_[j]"),
            Some(("java/util/Map.get", "", 0, 0))
        );
        for plain in [
            "thread (0x7f12)",
            "f(int) (.cold)",
            "Function::call",
            "py::object::get",
            "do_exit_[k]",
            "a[0]",
        ] {
            assert_eq!(parts(plain), None, "{plain}");
        }
    }
}
