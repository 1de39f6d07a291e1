//! What Linux instances cost in the region, per hour. China's prices are in yuan, and all others in US dollars.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::Cause;
use crate::protocol::{Listing, MAX_PAGES};
use crate::service::Service::Pricing;
use crate::xml::Element;
use crate::{Aws, Result};

const GET_PRODUCTS: &str = "GetProducts";

/// By instance type, or by zone.
pub type Prices = BTreeMap<String, f64>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Products {
    /// Each is a JSON document of its own.
    price_list: Vec<String>,
    next_token: Option<String>,
}

impl Aws {
    pub(crate) async fn on_demand_prices(&self) -> Result<Prices> {
        let mut prices = self.products("Dedicated", "Compute Instance (bare metal)").await?;
        prices.extend(self.products("Shared", "Compute Instance").await?);
        Ok(prices)
    }

    async fn products(&self, tenancy: &str, family: &str) -> Result<Prices> {
        let terms = [
            ("regionCode", self.region()),
            ("operatingSystem", "Linux"),
            ("preInstalledSw", "NA"),
            ("capacitystatus", "Used"),
            ("marketoption", "OnDemand"),
            ("tenancy", tenancy),
            ("productFamily", family),
        ];
        let filters = terms.map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}));
        let mut input = json!({"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100});
        let mut prices = Prices::new();
        for _ in 0..MAX_PAGES {
            let page: Products = self.json(Pricing, GET_PRODUCTS, &input).await?;
            prices.extend(page.price_list.iter().filter_map(|product| type_and_price(product)));
            match page.next_token.filter(|token| !token.is_empty()) {
                Some(token) => input["NextToken"] = token.into(),
                None => return Ok(prices),
            }
        }
        Err(Cause::BadReply(format!("it has more than {MAX_PAGES} pages")).of(GET_PRODUCTS))
    }

    /// By type, and then by zone.
    pub(crate) async fn spot_prices(&self) -> Result<BTreeMap<String, Prices>> {
        let input = json!({
            "ProductDescription": ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            // The history from now on is the price in force.
            "StartTime": format!("{:.0}", Timestamp::now()),
            "MaxResults": 1000,
        });
        let read = |item: &Element| {
            let since: Timestamp = item.required("timestamp")?;
            Ok((since, item.text("instanceType"), item.text("availabilityZone"), price(&item.text("spotPrice"))))
        };
        let mut history =
            self.list(Listing::ec2("DescribeSpotPriceHistory", "spotPriceHistorySet"), input, read).await?;
        history.sort_by_key(|(since, ..)| *since);
        let mut prices = BTreeMap::<String, Prices>::new();
        for (_, name, zone, price) in history {
            prices.entry(name).or_default().extend(price.map(|price| (zone, price)));
        }
        Ok(prices)
    }
}

fn type_and_price(product: &str) -> Option<(String, f64)> {
    let product: Value = serde_json::from_str(product).ok()?;
    let terms = product["terms"]["OnDemand"].as_object()?.values();
    let dimensions = terms.filter_map(|term| term["priceDimensions"].as_object()).flat_map(|all| all.values());
    let mut amounts = dimensions.filter_map(|one| one["pricePerUnit"].as_object()).flat_map(|all| all.values());
    let price = amounts.find_map(|amount| price(amount.as_str()?))?;
    Some((product["product"]["attributes"]["instanceType"].as_str()?.to_owned(), price))
}

/// Types that cannot be bought by the hour are listed at zero.
fn price(text: &str) -> Option<f64> {
    text.parse().ok().filter(|price: &f64| price.is_finite() && *price > 0.0)
}
