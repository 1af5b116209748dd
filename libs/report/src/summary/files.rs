//! Calls on files, added up by file, stack and function.

use crate::capped_map::{CappedMap, Foldable};
use crate::caps::{FOLDED, MAX_FILE_SUMS, kept_stack, kept_text};
use jtrace_trace::{Call, CallsTotal, CopySource, Counted, GroupKey, GroupSum, Totals};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileKey {
    pub file: u32,
    pub caller: u32,
    pub function: u32,
}

impl Foldable for FileKey {
    const CAP: usize = MAX_FILE_SUMS;

    fn folded(self) -> Self {
        Self { caller: FOLDED, ..self }
    }

    fn folded_further(self) -> Self {
        Self { file: FOLDED, caller: FOLDED, ..self }
    }
}

#[derive(Clone, Copy, Default)]
pub struct FileSum {
    pub calls: u64,
    pub errors: u64,
    /// Of the latest error.
    pub errno: u16,
    /// The results added up, which are bytes if the function moves any.
    pub results: u64,
    pub ns: u64,
}

impl FileSum {
    #[inline(always)]
    pub fn merge(&mut self, other: &Self) {
        self.calls = self.calls.wrapping_add(other.calls);
        self.errors = self.errors.wrapping_add(other.errors);
        self.errno = if other.errors == 0 { self.errno } else { other.errno };
        self.results = self.results.wrapping_add(other.results);
        self.ns = self.ns.wrapping_add(other.ns);
    }
}

#[derive(Default)]
pub struct Files {
    pub sums: CappedMap<FileKey, FileSum>,
}

impl Files {
    #[inline]
    fn add(&mut self, key: FileKey, sum: FileSum) {
        if key.file != 0 {
            let kept = FileKey { file: kept_text(key.file), caller: kept_stack(key.caller), ..key };
            self.sums.sum_for(kept).merge(&sum);
        }
    }

    /// They all have this key.
    #[inline(always)]
    pub fn add_calls(&mut self, key: &GroupKey, calls: &[Call]) {
        if key.file == 0 {
            return;
        }
        let mut sum = FileSum::default();
        for call in calls {
            sum.merge(&FileSum {
                calls: 1,
                errors: call.failed.into(),
                errno: call.errno,
                results: call.result.max(0) as u64,
                ns: call.duration,
            });
        }
        self.add(FileKey { file: key.file, caller: key.caller, function: key.function }, sum);
    }

    pub fn add_group(&mut self, key: &GroupKey, group: &GroupSum) {
        let GroupSum { calls, errors, errno, results, duration_ns: ns, .. } = *group;
        let key = FileKey { file: key.file, caller: key.caller, function: key.function };
        self.add(key, FileSum { calls, errors, errno, results, ns });
    }

    pub fn add_counted(&mut self, counted: &Counted) {
        let key = FileKey { file: counted.file, caller: counted.caller, function: counted.function };
        self.add(key, FileSum { calls: counted.calls, results: counted.bytes, ..FileSum::default() });
    }

    pub fn add_copy_source(&mut self, source: &CopySource) {
        let key = FileKey { file: source.file, caller: source.caller, function: source.function };
        self.add(key, FileSum { calls: 1, results: source.bytes, ..FileSum::default() });
    }

    pub fn add_total(&mut self, total: &CallsTotal) {
        let CallsTotal { function, caller, file, calls, ns, amount: results, errors, errno, .. } = *total;
        self.add(
            FileKey { file, caller, function },
            FileSum { calls, errors, errno: errno as u16, results, ns },
        );
    }

    pub fn emit_totals(&self, emit: &mut dyn FnMut(Totals)) {
        for (key, sum) in self.sums.iter() {
            let total = CallsTotal {
                function: key.function,
                caller: key.caller,
                file: key.file,
                parent: 0,
                calls: sum.calls,
                ns: sum.ns,
                amount: sum.results,
                errors: sum.errors,
                errno: sum.errno.into(),
            };
            emit(Totals { file: Some(total), ..Totals::default() });
        }
    }
}
