//! Reads a catalogue from CSV.

use std::collections::{BTreeMap, HashMap};

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::InstanceType;

pub const MAX_BYTES: usize = 8 << 20;
pub const MAX_TYPES: usize = 10_000;
/// A region has a few, but an account may add dozens of Local and Wavelength Zones.
const MAX_ZONES: usize = 100;
/// Far above any real price, and low enough for sums to stay exact to a fraction of a cent.
const MAX_PRICE: f64 = 1e6;

const NAME: &str = "instance_type";
const PRICE: &str = "on_demand_usd_per_hour";
const ZONE_PRICES: &str = "spot_usd_per_hour_by_zone";
const REQUIRED: [&str; 4] = [NAME, PRICE, "vcpu", "memory_mib"];

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadCatalog {
    #[error("it is larger than {} MiB, the limit for a catalogue", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it has more than {MAX_TYPES} instance types, the limit for a catalogue")]
    TooManyTypes,
    #[error("it lists no instance type")]
    Empty,
    #[error("line {line}: the header has no column {missing}; a catalogue is CSV with at least {}", REQUIRED.join(","))]
    NoColumn { line: u64, missing: &'static str },
    #[error("line {line}: {cause}")]
    Row { line: u64, cause: String },
    #[error("line {line}, column {column}: {cause}")]
    Cell { line: u64, column: String, cause: String },
}

pub fn read(bytes: &[u8]) -> Result<Vec<InstanceType>, BadCatalog> {
    if bytes.len() > MAX_BYTES {
        return Err(BadCatalog::TooLarge);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut records = records(&text);
    let (header_line, header) = records.next().ok_or(BadCatalog::Empty)??;
    let columns = columns(header_line, &header)?;

    let (mut types, mut lines) = (Vec::new(), HashMap::new());
    for record in records {
        let (line, cells) = record?;
        if cells.len() < header.len() || cells.iter().skip(header.len()).any(|cell| !cell.is_empty()) {
            let cause = format!("it has {} cells, and the header has {}", cells.len(), header.len());
            return Err(BadCatalog::Row { line, cause });
        }
        if types.len() == MAX_TYPES {
            return Err(BadCatalog::TooManyTypes);
        }
        let row = Row { line, cells: &cells, columns: &columns };
        let one = row.instance_type()?;
        if let Some(first) = lines.insert(one.name.clone(), line) {
            return Err(row.bad(NAME, &format!("is already on line {first}")));
        }
        types.push(one);
    }
    if types.is_empty() { Err(BadCatalog::Empty) } else { Ok(types) }
}

/// The rows from the header on that are neither blank nor comments, each with its line.
fn records(text: &str) -> impl Iterator<Item = Result<(u64, StringRecord), BadCatalog>> {
    // Spreadsheets may put a title first, and save with semicolons or tabs, which no column's name has.
    let is_header = |line: &str| !line.starts_with('#') && column_name(line).contains(NAME);
    let (header_line, header) = (1..).zip(text.lines()).find(|(_, line)| is_header(line)).unwrap_or_default();
    let delimiter = header.bytes().find(|byte| b",;\t".contains(byte)).unwrap_or(b',');
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let records = builder.from_reader(text.as_bytes()).into_records().map(|record| {
        // The reader's position is where the previous record ended, which may be some line breaks earlier.
        let line = |position: &csv::Position| {
            let breaks = text.as_bytes()[position.byte() as usize..].iter().take_while(|byte| b"\r\n".contains(byte));
            position.line() + breaks.filter(|byte| **byte == b'\n').count() as u64
        };
        match record {
            Ok(cells) => Ok((cells.position().map_or(1, line), cells)),
            Err(error) => Err(BadCatalog::Row { line: error.position().map_or(1, line), cause: error.to_string() }),
        }
    });
    let is_filler = |cells: &StringRecord| cells.as_slice().is_empty() || cells[0].starts_with('#');
    records.filter(move |record| !record.as_ref().is_ok_and(|(line, cells)| *line < header_line || is_filler(cells)))
}

fn columns(line: u64, header: &StringRecord) -> Result<BTreeMap<String, usize>, BadCatalog> {
    let mut columns = BTreeMap::new();
    for (index, name) in header.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
        let column = column_name(name);
        if columns.insert(column.clone(), index).is_some() {
            return Err(BadCatalog::Cell { line, column, cause: "the header has it twice".to_owned() });
        }
    }
    match REQUIRED.into_iter().find(|name| !columns.contains_key(*name)) {
        Some(missing) => Err(BadCatalog::NoColumn { line, missing }),
        None => Ok(columns),
    }
}

fn column_name(text: &str) -> String {
    text.to_lowercase().replace([' ', '-'], "_")
}

fn price(text: &str) -> Option<f64> {
    text.trim_start_matches('$').parse().ok().filter(|price| (0.0..=MAX_PRICE).contains(price))
}

struct Row<'a> {
    line: u64,
    cells: &'a StringRecord,
    columns: &'a BTreeMap<String, usize>,
}

