//! Short names for kernels that still tell them apart.
//!
//! A framework has dozens of kernels from one template, whose full names run to hundreds of characters.

use rustc_hash::{FxHashMap, FxHashSet};

const LONGEST_KEPT_WHOLE: usize = 48;
const MOST_WORDS: usize = 3;
/// A larger family is only numbered.
const MOST_COMPARED: usize = 512;

/// A label for each of the kernels that share `short_name`, in the order of their distinct `full_names`.
pub fn labels(short_name: &str, full_names: &[&str]) -> Vec<String> {
    let mut labels = if full_names.iter().all(|name| name.len() <= LONGEST_KEPT_WHOLE) {
        Vec::from_iter(full_names.iter().map(|name| name.to_string()))
    } else if full_names.len() <= MOST_COMPARED {
        let family = Vec::from_iter(full_names.iter().map(|name| FxHashSet::from_iter(words_of(name))));
        let label = |name: &&str| {
            let words = telling_words(name, &family).join(", ");
            if words.is_empty() { short_name.into() } else { format!("{short_name}<{words}>") }
        };
        Vec::from_iter(full_names.iter().map(label))
    } else {
        vec![short_name.into(); full_names.len()]
    };
    number_repeats(&mut labels);
    labels
}

fn words_of(name: &str) -> impl Iterator<Item = &str> {
    name.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The fewest words of a name that no other of its family has all of. Names of operations say more than numbers and
/// types, and they tend to be longer.
fn telling_words<'name>(name: &'name str, family: &[FxHashSet<&str>]) -> Vec<&'name str> {
    const LEAST_OF_OPERATION: usize = 9;
    let mut alike = Vec::from_iter(family);
    let mut chosen = Vec::new();
    while alike.len() > 1 && chosen.len() < MOST_WORDS {
        let having = |word: &str| alike.iter().filter(|words| words.contains(word)).count();
        let telling = words_of(name).filter(|word| having(word) < alike.len());
        let Some(best) = telling.min_by_key(|word| (word.len() < LEAST_OF_OPERATION, having(word))) else {
            break;
        };
        alike.retain(|words| words.contains(best));
        chosen.push(best);
    }
    chosen
}

fn number_repeats(labels: &mut [String]) {
    let mut seen = FxHashMap::<String, usize>::default();
    for label in labels {
        let count = seen.entry(label.clone()).or_default();
        *count += 1;
        if *count > 1 {
            *label += &format!(" #{count}");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::labels;

    #[test]
    fn namesakes_get_what_tells_them_apart() {
        assert_eq!(
            labels("blur", &["blur<3>(float*)", "blur<5>(float*)"]),
            ["blur<3>(float*)", "blur<5>(float*)"]
        );
        let long = |arguments| format!("lib::each<{arguments}>(int, std::array<char*, (unsigned long)3>)");
        let names = [
            "4, lib::AddFunctor<float>",
            "4, lib::AddFunctor<half>",
            "2, lib::FillFunctor<float>",
            "lib::FillFunctor<float>, 2",
        ];
        let names = names.map(long);
        assert_eq!(
            labels("lib::each", &names.each_ref().map(String::as_str)),
            [
                "lib::each<AddFunctor, float>",
                "lib::each<AddFunctor, half>",
                "lib::each<FillFunctor>",
                "lib::each<FillFunctor> #2"
            ]
        );
    }
}
