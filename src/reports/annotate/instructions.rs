//! Disassembles each copy of a function, and gives each instruction its weight and source position.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::AnnotatedInstruction;
use super::decode::{ControlFlow, DecodedInstruction, decode};
use super::lines::{AddressWeight, FunctionLines};
use super::targets::CallTargets;
use crate::diagnostics::WhyNoCode;
use crate::model::{Map, Set, base_name};
use crate::symbols::{BinaryImage, ResolvedFrame, demangle, shorten};

/// How many bytes on each side of an address are searched for the bounds of its function, when only
/// debug info says where the function is.
const SEARCH_BYTES: u64 = 1 << 14;
/// The most code to disassemble for one function. A symbol without a size can seem to fill its
/// section.
const MAX_FUNCTION_BYTES: u64 = 1 << 22;

/// The instructions of `function` within each machine-level function of `image` that contains one
/// of the `sampled` addresses, which must be sorted.
pub fn of(
    image: &BinaryImage,
    function: &FunctionLines,
    sampled: &[AddressWeight],
    inlining: bool,
) -> Result<Vec<AnnotatedInstruction>, WhyNoCode> {
    let not_there = || WhyNoCode::NotThere(image.path().to_owned());
    let object = image.object().ok_or_else(not_there)?;
    let arch = object.architecture();
    let other_processor = || WhyNoCode::OtherProcessor {
        path: image.path().to_owned(),
        arch: format!("{arch:?}"),
    };
    let mut finder = InstructionFinder {
        image,
        function,
        inlining,
        targets: CallTargets::new(image, &object),
        names: Map::default(),
    };
    let mut all = Vec::new();
    let mut left = sampled;
    while let Some(first) = left.first() {
        let host = host_range(image, first.address).ok_or_else(not_there)?;
        let size = (host.end - host.start).min(MAX_FUNCTION_BYTES);
        let code = object
            .sections()
            .find_map(|section| section.data_range(host.start, size).ok()?);
        let decoded =
            decode(arch, code.ok_or_else(not_there)?, host.start).ok_or_else(other_processor)?;
        let (inside, later) = left.split_at(left.partition_point(|one| one.address < host.end));
        all.extend(finder.list(&decoded, &host, inside).ok_or_else(not_there)?);
        left = later;
    }
    Ok(all)
}

/// The address range of the machine-level function that contains `address`. It comes from the
/// symbol table, or else from the unwind tables, or else from debug info.
fn host_range(image: &BinaryImage, address: u64) -> Option<Range<u64>> {
    let by_symbol = image.symbol(address).map(|(_, range)| range);
    by_symbol
        .or_else(|| image.unwind_entry(address))
        .or_else(|| {
            let near: Vec<u64> = (address.saturating_sub(SEARCH_BYTES)
                ..address.checked_add(SEARCH_BYTES)?)
                .collect();
            let frames = image.frames_at(&near);
            let host = |index: usize| {
                frames[index]
                    .last()
                    .map(|frame| &frame.name)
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
struct InstructionFinder<'a> {
    image: &'a BinaryImage,
    function: &'a FunctionLines,
    inlining: bool,
    targets: CallTargets<'a>,
    /// A cache keyed by mangled name.
    names: Map<String, DemangledName>,
}

/// What is needed of a mangled name, so that it is demangled only once.
struct DemangledName {
    short: String,
    /// Whether it names the annotated function.
    is_annotated: bool,
}

impl InstructionFinder<'_> {
    /// The instructions in `decoded` that belong to the function. Returns `None` if one of the
    /// `sampled` addresses is not among them.
    fn list(
        &mut self,
        decoded: &[DecodedInstruction],
        host: &Range<u64>,
        sampled: &[AddressWeight],
    ) -> Option<Vec<AnnotatedInstruction>> {
        let addresses: Vec<u64> = decoded.iter().map(|one| one.address).collect();
        let jump = |one: &DecodedInstruction| {
            if let ControlFlow::Jump(target) = one.flow {
                Some(target)
            } else {
                None
            }
        };
        let jumped_to: Set<u64> = decoded.iter().filter_map(jump).collect();
        let mut listed = Vec::new();
        let mut left = sampled;
        for (one, frames) in decoded.iter().zip(self.image.frames_at(&addresses)) {
            let end = one.address.saturating_add(one.length);
            let (here, later) = left.split_at(left.partition_point(|at| at.address < end));
            left = later;
            let Some(mut instruction) = self.with_position(&frames) else {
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
                ControlFlow::Call(target) | ControlFlow::Jump(target)
                    if instruction.jumps_to.is_none() =>
                {
                    self.targets.at(target)
                }
                ControlFlow::Indirect(slot) => self.targets.through_slot(slot),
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
    fn with_position(&mut self, frames: &[ResolvedFrame]) -> Option<AnnotatedInstruction> {
        if self.function.demangled_names.is_empty() {
            return Some(AnnotatedInstruction::default());
        }
        let first_shown = if self.inlining {
            0
        } else {
            frames.len().saturating_sub(1)
        };
        let depth =
            (first_shown..frames.len()).find(|&depth| self.is_annotated_frame(&frames[depth]))?;
        let innermost = &frames[0];
        let inlined = (depth > 0).then(|| {
            format!(
                "{} {}:{}",
                self.name(&innermost.name).short,
                base_name(&innermost.file),
                innermost.line
            )
        });
        let is_copy = depth + 1 < frames.len();
        let host = if is_copy {
            self.name(&frames[frames.len() - 1].name).short.clone()
        } else {
            String::new()
        };
        let own = &frames[depth];
        Some(AnnotatedInstruction {
            host,
            file: own.file.clone(),
            line: own.line,
            inlined,
            ..AnnotatedInstruction::default()
        })
    }

    fn is_annotated_frame(&mut self, frame: &ResolvedFrame) -> bool {
        // Lambdas have one name, and differ in where they are declared.
        let is_declared_alike = |line: u32| {
            line == 0
                || self
                    .function
                    .declarations
                    .iter()
                    .any(|own| [0, line].contains(own))
        };
        frame
            .declared
            .as_ref()
            .is_none_or(|declared| is_declared_alike(declared.line))
            && self.name(&frame.name).is_annotated
    }

    fn name(&mut self, mangled: &str) -> &DemangledName {
        self.names.entry_ref(mangled).or_insert_with(|| {
            let name = demangle(mangled);
            let is_annotated = self
                .function
                .demangled_names
                .iter()
                .any(|own| *own == name || own == mangled);
            DemangledName {
                short: shorten(&name),
                is_annotated,
            }
        })
    }
}
