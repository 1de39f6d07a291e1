use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::Date;
use kube::Api;
use kube::api::ListParams;
use serde::Serialize;
use serde_json::json;
use slipway_api::names::SYSTEM_NAMESPACE;
use slipway_api::usage::{Amount, Usage, UsageSpec, date_of};
use slipway_api::workspace::Path;

use crate::connection::{Connection, Need};
use crate::places::Places;
use crate::within::{self, Address};
use crate::{BadInput, output};

const PAGE: u32 = 200;

#[derive(Args)]
pub struct Options {
    /// The first day, in UTC [default: the first of the month of --to]
    #[arg(long, value_name = "YYYY-MM-DD")]
    from: Option<Date>,
    /// The last day [default: today]
    #[arg(long, value_name = "YYYY-MM-DD")]
    to: Option<Date>,
    /// What a row stands for
    #[arg(long, value_enum, default_value_t = Grouping::Cluster, value_name = "WHAT")]
    by: Grouping,
    /// Only this workspace and those below it. By its path, it may be one that has been deleted
    #[arg(short, long, value_name = "PATH", value_parser = within::address)]
    workspace: Option<Address>,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Text, value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Grouping {
    Cluster,
    Workspace,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
}

#[derive(Serialize)]
struct Row {
    workspace: String,
    #[serde(flatten)]
    cluster: Option<Name>,
    #[serde(flatten)]
    amount: Amount,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct Name {
    namespace: String,
    cluster: String,
}

pub async fn run(places: &Places, options: Options) -> Result<()> {
    let now = Timestamp::now();
    let to = options.to.unwrap_or(date_of(now));
    let from = options.from.unwrap_or(to.first_of_month());
    ensure!(from <= to, BadInput(format!("--from {from} is after the last day, {to}")));
    let connection = Connection::open(places, Need::Api).await?;
    let top = match &options.workspace {
        Some(Address::Path(path)) => path.clone(),
        Some(name) => name.resolve(&connection).await?,
        None => Path::root(),
    };

    let (api, mut params) =
        (Api::<Usage>::namespaced(connection.client, SYSTEM_NAMESPACE), ListParams::default().limit(PAGE));
    let mut sums = Sums { days: from..=to, by: options.by, amounts: BTreeMap::new() };
    loop {
        let page = api.list(&params).await.context("cannot read the usage, which is for administrators")?;
        let is_within =
            |spec: &UsageSpec| top.is_root() || spec.workspace.parse().is_ok_and(|path| top.contains(&path));
        page.items.into_iter().map(|usage| usage.spec).filter(is_within).for_each(|spec| sums.add(spec, now));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            break;
        }
    }
    let (rows, mut total) = (sums.rows(), Amount::default());
    rows.iter().for_each(|row| total += row.amount);
    output::result(match options.output {
        Format::Json => serde_json::to_string_pretty(&json!({"from": from, "to": to, "items": rows, "total": total}))?,
        Format::Csv => csv(&rows, options.by)?.trim_end().to_owned(),
        Format::Text => format!("{}\n\nFrom {from} to {to}, in UTC.", table(rows, total, options.by)),
    })
}

struct Sums {
    days: RangeInclusive<Date>,
    by: Grouping,
    amounts: BTreeMap<(String, Option<Name>), Amount>,
}

impl Sums {
    /// Clusters that have had one name in turn share a row.
    fn add(&mut self, mut usage: UsageSpec, now: Timestamp) {
        usage.advance(now);
        let amount = usage.total(&self.days);
        if amount.machine_hours > 0.0 {
            let (namespace, name) = usage.cluster.split_once('/').unwrap_or(("", &usage.cluster));
            let cluster =
                (self.by == Grouping::Cluster).then(|| Name { namespace: namespace.into(), cluster: name.into() });
            *self.amounts.entry((usage.workspace, cluster)).or_default() += amount;
        }
    }