impl Row<'_> {
    fn instance_type(&self) -> Result<InstanceType, BadCatalog> {
        if let Some(column) = REQUIRED.into_iter().find(|column| self.text(column).is_empty()) {
            return Err(self.bad(column, "is empty, and every type needs it"));
        }
        if self.text(NAME).eq_ignore_ascii_case("total") {
            return Err(self.bad(NAME, "looks like a sum of the other rows; delete the row"));
        }
        let on_demand_price = self.price(PRICE)?.unwrap_or_default();
        let spot_price = self.price("spot_usd_per_hour")?;
        let zones = self.zones()?;
        let zone_spot_prices = self.zone_prices(&zones)?;
        let is_spot = self.flag("spot_supported")?.unwrap_or(spot_price.is_some() || !zone_spot_prices.is_empty());
        Ok(InstanceType {
            name: self.label_value(NAME, self.text(NAME).to_owned())?,
            on_demand_price,
            spot_price: is_spot.then(|| spot_price.unwrap_or(on_demand_price)),
            zone_spot_prices,
            cpus: self.positive("vcpu")?,
            memory_mib: self.positive("memory_mib")?,
            arch: self.arch()?,
            cpu_manufacturer: self.name("cpu_manufacturer")?,
            clock_mhz: self.count("cpu_clock_mhz")?,
            hypervisor: self.name("hypervisor")?,
            gpus: self.count("gpu_count")?,
            gpu_manufacturer: self.name("gpu_manufacturer")?,
            gpu_name: self.name("gpu_name")?,
            gpu_memory_mib: self.count("gpu_memory_mib")?,
            neuron_devices: self.count("neuron_count")?,
            local_nvme_gb: self.count("local_nvme_gb")?,
            interfaces: self.count("max_enis")?,
            addresses_per_interface: self.count("ipv4_per_eni")?,
            pod_interfaces: self.count("ref_pod_eni")?,
            network_mbps: self.count("network_mbps")?,
            ebs_mbps: self.count("ebs_mbps")?,
            encrypts_in_transit: self.flag("encryption_in_transit")?,
            zones,
        })
    }

    fn text(&self, column: &str) -> &str {
        self.columns.get(column).and_then(|index| self.cells.get(*index)).unwrap_or_default()
    }

    fn bad(&self, column: &str, fault: &str) -> BadCatalog {
        let text: String = self.text(column).chars().take(64).collect();
        BadCatalog::Cell { line: self.line, column: column.to_owned(), cause: format!("{text:?} {fault}") }
    }

    fn price(&self, column: &str) -> Result<Option<f64>, BadCatalog> {
        let text = self.text(column);
        if text.is_empty() {
            return Ok(None);
        }
        let fault = "is not a price; write a number from 0 to 1000000 with a decimal point, such as 0.085";
        price(text).map(Some).ok_or_else(|| self.bad(column, fault))
    }

    fn zone_prices(&self, zones: &[String]) -> Result<BTreeMap<String, f64>, BadCatalog> {
        let read = |pair: &str| {
            let (zone, amount) = pair.split_once('=')?;
            Some((zones.iter().find(|known| known.eq_ignore_ascii_case(zone))?.clone(), price(amount)?))
        };
        let prices: Option<_> = self.text(ZONE_PRICES).split_whitespace().map(read).collect();
        prices.ok_or_else(|| self.bad(ZONE_PRICES, "must give prices for zones of this row, such as a=0.03 b=0.04"))
    }

    fn count(&self, column: &str) -> Result<u32, BadCatalog> {
        // Tools that hold a column with gaps as floats write 4.0. But 4.000 may mean four thousand.
        let text = self.text(column);
        let digits = if text.is_empty() { "0" } else { text.strip_suffix(".0").unwrap_or(text) };
        digits.parse().map_err(|_| self.bad(column, "is not a count; write only digits, such as 4096"))
    }

    fn positive(&self, column: &str) -> Result<u32, BadCatalog> {
        Some(self.count(column)?).filter(|count| *count > 0).ok_or_else(|| self.bad(column, "must be at least 1"))
    }

    fn flag(&self, column: &str) -> Result<Option<bool>, BadCatalog> {
        match self.text(column).to_lowercase().as_str() {
            "" => Ok(None),
            "true" | "yes" | "1" => Ok(Some(true)),
            "false" | "no" | "0" => Ok(Some(false)),
            _ => Err(self.bad(column, "is neither true nor false")),
        }
    }

    fn arch(&self) -> Result<String, BadCatalog> {
        match self.text("arch").to_lowercase().as_str() {
            "" | "amd64" | "x86_64" => Ok("amd64".to_owned()),
            "arm64" | "aarch64" => Ok("arm64".to_owned()),
            _ => Err(self.bad("arch", "is neither amd64 nor arm64")),
        }
    }

    fn name(&self, column: &str) -> Result<String, BadCatalog> {
        self.label_value(column, self.text(column).to_lowercase().replace(' ', "-"))
    }

    fn label_value(&self, column: &str, value: String) -> Result<String, BadCatalog> {
        let is_inner = |c: char| matches!(c, '-' | '_' | '.');
        let fits = value.len() <= 63 && value.chars().all(|c| c.is_ascii_alphanumeric() || is_inner(c));
        if fits && !value.starts_with(is_inner) && !value.ends_with(is_inner) {
            return Ok(value);
        }
        Err(self.bad(column, "cannot be a label's value; use up to 63 letters and digits, with - _ . between them"))
    }

    /// `abc`, or whole names with spaces between them.
    fn zones(&self) -> Result<Vec<String>, BadCatalog> {
        let text = Some(self.text("zones")).filter(|text| !text.is_empty()).unwrap_or("abc").to_lowercase();
        let mut zones = Vec::new();
        for word in text.split([' ', ',', ';', '|']) {
            if word.bytes().all(|byte| byte.is_ascii_lowercase()) {
                zones.extend(word.chars().map(String::from));
            } else {
                zones.push(self.label_value("zones", word.to_owned())?);
            }
        }
        zones.sort();
        zones.dedup();
        if (1..=MAX_ZONES).contains(&zones.len()) {
            Ok(zones)
        } else {
            Err(self.bad("zones", &format!("must name from 1 to {MAX_ZONES} zones")))
        }
    }
}
