//! Disassembles each copy of a function, and gives each instruction its weight and source position.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::Instruction;
use super::decode::{Decoded, Flow, decode};
use super::lines::{AddressWeight, FunctionLines};
use super::targets::Targets;
use crate::diagnostics::WhyNoCode;
use crate::model::{Map, Set, base_name};
use crate::symbols::{Image, ResolvedFrame, demangle, shorten};

/// How many bytes on each side of an address are searched for the bounds of its function, when only
/// debug info says where the function is.
const REACH: u64 = 1 << 14;
/// The most code to disassemble for one function. A symbol without a size can seem to fill its
/// section.
const MOST_BYTES: u64 = 1 << 22;

/// The instructions of `function` within each machine-level function of `image` that contains one
/// of the `sampled` addresses, which must be sorted.
pub fn of(
    image: &Image,
    function: &FunctionLines,
    sampled: &[AddressWeight],
    inlining: bool,
) -> Result<Vec<Instruction>, WhyNoCode> {
    let not_there = || WhyNoCode::NotThere(image.path().to_owned());
    let object = image.object().ok_or_else(not_there)?;
    let arch = object.architecture();
    let other_processor = || WhyNoCode::OtherProcessor {
        path: image.path().to_owned(),
        arch: format!("{arch:?}"),
    };
    let mut lister = Lister {
        image,
        function,
        inlining,
        targets: Targets::new(image, &object),
        names: Map::default(),
    };
    let mut all = Vec::new();
    let mut left = sampled;
    while let Some(first) = left.first() {
        let host = host_range(image, first.address).ok_or_else(not_there)?;
        let size = (host.end - host.start).min(MOST_BYTES);
        let code = object
            .sections()
            .find_map(|section| section.data_range(host.start, size).ok()?);
        let decoded =
            decode(arch, code.ok_or_else(not_there)?, host.start).ok_or_else(other_processor)?;
        let (inside, later) = left.split_at(left.partition_point(|one| one.address < host.end));
        all.extend(lister.list(&decoded, &host, inside).ok_or_else(not_there)?);
        left = later;
    }
    Ok(all)
}

/// The address range of the machine-level function that contains `address`. It comes from the
/// symbol table, or else from the unwind tables, or else from debug info.
fn host_range(image: &Image, address: u64) -> Option<Range<u64>> {
    let by_symbol = image.symbol(address).map(|(_, range)| range);
    by_symbol
        .or_else(|| image.unwind_entry(address))
        .or_else(|| {
            let near: Vec<u64> =
                (address.saturating_sub(REACH)..address.checked_add(REACH)?).collect();
            let places = image.places(&near);
            let host = |index: usize| {
                places[index]
                    .last()
                    .map(|place| &place.name)
                    .filter(|name| !name.is_empty())
            };
            let at = (address - near[0]) as usize;
            let is_same = |index: &usize| host(*index).is_some() && host(*index) == host(at);
            let first = (0..=at).rev().take_while(is_same).last()?;
            let last = (at..near.len()).take_while(is_same).last()?;
            Some(near[first]..near[last] + 1)
        })
}

/// Picks out the instructions that belong to one source function, which may have been inlined.
struct Lister<'a> {
    image: &'a Image,
    function: &'a FunctionLines,
    inlining: bool,
    targets: Targets<'a>,
    /// A cache keyed by mangled name.
    names: Map<String, Name>,
}

/// What is needed of a mangled name, so that it is demangled only once.
struct Name {
    short: String,
    /// Whether it names the annotated function.
    is_the_functions: bool,
}

impl Lister<'_> {
    /// The instructions in `decoded` that belong to the function. Returns `None` if one of the
    /// `sampled` addresses is not among them.
    fn list(
        &mut self,
        decoded: &[Decoded],
        host: &Range<u64>,
        sampled: &[AddressWeight],
    ) -> Option<Vec<Instruction>> {
        let addresses: Vec<u64> = decoded.iter().map(|one| one.address).collect();
        let jump = |one: &Decoded| {
            if let Flow::Jump(target) = one.flow {
                Some(target)
            } else {
                None
            }
        };
        let jumped_to: Set<u64> = decoded.iter().filter_map(jump).collect();
        let mut listed = Vec::new();
        let mut left = sampled;
        for (one, places) in decoded.iter().zip(self.image.places(&addresses)) {
            let end = one.address.saturating_add(one.length);
            let (here, later) = left.split_at(left.partition_point(|at| at.address < end));
            left = later;
            let Some(mut instruction) = self.placed(&places) else {
                if here.is_empty() {
                    continue;
                } else {
                    return None;
                }
            };
            instruction.address = one.address;
            instruction.jumps_to = jump(one).filter(|target| host.contains(target));
            instruction.is_jumped_to = jumped_to.contains(&one.address);
            instruction.own = here
                .iter()
                .map(|at| at.weights.own + at.weights.inlined)
                .sum();
            instruction.total = here
                .iter()
                .map(|at| at.weights.total)
                .fold(0, u64::saturating_add);
            let target = match one.flow {
                Flow::Call(target) | Flow::Jump(target) if instruction.jumps_to.is_none() => {
                    self.targets.at(target)
                }
                Flow::Through(slot) => self.targets.through(slot),
                _ => None,
            };
            instruction.text = Some(
                target.map_or_else(|| one.text.clone(), |name| format!("{} <{name}>", one.text)),
            );
            listed.push(instruction);
        }
        left.is_empty().then_some(listed)
    }

    /// An instruction with only its source position filled in, given the inline `frames` at its
    /// address, innermost first. Returns `None` if the function is not among them.
    fn placed(&mut self, places: &[ResolvedFrame]) -> Option<Instruction> {
        if self.function.spellings.is_empty() {
            return Some(Instruction::default());
        }
        let first_shown = if self.inlining {
            0
        } else {
            places.len().saturating_sub(1)
        };
        let depth =
            (first_shown..places.len()).find(|&depth| self.is_the_function(&places[depth]))?;
        let innermost = &places[0];
        let inlined = (depth > 0).then(|| {
            format!(
                "{} {}:{}",
                self.name(&innermost.name).short,
                base_name(&innermost.file),
                innermost.line
            )
        });
        let is_copy = depth + 1 < places.len();
        let host = if is_copy {
            self.name(&places[places.len() - 1].name).short.clone()
        } else {
            String::new()
        };
        let own = &places[depth];
        Some(Instruction {
            host,
            file: own.file.clone(),
            line: own.line,
            inlined,
            ..Instruction::default()
        })
    }

    fn is_the_function(&mut self, place: &ResolvedFrame) -> bool {
        // Lambdas have one name, and differ in where they are declared.
        let is_declared_alike = |line: u32| {
            line == 0
                || self
                    .function
                    .declarations
                    .iter()
                    .any(|own| [0, line].contains(own))
        };
        place
            .declared
            .as_ref()
            .is_none_or(|declared| is_declared_alike(declared.line))
            && self.name(&place.name).is_the_functions
    }

    fn name(&mut self, linker_name: &str) -> &Name {
        self.names.entry_ref(linker_name).or_insert_with(|| {
            let name = demangle(linker_name);
            let is_the_functions = self
                .function
                .spellings
                .iter()
                .any(|own| *own == name || own == linker_name);
            Name {
                short: shorten(&name),
                is_the_functions,
            }
        })
    }
}
