//! How a value is laid out as the 64-bit words of a record. Only this file counts words.

use core::slice::IterMut;

pub trait Fields: Sized {
    const WORDS: usize;

    fn put(&self, words: &mut IterMut<u64>);

    /// `None` if the words run out, or hold no value of this type.
    fn take(words: &mut impl Iterator<Item = u64>) -> Option<Self>;
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Fields for $integer {
            const WORDS: usize = 1;

            #[inline(always)]
            fn put(&self, words: &mut IterMut<u64>) {
                if let Some(word) = words.next() {
                    *word = *self as u64;
                }
            }

            fn take(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                words.next().map(|word| word as Self)
            }
        }
    )*};
}

integers!(u16, u32, u64, i32, i64);

impl Fields for bool {
    const WORDS: usize = 1;

    #[inline(always)]
    fn put(&self, words: &mut IterMut<u64>) {
        u64::from(*self).put(words);
    }

    fn take(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
        words.next().map(|word| word != 0)
    }
}

/// A plain struct, laid out field by field.
macro_rules! fields {
    ($($(#[$about:meta])* $name:ident { $($(#[$field_about:meta])* $field:ident: $type:ty),* $(,)? })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, PartialEq, Eq, Default, Debug)]
        pub struct $name { $($(#[$field_about])* pub $field: $type,)* }

        #[allow(unused_variables)] // A struct may have no fields.
        impl $crate::fields::Fields for $name {
            const WORDS: usize = 0 $(+ <$type as $crate::fields::Fields>::WORDS)*;

            #[inline(always)]
            fn put(&self, words: &mut core::slice::IterMut<u64>) {
                $($crate::fields::Fields::put(&self.$field, words);)*
            }

            fn take(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                Some(Self { $($field: $crate::fields::Fields::take(words)?,)* })
            }
        }
    )*};
}

/// An enum that is laid out as its variant's number. The first variant is the default.
macro_rules! numbered {
    ($(#[$about:meta])* pub enum $name:ident { $($(#[$variant_about:meta])* $variant:ident,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum $name { $($(#[$variant_about])* $variant,)* }

        impl $name {
            pub fn from_number(number: u64) -> Option<Self> {
                [$(Self::$variant),*].get(number as usize).copied()
            }
        }

        impl Default for $name {
            fn default() -> Self {
                [$(Self::$variant),*][0]
            }
        }

        impl $crate::fields::Fields for $name {
            const WORDS: usize = 1;

            #[inline(always)]
            fn put(&self, words: &mut core::slice::IterMut<u64>) {
                $crate::fields::Fields::put(&(*self as u64), words);
            }

            fn take(words: &mut impl Iterator<Item = u64>) -> Option<Self> {
                Self::from_number(words.next()?)
            }
        }
    };
}
