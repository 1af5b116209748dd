//! Keeps apart different functions that have one name, by making their labels just long enough to differ.

use crate::interner::Interner;
use crate::text::file_name;
use jtrace_trace::Declaration;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// How much of its declaration a label shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default, Debug)]
enum Detail {
    /// `step`
    #[default]
    None,
    /// `step(int)`
    Parameters,
    /// `step@other.cpp`
    File,
    /// `step@net/util.c`
    Folder,
    /// `main::{lambda}@app.cpp:22`
    Line,
    /// `main::{lambda}@src/app.cpp:22:9`
    All,
}

const DETAILS: [Detail; 6] =
    [Detail::None, Detail::Parameters, Detail::File, Detail::Folder, Detail::Line, Detail::All];

/// By the modules' file names.
pub type BuildIds = FxHashMap<Arc<str>, Vec<u8>>;

/// What several functions may have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct SharedName {
    /// A file name, without its folder.
    module: Arc<str>,
    function: Arc<str>,
}

/// What tells a function from others with its name: its position if it has one, and else its parameters.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Identity {
    name: SharedName,
    file: Arc<str>,
    line: u32,
    column: u32,
    parameters: Arc<str>,
}

#[derive(Clone)]
struct Function {
    identity: Identity,
    parameters: Arc<str>,
    label: Arc<str>,
}

impl Function {
    /// `None` if it would leave the reader to guess which function is meant.
    fn label_with(&self, detail: Detail) -> Option<String> {
        let Identity { name: SharedName { function: name, .. }, file, line, column, parameters: identifying } =
            &self.identity;
        let short_file = file_name(file);
        Some(match detail {
            Detail::None => name.to_string(),
            _ if file.is_empty() => format!("{name}{}", self.parameters),
            Detail::Parameters if self.parameters.is_empty() => return None,
            Detail::Parameters => format!("{name}{}", self.parameters),
            Detail::File => format!("{name}@{short_file}"),
            _ if detail == Detail::Folder || *line == 0 => format!("{name}{identifying}@{file}"),
            Detail::Line => format!("{name}@{short_file}:{line}"),
            _ => format!("{name}@{file}:{line}:{column}"),
        })
    }
}

/// The least detail, from `least` on, at which all of these differ.
fn detail_for<'function>(
    functions: impl Iterator<Item = &'function Function> + Clone,
    least: Detail,
) -> Detail {
    let is_enough = |detail: &Detail| {
        let mut labels = FxHashSet::default();
        functions
            .clone()
            .all(|function| function.label_with(*detail).is_some_and(|label| labels.insert(label)))
    };
    DETAILS.into_iter().filter(|detail| *detail >= least).find(is_enough).unwrap_or(Detail::All)
}

/// The functions that share one name in one module.
#[derive(Default)]
struct Namesakes {
    members: Vec<FunctionIndex>,
    detail: Detail,
    labels: FxHashSet<Arc<str>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct FunctionIndex(u32);

pub struct Renaming {
    pub module: Arc<str>,
    pub old: Arc<str>,
    pub new: Arc<str>,
}

#[derive(Default)]
pub struct Labels {
    texts: Interner<Arc<str>>,
    functions: Vec<Function>,
    first_with_name: FxHashMap<SharedName, FunctionIndex>,
    /// The functions that came after the first with their name.
    later: FxHashMap<Identity, FunctionIndex>,
    namesakes: FxHashMap<SharedName, Namesakes>,
    /// Every change of a label so far, for those who have kept one.
    pub renamings: Vec<Renaming>,
}

impl Labels {
    /// The one shared copy of a text.
    pub fn text(&mut self, text: &str) -> Arc<str> {
        let index = self.texts.find(text).unwrap_or_else(|| self.texts.index(text.into()));
        self.texts.keys()[index].clone()
    }

    pub fn add(&mut self, module: &str, name: &str, declaration: &Declaration) -> FunctionIndex {
        let identity = Identity {
            name: SharedName { module: self.text(module), function: self.text(name) },
            file: self.text(&declaration.file),
            line: declaration.line,
            column: declaration.column,
            parameters: self.text(if declaration.line == 0 { &declaration.parameters } else { "" }),
        };
        let new = FunctionIndex(self.functions.len() as u32);
        let first = *self.first_with_name.entry(identity.name.clone()).or_insert(new);
        let is_first = self.functions.get(first.0 as usize).is_none_or(|first| first.identity == identity);
        let index = if is_first { first } else { *self.later.entry(identity.clone()).or_insert(new) };
        if index == new {
            let parameters = self.text(&declaration.parameters);
            self.functions.push(Function { label: identity.name.function.clone(), identity, parameters });
            if !is_first {
                self.add_namesake(new);
            }
        }
        index
    }

    fn namesakes_of(&mut self, name: &SharedName) -> Option<&mut Namesakes> {
        let first = *self.first_with_name.get(name)?;
        let alone = || Namesakes {
            members: vec![first],
            detail: Detail::None,
            labels: [name.function.clone()].into_iter().collect(),
        };
        Some(self.namesakes.entry(name.clone()).or_insert_with(alone))
    }

