//! Sees past a program's own lock or condition class, to the function that used it.

use crate::stacks::Place;

/// A wrapper's name has one of the first words, and no words but these and the second.
const MAIN_WORDS: [&str; 12] = [
    "lock", "unlock", "mutex", "futex", "cond", "park", "unpark", "acquire", "release", "wait", "wake",
    "notify",
];
const OTHER_WORDS: [&str; 26] = [
    "g",
    "raw",
    "rw",
    "rec",
    "sem",
    "slow",
    "slowpath",
    "path",
    "contended",
    "guard",
    "scoped",
    "read",
    "write",
    "reader",
    "writer",
    "shared",
    "exclusive",
    "internal",
    "impl",
    "try",
    "timed",
    "until",
    "one",
    "all",
    "signal",
    "broadcast",
];

/// Whether a traced function waits for a thread or a lock, or wakes one.
pub fn is_meeting_call(function: &str) -> bool {
    ["futex", "pthread_mutex", "pthread_rwlock", "pthread_cond", "sem_", "mtx_", "cnd_"]
        .iter()
        .any(|start| function.starts_with(start))
}

fn is_wrapper(function: &str) -> bool {
    let mut snake_case = String::new();
    let function = function.split(['(', '@']).next().unwrap_or(function);
    for letter in function.rsplit("::").next().unwrap_or(function).chars() {
        if letter.is_uppercase() {
            snake_case.push('_');
        }
        snake_case.push(letter.to_ascii_lowercase());
    }
    let words = || snake_case.split(['_', '~']).filter(|word| !word.is_empty());
    words().any(|word| MAIN_WORDS.contains(&word))
        && words().all(|word| MAIN_WORDS.contains(&word) || OTHER_WORDS.contains(&word))
}

/// `places` are outermost first. One is always left.
pub fn drop_wrappers(places: &mut Vec<Place>) {
    while let [_, .., innermost] = places.as_slice()
        && is_wrapper(innermost.name.function)
    {
        places.pop();
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_name_that_is_all_about_locking_is_a_wrappers() {
        let wrappers = [
            "lock",
            "g_mutex_lock_slowpath",
            "absl::Mutex::LockSlow",
            "QMutex::lockInternal",
            "ui::~ScopedLock",
        ];
        let others = ["store_block", "wait_for_sensor", "Mutex::compact", "read", "unlock_door", ""];
        assert_eq!((wrappers.map(super::is_wrapper), others.map(super::is_wrapper)), ([true; 5], [false; 6]));
    }
}
