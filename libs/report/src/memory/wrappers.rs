//! Sees past a library's own name for `malloc`, to the function that wanted the memory.

use crate::stacks::Place;

/// A wrapper's name, in lower case and without underscores, is one of each of these three in a row.
const PREFIXES: [&str; 22] = [
    "",
    "x",
    "z",
    "ztry",
    "e",
    "ck",
    "g",
    "gtry",
    "gslice",
    "av",
    "je",
    "tc",
    "mi",
    "safe",
    "checked",
    "rust",
    "rdl",
    "sqlite3",
    "sqlite3mem",
    "sqlite3db",
    "crypto",
    "cvfast",
];
const STEMS: [&str; 9] =
    ["malloc", "zalloc", "calloc", "realloc", "memalign", "posixmemalign", "alloc", "strdup", "memdup"];
const SUFFIXES: [&str; 12] = ["", "0", "n", "0n", "z", "2", "64", "zero", "zeroed", "raw", "rawnn", "usable"];
/// What a wrapper calls on its way to the allocator is few frames, whatever their names.
const MOST_FRAMES: usize = 6;

fn is_wrapper(function: &str) -> bool {
    let function = function.split(['(', '@']).next().unwrap_or(function);
    if function.starts_with("operator new") {
        return true;
    }
    let plain = function.replace(['_', ':'], "").to_ascii_lowercase();
    let after_prefix = PREFIXES.iter().filter_map(|prefix| plain.strip_prefix(prefix));
    let mut after_stem =
        after_prefix.flat_map(|rest| STEMS.iter().filter_map(|stem| rest.strip_prefix(stem)));
    after_stem.any(|rest| SUFFIXES.contains(&rest))
}

/// `places` are outermost first. One is always left.
pub fn drop_allocator(places: &mut Vec<Place>) {
    let is_native_wrapper = |place: &Place| !place.origin.is_python() && is_wrapper(place.name.function);
    let first = places.len().saturating_sub(MOST_FRAMES).max(1);
    if let Some(outermost) = (first..places.len()).find(|index| is_native_wrapper(&places[*index])) {
        places.truncate(outermost);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_name_that_is_all_about_allocating_is_a_wrappers() {
        let wrappers = [
            "xmalloc",
            "g_malloc0_n",
            "sqlite3DbMallocRawNN",
            "cv::fastMalloc",
            "operator new[]",
            "__rust_alloc",
        ];
        let others = ["leak_by_malloc", "alloc_frame", "via_calloc", "pcache1Alloc", "allocate", ""];
        assert_eq!((wrappers.map(super::is_wrapper), others.map(super::is_wrapper)), ([true; 6], [false; 6]));
    }
}
