//! Reads what `ucx_perftest -f -v` prints.

use serde_json::{Value, json};

/// Its overall figures, under the transfer benchmark's keys.
pub fn parse(output: &str) -> Option<Value> {
    output.lines().rev().find_map(|line| {
        let fields: Option<Vec<f64>> = line.split(',').map(|it| it.trim().parse().ok()).collect();
        let [_, _, _, microseconds, _, _, _, rate] = fields?[..] else { return None };
        (rate > 0.0).then(|| json!({"latency_ns": microseconds * 1e3, "messages_per_s": rate}))
    })
}
