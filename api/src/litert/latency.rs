//! How long LiteRT takes for one run.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

/// The time of one run on this machine's CPU, without loading the model and without the first run.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Latency {
    /// Half of the runs took at most this many milliseconds.
    pub median_ms: f64,
    /// Nine in ten took at most this many.
    pub p90_ms: f64,
    /// How many runs were timed.
    pub runs: usize,
}

impl Latency {
    /// There is at least one time.
    pub(super) fn of(mut times: Vec<Duration>) -> Self {
        times.sort();
        let [median_ms, p90_ms] = [50, 90].map(|percent| {
            let rank = (times.len() * percent).div_ceil(100);
            times[rank - 1].as_secs_f64() * 1e3
        });
        Self {
            median_ms,
            p90_ms,
            runs: times.len(),
        }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "LiteRT takes {:.3} ms (median of {}; 90th percentile {:.3} ms)",
            self.median_ms,
            crate::text::count(self.runs, "run"),
            self.p90_ms
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_by_nearest_rank() {
        let latency = Latency::of((1..=20).rev().map(Duration::from_secs).collect());
        assert_eq!([latency.median_ms, latency.p90_ms], [10_000.0, 18_000.0]);
        assert_eq!(Latency::of(vec![Duration::from_secs(1)]).p90_ms, 1000.0);
    }
}
