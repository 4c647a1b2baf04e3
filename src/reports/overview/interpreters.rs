//! Finds the time in which an interpreter ran code whose functions the stacks do not name, and says
//! which profiler would name them.

use super::not_seen::Remedy;
use crate::model::{Addressing, Code, FunctionId, RecordedSubject, base_name};
use crate::profile::Profile;
use crate::profile::frames::provenance::is_mine;

/// A language whose interpreter shows only its own native frames.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Language {
    Python,
    Java,
    JavaScript,
    Ruby,
    Perl,
    Php,
    Lua,
}

/// What a function shows about the interpreted code on its stack.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FrameRole {
    Interpreter(Language),
    /// The user's own code, which has been compiled.
    Compiled,
    /// The frame that Python 3.12 can put outside each call of its interpreter, for profilers.
    Trampoline,
    Other,
}

/// The name of a program or of its library, without `lib`, a version or an extension.
fn stem(path: &str) -> &str {
    let name = base_name(path).trim_start_matches("lib");
    name.split(|letter: char| !letter.is_ascii_alphabetic())
        .next()
        .unwrap_or(name)
}

fn role_of(code: &Code, function: FunctionId, generator: Option<Language>) -> FrameRole {
    let name = &code.strings[code[function].name];
    let module = &code[code.details(function).module];
    let is_generated = matches!(
        module.addressing,
        Addressing::Jit(_) | Addressing::JitDump(_)
    );
    FrameRole::Interpreter(match stem(&module.path) {
        _ if name.starts_with("py::") || (is_generated && is_python_file(code, function)) => {
            return FrameRole::Trampoline;
        }
        _ if name == "Interpreter" && is_generated => Language::Java,
        _ if name.ends_with("InterpreterEntryTrampoline") => Language::JavaScript,
        _ if is_generated
            && name.starts_with('[')
            && let Some(language) = generator =>
        {
            language
        }
        "python" => Language::Python,
        "ruby" => Language::Ruby,
        "perl" => Language::Perl,
        "php" => Language::Php,
        "lua" | "luajit" => Language::Lua,
        _ if is_generated && !name.starts_with('[') && is_mine(code, function) => {
            return FrameRole::Compiled;
        }
        _ => return FrameRole::Other,
    })
}

fn is_python_file(code: &Code, function: FunctionId) -> bool {
    let file = &code.strings[code.details(function).file];
    file.ends_with(".py") || file.starts_with('<')
}

/// For each language, the weight of the stacks on which its innermost function has no name.
pub(super) fn hidden_weights(profile: &Profile) -> Vec<(Language, u64)> {
    let (code, entries) = (&*profile.tables.code, &profile.tables.entries);
    let generator = Language::of_generated_code(code);
    let role = |id| {
        let frame = entries.frame(id);
        frame.map_or(FrameRole::Other, |it| role_of(code, it.function, generator))
    };
    let roles: Vec<_> = entries.ids().map(role).collect();
    let mut weights: Vec<(Language, u64)> = Vec::new();
    if !roles
        .iter()
        .any(|one| matches!(one, FrameRole::Interpreter(_)))
    {
        return weights;
    }
    for sample in &profile.series.samples {
        let frames = profile.tables.stacks.frames(sample.stack);
        let mut on_stack = frames.map(|id| roles[id.index()]);
        let innermost = on_stack.find(|&role| role != FrameRole::Other);
        if let Some(FrameRole::Interpreter(language)) = innermost
            && !on_stack.any(|role| role == FrameRole::Trampoline)
        {
            match weights.iter_mut().find(|(known, _)| *known == language) {
                Some((_, weight)) => *weight += sample.weight,
                None => weights.push((language, sample.weight)),
            }
        }
    }
    weights
}

impl Language {
    /// The language of the virtual machine that ran, if one that generates code did.
    pub fn of_generated_code(code: &Code) -> Option<Self> {
        code.modules.iter().find_map(|one| match stem(&one.path) {
            "jvm" => Some(Self::Java),
            "node" | "nodejs" => Some(Self::JavaScript),
            _ => None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Python => "Python",
            Self::Java => "Java",
            Self::JavaScript => "JavaScript",
            Self::Ruby => "Ruby",
            Self::Perl => "Perl",
            Self::Php => "PHP",
            Self::Lua => "Lua",
        }
    }

    /// How to profile `subject` with the language's own tools, into a file that `trace` reads.
    pub fn remedy(self, subject: &RecordedSubject) -> Option<Remedy> {
        let program = subject.command.first().map_or("", |word| stem(word));
        let pid = subject.pids.first();
        let around = |before: &str, then| Remedy::around(before, &subject.command, then);
        let with_flag = |flag: &str, then| {
            let mut words = subject.command.clone();
            words.insert(1, flag.to_owned());
            Remedy::around("", &words, then)
        };
        const FLIGHT_RECORDER: &str = "-XX:StartFlightRecording=filename=app.jfr";
        Some(match (self, pid) {
            (Self::Python, Some(pid)) => Remedy::plain(format!(
                "py-spy record -f speedscope -o py.json -d 10 -s -p {pid}; trace py.json"
            )),
            (Self::Python, None) if program == "python" => around(
                "py-spy record -f speedscope -o py.json --",
                "; trace py.json",
            ),
            (Self::Python, None) => around(
                "py-spy record -f speedscope -o py.json -s --",
                "; trace py.json",
            ),
            (Self::Java, Some(pid)) => Remedy::plain(format!(
                "jcmd {pid} JFR.start duration=10s filename=$PWD/app.jfr; sleep 11; trace app.jfr"
            )),
            (Self::Java, None) if program == "java" => {
                with_flag(FLIGHT_RECORDER, "; trace app.jfr")
            }
            (Self::Java, None) => around(
                &format!("JAVA_TOOL_OPTIONS={FLIGHT_RECORDER}"),
                "; trace app.jfr",
            ),
            (Self::JavaScript, _) if matches!(program, "node" | "nodejs") => {
                with_flag("--cpu-prof", "; trace CPU.*.cpuprofile")
            }
            // node 20 refuses the flag in NODE_OPTIONS.
            (Self::JavaScript, _) => {
                Remedy::plain("node --cpu-prof SCRIPT; trace CPU.*.cpuprofile".to_owned())
            }
            (Self::Ruby, _) => around(
                "rbspy record --format speedscope --file rb.json --",
                "; trace rb.json",
            ),
            (Self::Perl, _) => around(
                "PERL5OPT=-d:NYTProf",
                "; nytprofcalls nytprof.out | trace overview -",
            ),
            (Self::Php | Self::Lua, _) => return None,
        })
    }
}
