//! Prometheus metrics. Each set is exposed only while its owner lives, so a cluster that sleeps, or a term of office
//! that has ended, leaves no series behind.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::core::{Collector, MetricVec, MetricVecBuilder};
use prometheus::proto::MetricFamily;
use prometheus::{Counter, Gauge, Histogram, HistogramOpts, Opts, Registry, TextEncoder};

use crate::Subscription;

pub const CONTENT_TYPE: &str = prometheus::TEXT_FORMAT;
const SECONDS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 30.0, 120.0];
const VALID: &str = "names and labels are constants, which the tests scrape";

type Source = dyn Fn() -> Vec<MetricFamily> + Send + Sync;
type Lookup<M> = dyn Fn(&[&str]) -> M + Send + Sync;

static SOURCES: Mutex<Vec<Weak<Source>>> = Mutex::new(Vec::new());

pub struct Meters(Registry);

/// One metric, with a series for each combination of its labels' values.
pub struct Series<M>(Box<Lookup<M>>);

pub type CounterVec = Series<Counter>;
pub type GaugeVec = Series<Gauge>;
pub type HistogramVec = Series<Histogram>;

impl<M> Series<M> {
    pub fn with(&self, values: &[&str]) -> M {
        self.0(values)
    }
}

impl Meters {
    /// All its series get the `common` labels.
    pub fn new(common: &[(&str, &str)]) -> Self {
        let common = common.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect();
        Self(Registry::new_custom(None, Some(common)).expect(VALID))
    }

    pub fn counter(&self, name: &str, help: &str, labels: &[&str]) -> CounterVec {
        self.add(prometheus::CounterVec::new(Opts::new(name, help), labels))
    }

    pub fn gauge(&self, name: &str, help: &str, labels: &[&str]) -> GaugeVec {
        self.add(prometheus::GaugeVec::new(Opts::new(name, help), labels))
    }

    /// Of seconds.
    pub fn histogram(&self, name: &str, help: &str, labels: &[&str]) -> HistogramVec {
        self.add(prometheus::HistogramVec::new(HistogramOpts::new(name, help).buckets(SECONDS.to_vec()), labels))
    }

    pub fn expose(self) -> Subscription {
        add_source(Arc::new(move || self.0.gather()))
    }

    fn add<B: MetricVecBuilder + 'static>(&self, made: prometheus::Result<MetricVec<B>>) -> Series<B::M> {
        let metric = made.expect(VALID);
        self.0.register(Box::new(metric.clone()) as Box<dyn Collector>).expect(VALID);
        Series(Box::new(move |values| metric.with_label_values(values)))
    }
}

/// For what is better read than kept: `read` fills an empty set at each scrape.
pub fn on_scrape(common: &[(&str, &str)], read: impl Fn(&Meters) + Send + Sync + 'static) -> Subscription {
    let common = Vec::from_iter(common.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())));
    add_source(Arc::new(move || {
        let meters = Meters::new(&Vec::from_iter(common.iter().map(|(name, value)| (name.as_str(), value.as_str()))));
        read(&meters);
        meters.0.gather()
    }))
}

fn add_source(source: Arc<Source>) -> Subscription {
    let mut sources = SOURCES.lock();
    sources.retain(|known| known.strong_count() > 0);
    sources.push(Arc::downgrade(&source));
    Subscription(Box::new(source))
}

/// All that is exposed, in Prometheus's text format.
pub fn render() -> String {
    let (sources, mut families) = (Vec::from_iter(SOURCES.lock().iter().filter_map(Weak::upgrade)), BTreeMap::new());
    for mut family in sources.iter().flat_map(|gather| gather()) {
        match families.entry(family.name().to_owned()) {
            Entry::Vacant(place) => drop(place.insert(family)),
            Entry::Occupied(mut first) => first.get_mut().mut_metric().extend(family.take_metric()),
        }
    }
    TextEncoder::new().encode_to_string(&Vec::from_iter(families.into_values())).expect(VALID)
}

/// `name` is such as `Cluster` or `autoscaler of default/demo`.
pub(crate) fn count_step(name: &str, took: Duration, has_failed: bool) {
    static STEPS: LazyLock<(CounterVec, HistogramVec, Subscription)> = LazyLock::new(|| {
        let meters = Meters::new(&[]);
        let all =
            meters.counter("controller_runtime_reconcile_total", "Steps of controllers", &["controller", "result"]);
        (
            all,
            meters.histogram("controller_runtime_reconcile_time_seconds", "Their times", &["controller"]),
            meters.expose(),
        )
    });
    let controller = name.split_once(" of").map_or(name, |(controller, _)| controller);
    STEPS.0.with(&[controller, if has_failed { "error" } else { "success" }]).inc();
    STEPS.1.with(&[controller]).observe(took.as_secs_f64());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sets_share_a_family_stay_text_and_go_with_their_owner() {
        let of =
            |owner| on_scrape(&[("owner", owner)], |meters| meters.gauge("shared", "Help", &[]).with(&[]).set(2.0));
        let shown = || Vec::from_iter(render().lines().filter(|line| line.contains("shared")).map(str::to_owned));
        let (first, _second) = (of("a"), of("b\"}\n"));
        assert_eq!(shown()[1..], ["# TYPE shared gauge", r#"shared{owner="a"} 2"#, r#"shared{owner="b\"}\n"} 2"#]);
        drop(first);
        assert_eq!(shown().len(), 3);
    }
}
