//! The building blocks of the model's tables.

mod fingerprint;
mod ids;
mod intern;
mod prefetch;

pub use fingerprint::{Fingerprint, Fingerprints};
pub use ids::{
    FrameId, FunctionId, Id, KindId, LocationId, ModuleId, SiteId, StackId, StrId, SymbolId,
    ThreadId,
};
pub(crate) use ids::{ids, index_by};
pub use intern::{Interner, SliceInterner, Strings};
pub use prefetch::{PrefetchQueue, prefetch, prefetch_item};
