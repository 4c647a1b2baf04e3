//! Builds stacks from an input that gives them as a tree, in which each call names its caller. Each
//! call is stored once, however many stacks pass through it.

use crate::diagnostics::{Error, Result};
use crate::model::{Callers, Catalog, Deduplication, FrameId, StackId};

/// One node of the tree.
struct CallNode {
    /// The function that was called. It is `None` for a root that is no function.
    frame: Option<FrameId>,
    /// The number of the parent node.
    caller: Option<usize>,
    /// This call and all its callers in the stack table, cached when first needed.
    path: Option<Callers>,
    /// The stack that ends in this call, cached when first needed.
    stack: Option<StackId>,
}

/// A tree of calls, which are numbered from 0 in the order in which they are added.
#[derive(Default)]
pub struct CallTree {
    calls: Vec<CallNode>,
}

impl CallTree {
    /// Adds a call, and returns its number. Its caller may be added later.
    pub fn push(&mut self, frame: Option<FrameId>, caller: Option<usize>) -> usize {
        self.calls.push(CallNode {
            frame,
            caller,
            path: None,
            stack: None,
        });
        self.calls.len() - 1
    }

    /// Makes `caller` the parent of `call`, and returns the parent that it had before.
    pub fn set_caller(&mut self, call: usize, caller: usize) -> Option<usize> {
        self.calls[call].caller.replace(caller)
    }

    fn get(&self, call: usize) -> Result<&CallNode> {
        let count = self.calls.len();
        self.calls.get(call).ok_or_else(|| {
            Error::input(format!(
                "stack {call} is out of range, as there are {count}"
            ))
        })
    }

    /// The stack that ends in `call`.
    pub fn stack(&mut self, catalog: &mut Catalog, call: usize) -> Result<StackId> {
        let &CallNode { frame, stack, .. } = self.get(call)?;
        if let Some(stack) = stack {
            return Ok(stack);
        }
        let stack = self.stack_with(catalog, call, frame.as_slice())?;
        self.calls[call].stack = Some(stack);
        Ok(stack)
    }

    /// The stack that has `frames` in place of the frame of `call`.
    pub fn stack_with(
        &mut self,
        catalog: &mut Catalog,
        call: usize,
        frames: &[FrameId],
    ) -> Result<StackId> {
        let callers = self.path(catalog, self.get(call)?.caller)?;
        catalog
            .stacks
            .add(frames, callers, Deduplication::MaybeKnown)
    }

    /// Adds the call `innermost` and its callers to the stack table, as far as they are not there
    /// yet.
    fn path(&mut self, catalog: &mut Catalog, innermost: Option<usize>) -> Result<Callers> {
        let mut unknown = Vec::new();
        let mut path = Callers::default();
        let mut next = innermost;
        while let Some(number) = next {
            let call = self.get(number)?;
            if let Some(known) = call.path {
                path = known;
                break;
            }
            if unknown.len() == self.calls.len() {
                return Err(Error::input("the callers of a stack form a cycle"));
            }
            unknown.push(number);
            next = call.caller;
        }
        for number in unknown.into_iter().rev() {
            if let Some(frame) = self.calls[number].frame {
                path = catalog
                    .stacks
                    .add_callers(&[frame], path, Deduplication::MaybeKnown)?;
            }
            self.calls[number].path = Some(path);
        }
        Ok(path)
    }
}
