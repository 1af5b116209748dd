//! What timing adds to a call of a chosen function, as the library's calls of an empty one show.

use jtrace_protocol::plan::EMPTY_CALLS;

/// In 1/256 ns: inside the call's own duration, and around that.
#[derive(Default)]
pub struct CallCost {
    pub inside: u64,
    pub around: u64,
    /// Of the calls to the library's empty function.
    calibration: Vec<(u64, u64)>,
}

/// Of some calls' starts and ends.
type Measure = fn(&[(u64, u64)]) -> u64;

impl CallCost {
    pub fn estimated(call_ns: f64, bias_ns: f64) -> Self {
        Self {
            inside: (bias_ns * 256.0) as u64,
            around: ((call_ns - bias_ns) * 256.0) as u64,
            calibration: Vec::new(),
        }
    }

    /// The median of some means: a mean sees through a coarse clock, and a median through interruptions.
    pub fn calibrate(&mut self, start: u64, duration: u64) {
        const GROUP: usize = 100;
        self.calibration.push((start, duration));
        if self.calibration.len() == EMPTY_CALLS {
            let typical = |measure: Measure| {
                let mut groups: Vec<u64> = self.calibration.chunks(GROUP).map(measure).collect();
                *groups.select_nth_unstable(EMPTY_CALLS / GROUP / 2).1
            };
            let inside =
                typical(|calls| calls.iter().map(|(_, duration)| duration).sum::<u64>() / GROUP as u64 * 256);
            let whole =
                typical(|calls| calls[GROUP - 1].0.saturating_sub(calls[0].0) / (GROUP as u64 - 1) * 256);
            (self.inside, self.around) = (inside, whole.saturating_sub(inside));
        }
    }
}
