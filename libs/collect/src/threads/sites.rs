//! The stack to give a call that did not bring its own: the latest one from the same call site, or the site alone.

use super::context::Context;
use jtrace_protocol::record::CallSite;
use jtrace_trace::{FunctionId, StackId};

const CACHED: usize = 64;
/// Stands for a function number in the site of a chosen function, whose address is its thunk's index.
const CHOSEN: u16 = 0xfff;

#[derive(Clone, Copy, Default)]
pub struct KnownSite {
    site: CallSite,
    pub stack: StackId,
    pub function: FunctionId,
}

/// A cache in front of what the whole process knows, which also keeps this thread's own latest stacks.
pub struct Sites {
    cached: [KnownSite; CACHED],
    generation: u32,
}

impl Default for Sites {
    fn default() -> Self {
        Self { cached: [KnownSite::default(); CACHED], generation: 0 }
    }
}

#[inline(always)]
fn index(site: CallSite) -> usize {
    (site.hash() >> (u64::BITS - CACHED.ilog2())) as usize
}

/// The number by which steps tell call sites apart.
pub fn site_id(site: CallSite) -> u32 {
    (site.hash() >> 32) as u32
}

impl Sites {
    /// Forgets all if a library has taken the place of one that was closed.
    #[inline(always)]
    pub fn follow_layout(&mut self, context: &Context) {
        if self.generation != context.layout.generation {
            *self = Self { generation: context.layout.generation, ..Self::default() };
        }
    }

    #[inline(always)]
    pub fn cached(&self, site: CallSite) -> Option<&KnownSite> {
        Some(&self.cached[index(site)]).filter(|known| known.site == site)
    }

    fn cache(&mut self, site: CallSite, stack: StackId, context: &Context) -> StackId {
        self.cached[index(site)] =
            KnownSite { site, stack, function: context.tables().functions.id(site.function()) };
        stack
    }

    pub fn remember(&mut self, site: CallSite, stack: StackId, context: &Context) {
        if self.cached(site).is_none_or(|known| known.stack != stack) {
            context.process.space.remember_stack_at(&context.layout, site, stack);
            self.cache(site, stack, context);
        }
    }

    /// The site of a CUDA call is no address, so alone it says nothing.
    pub fn stack_at(&mut self, site: CallSite, is_cuda: bool, context: &mut Context) -> StackId {
        if let Some(known) = self.cached(site) {
            return known.stack;
        }
        let space = &context.process.space;
        if let Some(stack) = space.latest_stack_at(&context.layout, site) {
            return self.cache(site, stack, context);
        }
        let return_address = space.past_thunk(&context.layout, site.return_address());
        let stack = if is_cuda { StackId::NONE } else { site_alone(return_address, true, context) };
        self.remember(site, stack, context);
        stack
    }

    #[inline(always)]
    pub fn stack_at_thunk(&mut self, thunk: u16, context: &mut Context) -> StackId {
        let site = CallSite::new(CHOSEN, thunk.into());
        match self.cached(site) {
            Some(known) => known.stack,
            None => self.look_up_thunk(site, thunk, context),
        }
    }

    #[inline(never)]
    fn look_up_thunk(&mut self, site: CallSite, thunk: u16, context: &mut Context) -> StackId {
        let Some(return_address) = context.process.space.thunk_target(thunk) else { return StackId::NONE };
        let stack = site_alone(return_address, false, context);
        self.cached[index(site)] = KnownSite { site, stack, function: FunctionId::NONE };
        stack
    }
}

fn site_alone(return_address: u64, calls_another_file: bool, context: &mut Context) -> StackId {
    let address = return_address.wrapping_sub(1);
    if context.layout.find(address).is_none() {
        context.look_for_new_code();
    }
    let tables = context.tables();
    let Some(mapped) = context.layout.find(address) else {
        return tables.stacks.id(&[context.generated_location(address)], true);
    };
    // A function that was called from our stub and left by a jump.
    if mapped.module.is_jtrace {
        return StackId::NONE;
    }
    let caller = mapped.module.frame(mapped.in_file(address), true, tables).location;
    let tail_caller = if calls_another_file {
        mapped.module.tail_caller(mapped.in_file(return_address), tables)
    } else {
        None
    };
    match tail_caller {
        Some(tail_caller) => tables.stacks.id(&[tail_caller, caller], true),
        None => tables.stacks.id(&[caller], true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::Sampling;
    use crate::tables::catalog::number_of;
    use crate::threads::context::testing::context;
    use jtrace_protocol::cuda::RUNTIME_BASE;
    use std::sync::Arc;

    #[test]
    fn closing_a_library_forgets_the_stack_at_an_address_but_not_that_of_a_launch() {
        let context = &mut context(Sampling::Off);
        let read = CallSite::new(number_of("read"), 0x1000);
        let launch = CallSite::new(RUNTIME_BASE + 1, 0x1000);
        let stack = StackId(77);
        let mut sites = Sites::default();
        sites.remember(read, stack, context);
        sites.remember(launch, stack, context);
        Arc::make_mut(&mut context.layout).generation += 1;
        sites.follow_layout(context);
        assert_ne!(sites.stack_at(read, false, context), stack);
        assert_eq!(sites.stack_at(launch, true, context), stack);
    }
}
