//! Write requests by anyone, counted by the API servers themselves, whether or not they changed anything.

use std::collections::BTreeMap;

use slipway_e2e::api::Api;

/// By verb and resource, leases aside.
pub fn during(apis: &[Api], period: impl FnOnce()) -> BTreeMap<String, f64> {
    let count = || {
        let mut totals = BTreeMap::<String, f64>::new();
        for metrics in apis.iter().map(|api| api.get("/metrics").unwrap()) {
            for line in metrics.lines().filter(|line| line.starts_with("apiserver_request_total{")) {
                let label = |name: &str| line.split_once(&format!(",{name}=\"")).unwrap().1.split_once('"').unwrap().0;
                if !["GET", "LIST", "WATCH"].contains(&label("verb")) && label("resource") != "leases" {
                    let kind = format!("{} {}/{}", label("verb"), label("resource"), label("subresource"));
                    *totals.entry(kind).or_default() += line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap();
                }
            }
        }
        assert!(!totals.is_empty(), "the metrics show none of the writes that set the clusters up");
        totals
    };
    let before = count();
    period();
    let grown = count().into_iter().map(|(kind, total)| (total - before.get(&kind).unwrap_or(&0.0), kind));
    grown.filter(|(growth, _)| *growth > 0.0).map(|(growth, kind)| (kind, growth)).collect()
}
