//! Shares out a thread's CPU time, and never more of it than the kernel has counted.
//!
//! A sample stands for a whole period, which is right on average but may be more than the thread has had so far. What
//! cannot be granted is kept as an unmet claim, and is met first when there is time to spare.

use crate::facts::Claim;

/// Further unmet claims are added to these.
const MOST_UNMET: usize = 32;
const TYPICAL_KEPT: usize = 16;

#[derive(Default)]
pub struct CpuBudget {
    /// The most that the thread is known to have used.
    pub known_ns: u64,
    pub granted_ns: u64,
    unmet: Vec<Claim>,
    times_unmet: usize,
    /// An even choice among the CPU samples so far.
    typical: Vec<Claim>,
    pub samples: u64,
}

impl CpuBudget {
    pub fn spare_ns(&self) -> u64 {
        self.known_ns.saturating_sub(self.granted_ns)
    }

    /// A grant may run a little ahead of what is known for certain.
    pub fn used_ns(&self) -> u64 {
        self.known_ns.max(self.granted_ns)
    }

    pub fn grant_up_to(&mut self, ns: u64) -> u64 {
        let granted = ns.min(self.spare_ns());
        self.granted_ns += granted;
        granted
    }

    /// `used_ns` is what the thread has used by now, which may be a little more than is known for certain.
    pub fn grant(&mut self, claim: Claim, used_ns: u64) -> u64 {
        let granted = claim.ns.min(used_ns.max(self.known_ns).saturating_sub(self.granted_ns));
        self.granted_ns += granted;
        if granted < claim.ns {
            self.keep_unmet(Claim { ns: claim.ns - granted, ..claim });
        }
        granted
    }

    fn keep_unmet(&mut self, claim: Claim) {
        self.times_unmet += 1;
        let same =
            self.unmet.iter().position(|kept| (kept.stack, kept.function) == (claim.stack, claim.function));
        let index = match same {
            None if self.unmet.len() < MOST_UNMET => return self.unmet.push(claim),
            None => self.times_unmet % MOST_UNMET,
            Some(index) => index,
        };
        let kept = self.unmet[index];
        let larger = if claim.ns >= kept.ns { claim } else { kept };
        self.unmet[index] = Claim { ns: kept.ns.saturating_add(claim.ns), ..larger };
    }

    /// Returns the claims that are now met, whole or in part. `reserved_ns` stays spare.
    pub fn meet_claims(&mut self, reserved_ns: u64) -> Vec<Claim> {
        let mut met = Vec::new();
        while self.spare_ns() > reserved_ns
            && let Some(claim) = self.unmet.pop()
        {
            let ns = self.grant_up_to(claim.ns.min(self.spare_ns() - reserved_ns));
            met.push(Claim { ns, ..claim });
            if ns < claim.ns {
                self.unmet.push(Claim { ns: claim.ns - ns, ..claim });
            }
        }
        met
    }

    pub fn take_unmet(&mut self) -> Vec<Claim> {
        std::mem::take(&mut self.unmet)
    }

    pub fn count_sample(&mut self, claim: Claim) {
        self.samples += 1;
        if self.typical.len() < TYPICAL_KEPT {
            return self.typical.push(claim);
        }
        // This is reservoir sampling, with a hash of the count for a random number.
        let chance = self.samples.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        if let Some(kept) = self.typical.get_mut((chance % self.samples) as usize) {
            *kept = claim;
        }
    }

    /// By chance alone, samples fall short of the CPU time by about the root of their number. Up to twice that is
    /// spread evenly over typical samples.
    pub fn make_up_for_chance(&mut self, period_ns: u64, reserved_ns: u64) -> Vec<Claim> {
        if self.typical.len() < TYPICAL_KEPT {
            return Vec::new();
        }
        let shortfall_ns =
            (2 * self.samples.isqrt() * period_ns).min(self.spare_ns().saturating_sub(reserved_ns));
        let ns = shortfall_ns / TYPICAL_KEPT as u64;
        self.granted_ns += ns * TYPICAL_KEPT as u64;
        self.typical.drain(..).filter(|_| ns != 0).map(|claim| Claim { ns, ..claim }).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use jtrace_trace::{FunctionId, StackId};

    #[test]
    fn a_claim_beyond_the_time_used_is_met_later() {
        let claim = |ns| Claim { stack: StackId(1), function: FunctionId::NONE, ns };
        let mut budget = CpuBudget { known_ns: 1, ..CpuBudget::default() };
        assert_eq!(budget.grant(claim(4), 0), 1);
        budget.known_ns = 3;
        assert_eq!((budget.meet_claims(0), budget.take_unmet()), (vec![claim(2)], vec![claim(1)]));
    }
}
