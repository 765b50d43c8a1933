//! Looks for sizes that are slower per byte than smaller ones, as at a switch of protocol.

use serde_json::{Value, json};

use crate::Result;

pub const DEFAULT_END: usize = 16 << 20;
const TOLERATED: f64 = 1.25;

/// Odd sizes on both sides of each power of two, where protocols change, and one between.
fn sizes(end: usize) -> Vec<usize> {
    let octave = |low: usize| [low - 1, low + 1, low / 2 * 3 + 1];
    let all = [1].into_iter().chain((2..usize::BITS - 1).flat_map(|power| octave(1 << power)));
    all.take_while(|&size| size <= end).collect()
}

/// `rate` gives the bytes a second at a size.
pub fn sweep(end: usize, mut rate: impl FnMut(usize) -> Result<f64>) -> Result<Value> {
    let (mut points, mut previous, mut best, mut worst) = (Vec::new(), None, (0.0, 0), (0.0, 0));
    for size in sizes(end) {
        let (mut own, mut step) = (rate(size)?, 0.0);
        if let Some((smaller, its_rate)) = previous {
            step = its_rate / own;
            // The machine's own speed changes, so a step counts only if it recurs side by side.
            for _ in 0..2 {
                if step > TOLERATED {
                    let pair = (rate(smaller)?, rate(size)?);
                    (own, step) = (own.max(pair.1), step.min(pair.0 / pair.1));
                }
            }
        }
        let slowdown = best.0 / own;
        print!("{size:>10} B {:>9.3} GB/s", own / 1e9);
        if step > TOLERATED {
            print!("  STEP: {step:.2}x the time per byte of the size before");
        }
        if slowdown > TOLERATED {
            print!("  slower: {slowdown:.2}x that of {} B", best.1);
        }
        println!();
        points.push(json!({"size": size, "bytes_per_s": own, "step": step, "slowdown": slowdown}));
        previous = Some((size, own));
        best = if own > best.0 { (own, size) } else { best };
        worst = if step > worst.0 { (step, size) } else { worst };
    }
    Ok(json!({"sizes": points, "worst_step": worst.0, "worst_size": worst.1}))
}
