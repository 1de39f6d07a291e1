//! Queues. A queue's URL only names it: calls go to the service's endpoint, wherever the URL points.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::service::Service::Sqs;
use crate::{Aws, Result};

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Message {
    #[serde(rename = "Body")]
    pub body: String,
    #[serde(rename = "ReceiptHandle")]
    pub receipt: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Found {
    queue_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Received {
    messages: Option<Vec<Message>>,
}

impl Aws {
    pub async fn queue_url(&self, name: &str) -> Result<String> {
        Ok(self.json::<Found>(Sqs, "GetQueueUrl", &json!({"QueueName": name})).await?.queue_url)
    }

    /// Waits up to 20 seconds for up to 10 messages. Each comes again after 20 seconds, unless it is deleted.
    pub async fn receive(&self, url: &str) -> Result<Vec<Message>> {
        let input = json!({"QueueUrl": url, "MaxNumberOfMessages": 10, "WaitTimeSeconds": 20, "VisibilityTimeout": 20});
        Ok(self.json::<Received>(Sqs, "ReceiveMessage", &input).await?.messages.unwrap_or_default())
    }

    pub async fn delete_message(&self, url: &str, receipt: &str) -> Result<()> {
        let input = json!({"QueueUrl": url, "ReceiptHandle": receipt});
        self.json::<IgnoredAny>(Sqs, "DeleteMessage", &input).await.map(drop)
    }
}
