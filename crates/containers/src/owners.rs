//! Which pods something is looking after. Whatever else the runtime or the disk holds is an orphan.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// Locked while a pod is being removed. A later pod with the same UID, as a static pod can have, waits for that.
pub type Claim = Arc<tokio::sync::Mutex<()>>;

#[derive(Default)]
pub struct Owners(Mutex<HashMap<String, Weak<tokio::sync::Mutex<()>>>>);

impl Owners {
    /// The pod is no orphan for as long as the claim lives.
    pub fn claim(&self, uid: &str) -> Claim {
        self.find_or_claim(uid).0
    }

    /// `None` if something is already looking after the pod.
    pub fn claim_orphan(&self, uid: &str) -> Option<Claim> {
        let (claim, is_first) = self.find_or_claim(uid);
        is_first.then_some(claim)
    }

    fn find_or_claim(&self, uid: &str) -> (Claim, bool) {
        let mut claims = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(claim) = claims.get(uid).and_then(Weak::upgrade) {
            return (claim, false);
        }
        claims.retain(|_, claim| claim.strong_count() > 0);
        let claim = Claim::default();
        claims.insert(uid.to_owned(), Arc::downgrade(&claim));
        (claim, true)
    }
}
