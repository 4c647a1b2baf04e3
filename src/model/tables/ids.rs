//! Typed ids: four-byte indexes, with one type for each table.

/// An index into one particular table. The `ids!` macro implements it.
pub trait Id: Copy {
    fn from_number(number: u32) -> Self;
    fn position(self) -> usize;
}

/// Defines a newtype of `u32` for each table, so that one table's id cannot index another.
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(bytemuck::NoUninit)]
        #[repr(transparent)]
        pub struct $name(pub u32);

        impl $name {
            #[inline(always)]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        impl $crate::model::Id for $name {
            #[inline(always)]
            fn from_number(number: u32) -> Self {
                Self(number)
            }

            #[inline(always)]
            fn position(self) -> usize {
                self.index()
            }
        }
    )*};
}
pub(crate) use ids;

/// Implements `Index` for a struct of tables, so that `catalog[id]` picks the table by the id's
/// type.
macro_rules! index_by {
    ($holder:ty: $($id:ty => $table:ident: $item:ty),*) => {$(
        impl std::ops::Index<$id> for $holder {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }
    )*};
}
pub(crate) use index_by;

ids! {
    /// A string. The default is the empty one.
    StrId,
    /// A binary, or other code such as the kernel's. The default is "unknown".
    ModuleId,
    /// An address or a name in a stack, as recorded.
    FrameId,
    /// A frame after symbolization.
    LocationId,
    /// A function, distinct from others of the same name.
    FunctionId,
    /// One of the symbols of a function.
    SymbolId,
    /// A list of frames or locations, innermost first. The default is the empty one.
    StackId,
    /// A thread under one of its names. The default is "unknown".
    ThreadId,
    /// A kind of event.
    KindId,
    /// An allocation site: allocations with the same stack, size and thread.
    SiteId,
}
