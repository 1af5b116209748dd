//! The ids that events refer to, as types that cannot be mixed up. Events hold them as plain numbers.

macro_rules! ids {
    ($($(#[$about:meta])* $name:ident,)*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Debug)]
        pub struct $name(pub u32);

        impl $name {
            pub const NONE: Self = Self(0);
        }
    )*};
}

ids! {
    /// One program image: `exec` starts a new one under the same pid.
    ProcessId,
    ThreadId,
    FunctionId,
    TextId,
    LocationId,
    StackId,
}