    fn add_namesake(&mut self, index: FunctionIndex) {
        let function = self.functions[index.0 as usize].clone();
        let name = &function.identity.name;
        let Some(namesakes) = self.namesakes_of(name) else { return };
        namesakes.members.push(index);
        let detail = namesakes.detail;
        if let Some(label) = function.label_with(detail).map(Arc::<str>::from) {
            let is_unique = namesakes.labels.insert(label.clone());
            if is_unique || detail == Detail::All {
                self.functions[index.0 as usize].label = label;
                return;
            }
        }
        self.relabel(name, detail, Some(index));
    }

    /// Nobody has seen the label of `newcomer` yet.
    fn relabel(&mut self, name: &SharedName, least: Detail, newcomer: Option<FunctionIndex>) {
        let Some(namesakes) = self.namesakes.get_mut(name) else { return };
        let members = namesakes.members.iter().map(|member| &self.functions[member.0 as usize]);
        namesakes.detail = detail_for(members, least);
        namesakes.labels.clear();
        for member in &namesakes.members {
            let function = &mut self.functions[member.0 as usize];
            let new = Arc::<str>::from(function.label_with(namesakes.detail).unwrap_or_default());
            namesakes.labels.insert(new.clone());
            let old = std::mem::replace(&mut function.label, new.clone());
            if old != new && newcomer != Some(*member) {
                self.renamings.push(Renaming { module: name.module.clone(), old, new });
            }
        }
    }

    #[inline]
    pub fn label(&self, index: FunctionIndex) -> &str {
        &self.functions[index.0 as usize].label
    }

    pub fn name(&self, index: FunctionIndex) -> &str {
        &self.functions[index.0 as usize].identity.name.function
    }

    pub fn declaration(&self, index: FunctionIndex) -> Declaration {
        let Function { identity, parameters, .. } = &self.functions[index.0 as usize];
        Declaration {
            file: identity.file.to_string(),
            line: identity.line,
            column: identity.column,
            parameters: parameters.to_string(),
        }
    }

    /// Gives a function the same label in all runs, though some may have seen fewer of its namesakes.
    ///
    /// Each run comes with its modules' build ids. In another build, the same function may be on another line. A
    /// Python file has no build id, and may have been edited between any two runs.
    pub fn agree(runs: &mut [(&mut Self, BuildIds)]) {
        let mut by_build = FxHashMap::<_, FxHashMap<&Identity, &Function>>::default();
        for (run, (labels, build_ids)) in runs.iter().enumerate() {
            for function in &labels.functions {
                let name = &function.identity.name;
                // A module without a build id counts as another build in each run.
                let build = build_ids.get(&name.module).ok_or(run);
                by_build.entry((name, build)).or_default().insert(&function.identity, function);
            }
        }
        let mut details = FxHashMap::<SharedName, Detail>::default();
        for ((name, _), functions) in by_build.iter().filter(|(_, functions)| functions.len() > 1) {
            let detail = details.entry((*name).clone()).or_default();
            *detail = detail_for(functions.values().copied(), Detail::None).max(*detail);
        }
        for (labels, _) in runs {
            for (name, detail) in &details {
                if labels.namesakes_of(name).is_some_and(|namesakes| namesakes.detail < *detail) {
                    labels.relabel(name, *detail, None);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(file: &str, line: u32, column: u32, parameters: &str) -> Declaration {
        Declaration { file: file.into(), line, column, parameters: parameters.into() }
    }

    fn labels_of(declarations: &[Declaration]) -> Vec<String> {
        let mut labels = Labels::default();
        let indexes =
            Vec::from_iter(declarations.iter().map(|declaration| labels.add("app", "f", declaration)));
        indexes.into_iter().map(|index| labels.label(index).into()).collect()
    }

    #[test]
    fn a_label_is_just_long_enough() {
        let at = |file, line, column| declared(file, line, column, "");
        assert_eq!(labels_of(&[at("s/a.c", 1, 0), at("s/a.c", 1, 0)]), ["f", "f"]);
        assert_eq!(
            labels_of(&[declared("", 0, 0, "(int)"), declared("s/a.c", 4, 0, "(char)")]),
            ["f(int)", "f(char)"]
        );
        assert_eq!(labels_of(&[at("s/a.c", 1, 0), at("s/b.c", 1, 0), at("", 0, 0)]), ["f@a.c", "f@b.c", "f"]);
        assert_eq!(labels_of(&[at("s/a.c", 1, 0), at("t/a.c", 1, 0)]), ["f@s/a.c", "f@t/a.c"]);
        assert_eq!(
            labels_of(&[at("s/a.c", 1, 0), at("s/b.c", 1, 0), at("s/a.c", 2, 0)]),
            ["f@a.c:1", "f@b.c:1", "f@a.c:2"]
        );
        assert_eq!(labels_of(&[at("s/a.c", 1, 5), at("s/a.c", 1, 9)]), ["f@s/a.c:1:5", "f@s/a.c:1:9"]);
    }

    #[test]
    fn runs_of_one_build_agree_and_a_moved_function_stays_itself() {
        for (second_build, expected) in [(1, ["f@a.c", "f@b.c"]), (2, ["f", "f"])] {
            let (mut first, mut second) = (Labels::default(), Labels::default());
            let a = first.add("app", "f", &declared("a.c", 1, 0, ""));
            let b = second.add("app", "f", &declared("b.c", 9, 0, ""));
            let build = |id| FxHashMap::from_iter([("app".into(), vec![id])]);
            Labels::agree(&mut [(&mut first, build(1)), (&mut second, build(second_build))]);
            assert_eq!([first.label(a), second.label(b)], expected);
        }
    }
}
