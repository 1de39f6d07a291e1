//! Launch templates, named after their content. An instance does not need its own, so they go when they are idle.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::json;
use slipway_aws::LaunchTemplateData;
use slipway_provider::fingerprint;
use tokio::sync::OnceCell;

use crate::account::Link;
use crate::tags;

const IDLE_LIMIT: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Templates {
    /// By name.
    known: Mutex<HashMap<String, Known>>,
}

struct Known {
    wanted: Instant,
    made: Arc<OnceCell<()>>,
}

impl Default for Known {
    fn default() -> Self {
        Self { wanted: Instant::now(), made: Arc::default() }
    }
}

impl Templates {
    /// Returns its name.
    pub async fn ensure(&self, link: &Link, cluster_id: &str, data: &LaunchTemplateData) -> Result<String> {
        let name = format!("slipway/{cluster_id}/{}", fingerprint(json!(data)));
        let made = {
            let mut known = self.known.lock();
            let Known { wanted, made } = known.entry(name.clone()).or_default();
            *wanted = Instant::now();
            made.clone()
        };
        let create =
            async || match link.aws.create_launch_template(&name, data, &tags::of_cluster(link, cluster_id)).await {
                Err(error) if error.code().is_some_and(|code| code.contains("AlreadyExists")) => Ok(()),
                other => other,
            };
        made.get_or_try_init(create).await?;
        Ok(name)
    }

    pub fn forget(&self, name: &str) {
        self.known.lock().remove(name);
    }

    /// Deletes all of a cluster's, or with no cluster those that are idle.
    pub async fn sweep(&self, link: &Link, cluster_id: Option<&str>) -> Result<()> {
        let of_cluster = cluster_id.map(|id| tags::having(tags::CLUSTER, id));
        let filters =
            Vec::from_iter(of_cluster.into_iter().chain([tags::having(tags::INSTALLATION, &link.installation)]));
        for template in link.aws.launch_templates(&filters).await? {
            // One from before a restart counts as just used, since a batch that is resumed may need it.
            let wanted = self.known.lock().entry(template.name.clone()).or_default().wanted;
            if cluster_id.is_some() || wanted.elapsed() > IDLE_LIMIT {
                self.forget(&template.name);
                link.aws.delete_launch_template(&template.name).await?;
            }
        }
        Ok(())
    }
}