    fn rows(self) -> Vec<Row> {
        self.amounts.into_iter().map(|((workspace, cluster), amount)| Row { workspace, cluster, amount }).collect()
    }
}

fn table(mut rows: Vec<Row>, total: Amount, by: Grouping) -> String {
    rows.push(Row { workspace: "Total".to_owned(), cluster: None, amount: total });
    let cells = rows.into_iter().map(|Row { workspace, cluster, amount }| {
        let home = workspace.parse::<Path>().ok().map(|path| path.home());
        let cluster = cluster.map(|Name { namespace, cluster }| match home.as_ref() == Some(&namespace) {
            true => cluster,
            false => format!("{namespace}/{cluster}"),
        });
        [workspace, cluster.unwrap_or_default(), format!("{:.2}", amount.machine_hours), format!("${:.2}", amount.cost)]
    });
    match by {
        Grouping::Cluster => output::table(["WORKSPACE", "CLUSTER", "MACHINE-HOURS", "COST"], cells),
        Grouping::Workspace => output::table(
            ["WORKSPACE", "MACHINE-HOURS", "COST"],
            cells.map(|[name, _, hours, cost]| [name, hours, cost]),
        ),
    }
}

fn csv(rows: &[Row], by: Grouping) -> Result<String> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    let of_cluster = ["namespace", "cluster"].into_iter().filter(|_| by == Grouping::Cluster);
    sheet.write_record(["workspace"].into_iter().chain(of_cluster).chain(["machine_hours", "cost_usd"]))?;
    for Row { workspace, cluster, amount } in rows {
        let figures = [amount.machine_hours, amount.cost].map(|figure| format!("{figure:.6}"));
        let names = cluster.iter().flat_map(|name| [&name.namespace, &name.cluster]);
        sheet.write_record([workspace].into_iter().chain(names).map(|name| inert(name)).chain(figures))?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}

/// A spreadsheet runs a cell that starts with a sign, and some end a cell at any semicolon.
fn inert(text: &str) -> String {
    let text = output::plain(text).replace(';', " ");
    if text.starts_with(|first: char| first.is_ascii_alphanumeric()) { text } else { format!("'{text}") }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn sheet(by: Grouping, records: &[(&str, &str)]) -> String {
        let mut sums = Sums { days: date(2027, 1, 1)..=date(2027, 1, 31), by, amounts: BTreeMap::new() };
        for (workspace, cluster) in records {
            let rate = json!({"machines": 2, "costPerHour": 0.5});
            let spec = json!({"cluster": cluster, "workspace": workspace, "rate": rate, "since": "2026-12-31T00:00:00.000000Z"});
            sums.add(serde_json::from_value(spec).unwrap(), "2027-01-01T06:00:00Z".parse().unwrap());
        }
        csv(&sums.rows(), by).unwrap()
    }

    #[test]
    fn only_the_days_asked_for_count_and_namesakes_in_one_namespace_share_a_row() {
        let records = [("root:a", "ws-a/ci"), ("root:a", "ws-a/ci"), ("root:a", "other/ci"), ("root", "default/ci")];
        assert_eq!(
            sheet(Grouping::Cluster, &records),
            "workspace,namespace,cluster,machine_hours,cost_usd\nroot,default,ci,12.000000,3.000000\n\
             root:a,other,ci,12.000000,3.000000\nroot:a,ws-a,ci,24.000000,6.000000\n"
        );
        assert!(
            sheet(Grouping::Workspace, &records).ends_with("usd\nroot,12.000000,3.000000\nroot:a,36.000000,9.000000\n")
        );
    }

    #[test]
    fn a_formula_stays_text() {
        let written = sheet(Grouping::Cluster, &[("=SUM(1,2)", "a/\t@b"), ("-1\n+2", "a/b;=c")]);
        let rows = Vec::from_iter(written.lines().skip(1).map(|line| line.trim_end_matches(",12.000000,3.000000")));
        assert_eq!(rows, ["'-1 +2,a,b =c", "\"'=SUM(1,2)\",a,' @b"]);
    }
}
