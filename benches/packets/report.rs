//! One case's rates beside those of its peers, as a line of text and as JSON.

use serde_json::{Map, Value, json};

/// Frames a second, one figure for each round. A peer that is missing has none.
#[derive(Clone, Default)]
pub struct Samples(pub Vec<f64>);

impl Samples {
    pub fn median(&self) -> Option<f64> {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied()
    }

    fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }
}

/// Another way to do the same job, or a limit on it.
pub struct Peer {
    pub name: &'static str,
    pub setting: Option<String>,
    pub rates: Samples,
}

impl Peer {
    pub fn new(name: &'static str) -> Self {
        Self { name, setting: None, rates: Samples::default() }
    }
}

pub fn print_heading() {
    println!("{:<22} {:>7}  peers: Mpps, and wharfage's ratio to each (range)", "case", "Mpps");
}

/// Prints a case's line, and returns its JSON.
pub fn row(case: &str, ours: &Samples, peers: &[Peer]) -> Value {
    let mut line = format!("{case:<22} {:>7.2}", ours.median().unwrap_or_default() / 1e6);
    let mut described = Map::new();
    for Peer { name, setting, rates } in peers {
        let ratios = ours.over(rates);
        let Some((rate, ratio)) = rates.median().zip(ratios.median()) else {
            line += &format!("  {name} missing");
            described.insert(name.to_string(), Value::Null);
            continue;
        };
        let [least, most] = [f64::min, f64::max].map(|by| ratios.0.iter().copied().fold(ratio, by));
        let label = setting.as_ref().map_or(name.to_string(), |it| format!("{name} [{it}]"));
        line += &format!("  {label} {:.2}, {ratio:.2}x ({least:.2}-{most:.2})", rate / 1e6);
        described.insert(
            name.to_string(),
            json!({ "frames_per_s": rate, "ratio": ratio, "samples": rates.0, "setting": setting }),
        );
    }
    println!("{line}");
    json!({ "frames_per_s": ours.median(), "samples": ours.0, "peers": described })
}
