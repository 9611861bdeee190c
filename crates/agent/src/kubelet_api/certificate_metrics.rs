//! How long the node's certificates have left, under the names that the usual alerts read.

use std::sync::{Arc, OnceLock};

use jiff::Timestamp;
use tokio::sync::watch;

use super::serving_certificate::ServingCertificate;
use crate::apiserver::credentials::Expiry;
use crate::stats::prometheus::Metric;

const CLIENT: Metric =
    Metric::gauge("kubelet_certificate_manager_client_ttl_seconds", "Time until the client certificate expires.");
const SERVER: Metric =
    Metric::gauge("kubelet_certificate_manager_server_ttl_seconds", "Time until the serving certificate expires.");

pub struct CertificateMetrics {
    pub client: Arc<OnceLock<Expiry>>,
    /// As under the kubelet, only one that the cluster has issued.
    pub requested: watch::Receiver<Option<Arc<ServingCertificate>>>,
}

impl CertificateMetrics {
    pub fn render(&self, now: Timestamp) -> String {
        let serving = self.requested.borrow().as_ref().map(|it| it.certificate.not_after);
        let mut text = String::new();
        for (metric, expiry) in [(CLIENT, self.client.get().and_then(Expiry::get)), (SERVER, serving)] {
            let left = expiry.map(|expiry| metric.sample(&[], expiry.duration_since(now).as_secs() as f64, None));
            text.extend(metric.family(left.into_iter()));
        }
        text
    }
}
