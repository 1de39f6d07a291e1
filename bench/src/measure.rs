//! Taking and printing measurements.

/// Prints a figure beside its target.
pub fn report(what: &str, measured: f64, most: f64, unit: &str) {
    let decimals = if most < 2.0 { 4 } else { 2 };
    let verdict = if measured <= most { "met" } else { "MISSED" };
    println!("{what}\n    {measured:.decimals$} {unit}; at most {most}: {verdict}");
}

/// One of the sizes in a process's status, such as `VmRSS`.
pub fn mebibytes(pid: u32, size: &str) -> f64 {
    try_mebibytes(pid, size).unwrap()
}

/// `None` once the process has ended.
pub fn try_mebibytes(pid: u32, size: &str) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find(|line| line.starts_with(size))?;
    Some(line.split_whitespace().nth(1)?.parse::<f64>().ok()? / 1024.0)
}

pub fn median(values: &[f64]) -> f64 {
    sorted(values)[values.len() / 2]
}

pub fn spread(seconds: &[f64]) -> String {
    let (scale, unit) = if median(seconds) < 1.0 { (1000.0, "ms") } else { (1.0, "s") };
    let [least, middle, most] = [0, seconds.len() / 2, seconds.len() - 1].map(|rank| sorted(seconds)[rank] * scale);
    format!("median {middle:.2} {unit} ({least:.2} to {most:.2})")
}

fn sorted(values: &[f64]) -> Vec<f64> {
    let mut values = values.to_vec();
    values.sort_by(f64::total_cmp);
    values
}
