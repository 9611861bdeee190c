//! A node's Lease: whose it is, and what to write next.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use nodeling_model::moment::Moment;
use nodeling_model::names::Labels;
use serde::Deserialize;
use serde_json::Value;

use super::lease_write::{LeaseWrite, ObjectVersion};

/// Begins the instance of every fleet, and of no host.
pub const FLEET_INSTANCE_PREFIX: &str = "fleet-";
const INSTANCE_ANNOTATION: &str = "nodeling/instance";
const DEFAULT_SECONDS: i64 = 40;
const STALLED: Duration = Duration::from_secs(60);

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Lease {
    metadata: LeaseMeta,
    spec: LeaseSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseMeta {
    name: String,
    uid: String,
    resource_version: String,
    labels: Labels,
    annotations: Labels,
    owner_references: Vec<ObjectVersion>,
    managed_fields: Vec<Value>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    holder_identity: Option<String>,
    #[serde(deserialize_with = "nodeling_model::timestamp::saturating")]
    renew_time: Option<Timestamp>,
    lease_duration_seconds: Option<i64>,
}

impl Lease {
    /// Whether a kubelet or `nodeling run` holds it for this Node. Other simulators hold a Lease under a name of their own.
    pub fn is_a_hosts(&self, node_uid: &str) -> bool {
        let LeaseMeta { name, annotations, owner_references, .. } = &self.metadata;
        owner_references.iter().all(|owner| owner.uid == node_uid)
            && self.spec.holder_identity.as_ref().is_none_or(|holder| holder == name)
            && annotations.get(INSTANCE_ANNOTATION).is_none_or(|instance| !instance.starts_with(FLEET_INSTANCE_PREFIX))
    }

    /// By the API server's clock where `managedFields` has the time, since the writer's may be far off.
    fn renewed(&self) -> Option<Timestamp> {
        let ours =
            |entry: &&Value| entry["manager"] == "nodeling" && entry["fieldsV1"]["f:spec"].get("f:renewTime").is_some();
        let server_time =
            self.metadata.managed_fields.iter().find(ours).and_then(|entry| entry["time"].as_str()?.parse().ok());
        server_time.or(self.spec.renew_time)
    }
}

/// Another agent renewed the Lease `age` ago, and it is valid for `remaining`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConflictingLease {
    pub age: Duration,
    pub remaining: Duration,
}

/// Who is heartbeating, for which Node.
pub struct LeaseHolder<'a> {
    pub name: &'a str,
    pub node_uid: &'a str,
    pub instance: &'a str,
    pub duration: Duration,
    /// Whether the API server is to keep `managedFields`. That is a quarter of its work on a renewal.
    pub track_fields: bool,
}

#[derive(Debug, Default)]
enum StoredLease {
    #[default]
    Unknown,
    Missing,
    At(ObjectVersion),
}

#[derive(Debug, PartialEq)]
pub enum LeaseStep {
    Wait(Duration),
    Read,
    Write(Box<LeaseWrite>),
}

/// Renews the Lease of one Node object. A Node that is created again gets a new one.
#[derive(Debug, Default)]
pub struct LeaseController {
    stored: StoredLease,
    /// Other writers' labels and annotations, which an update would otherwise erase.
    labels: Labels,
    annotations: Labels,
    claimed: bool,
    /// Its first write goes in the same turn as the Node's first status. Otherwise thousands of Leases would all be made
    /// first, and renewed while their Nodes still queue.
    pub is_deferred: bool,
    renew_time: Timestamp,
    attempted: Option<Duration>,
    renewed: Option<Duration>,
    due: Duration,
}

impl LeaseController {
    /// For a Node that we have just made, under which nobody else can be heartbeating.
    pub fn for_new_node() -> Self {
        Self { stored: StoredLease::Missing, claimed: true, ..Self::default() }
    }

    /// For a Node that someone else has just made. Creating its Lease proves that there was none, and saves a read.
    pub fn presumed_missing() -> Self {
        Self { stored: StoredLease::Missing, is_deferred: true, ..Self::default() }
    }

    /// Whether we know that no other agent holds the Lease, so that writing may begin.
    pub fn is_claimed(&self) -> bool {
        self.claimed
    }

    pub fn renewed(&self) -> Option<Duration> {
        self.renewed
    }

    /// Whether attempts have stopped. During an outage they fail but go on, so this means that the agent is stuck.
    pub fn is_stalled(&self, now: Duration) -> bool {
        self.attempted.is_some_and(|attempted| now > attempted.max(self.due) + STALLED)
    }

    pub fn next(&mut self, holder: &LeaseHolder<'_>, now: Moment) -> LeaseStep {
        if now.steady < self.due {
            return LeaseStep::Wait(self.due);
        }
        self.attempted = Some(now.steady);
        let stored = match &self.stored {
            StoredLease::Unknown => return LeaseStep::Read,
            StoredLease::Missing => None,
            StoredLease::At(stamp) => Some(stamp.clone()),
        };
        // The node controller looks only for a later time, so ours must rise even while the clock is set back.
        self.renew_time = now.wall.max(self.renew_time.checked_add(SignedDuration::from_micros(1)).unwrap_or(now.wall));
        let mut annotations = self.annotations.clone();
        annotations.insert(INSTANCE_ANNOTATION.to_owned(), holder.instance.to_owned());
        LeaseStep::Write(Box::new(LeaseWrite {
            stored,
            name: holder.name.to_owned(),
            node_uid: holder.node_uid.to_owned(),
            labels: self.labels.clone(),
            annotations,
            duration: holder.duration,
            renew_time: self.renew_time,
            track_fields: holder.track_fields,
        }))
    }

    /// Takes in the stored Lease, read at `server_time`. `take_over` applies only until our first renewal.
    pub fn read(
        &mut self,
        lease: Option<Lease>,
        holder: &LeaseHolder<'_>,
        take_over: bool,
        server_time: Timestamp,
    ) -> Result<(), ConflictingLease> {
        let Some(mut lease) = lease else {
            (self.stored, self.claimed) = (StoredLease::Missing, true);
            return Ok(());
        };
        let has_renewed = self.renewed.is_some();
        let foreign = match lease.metadata.annotations.remove(INSTANCE_ANNOTATION) {
            Some(instance) => instance != holder.instance,
            None => !has_renewed,
        };
        let this_nodes = lease.metadata.owner_references.iter().all(|owner| owner.uid == holder.node_uid);
        if foreign
            && this_nodes
            && (has_renewed || !take_over)
            && let Some(renewed) = lease.renewed()
        {
            let age = Duration::try_from(server_time.duration_since(renewed)).unwrap_or_default();
            let lasts =
                Duration::from_secs(lease.spec.lease_duration_seconds.unwrap_or(DEFAULT_SECONDS).unsigned_abs());
            if age < lasts {
                return Err(ConflictingLease { age, remaining: lasts - age });
            }
        }
        let LeaseMeta { uid, resource_version, labels, annotations, .. } = lease.metadata;
        // An emptied map still holds its allocation, which thousands of nodes would each keep.
        (self.labels, self.annotations) = (labels, annotations.into_iter().collect());
        self.renew_time = self.renew_time.max(lease.spec.renew_time.unwrap_or_default());
        (self.stored, self.claimed) = (StoredLease::At(ObjectVersion { uid, resource_version }), true);
        Ok(())
    }

    /// A write that began at `began` succeeded, and the next is due `pause` after that.
    pub fn written(&mut self, stamp: ObjectVersion, began: Duration, pause: Duration) {
        (self.stored, self.renewed, self.due) = (StoredLease::At(stamp), Some(began), began + pause);
        self.claimed = true;
    }

    /// After a conflict or a 404, the Lease must be read again.
    pub fn forget(&mut self) {
        self.stored = StoredLease::Unknown;
    }

    pub fn renew_now(&mut self) {
        self.due = Duration::ZERO;
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
    use serde_json::json;

    use super::*;

    const HOLDER: LeaseHolder =
        LeaseHolder { name: "a", node_uid: "u", instance: "me", duration: Duration::from_secs(40), track_fields: true };
    const PAUSE: Duration = Duration::from_secs(10);

    fn renew(lease: &mut LeaseController, now: Moment) -> Timestamp {
        let LeaseStep::Write(write) = lease.next(&HOLDER, now) else { panic!("not due") };
        let body = write.to_json();
        assert_eq!(body["metadata"]["ownerReferences"][0]["uid"], "u");
        lease.written(ObjectVersion::default(), now.steady, PAUSE);
        body["spec"]["renewTime"].as_str().unwrap().parse().unwrap()
    }

    fn stored(instance: &str, owner: &str, renewed: Timestamp) -> Option<Lease> {
        let metadata = json!({"annotations": {INSTANCE_ANNOTATION: instance}, "ownerReferences": [{"uid": owner}]});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"renewTime": MicroTime(renewed)}})).unwrap()
    }

    #[test]
    fn the_pace_holds_and_the_time_rises_whichever_way_the_clock_jumps() {
        let mut lease = LeaseController::for_new_node();
        let mut last = Timestamp::MIN;
        for (step, hours) in [0, 0, -5, -5, -5, 100, 0, 0].into_iter().enumerate() {
            let at = |seconds: f64| {
                let now = Moment::at(seconds);
                Moment { wall: now.wall + SignedDuration::from_hours(hours), ..now }
            };
            let renew_time = renew(&mut lease, at(step as f64 * 10.0));
            assert!(renew_time > last);
            last = renew_time;
            assert_eq!(lease.next(&HOLDER, at(step as f64 * 10.0 + 9.9)), LeaseStep::Wait(PAUSE * (step as u32 + 1)));
        }
    }

    #[test]
    fn a_restart_with_the_clock_set_back_still_raises_the_time() {
        let (mut lease, ahead) = (LeaseController::default(), Moment::at(5000.0).wall);
        lease.read(stored("me", "u", ahead), &HOLDER, false, ahead).unwrap();
        assert!(renew(&mut lease, Moment::at(0.0)) > ahead);
    }

    #[test]
    fn only_a_live_lease_of_this_node_by_another_instance_is_a_rival() {
        let conflict = |instance, owner, age, take_over| {
            let lease = stored(instance, owner, Moment::at(0.0).wall);
            LeaseController::default().read(lease, &HOLDER, take_over, Moment::at(age).wall).is_err()
        };
        assert!(conflict("other", "u", 39.0, false));
        assert!(!conflict("other", "u", 40.0, false) && !conflict("me", "u", 0.0, false));
        assert!(!conflict("other", "earlier", 0.0, false) && !conflict("other", "u", 0.0, true));
    }

    #[test]
    fn a_write_that_lands_after_the_node_was_seen_afresh_still_claims_the_name() {
        let mut lease = LeaseController::default();
        lease.written(ObjectVersion::default(), Duration::ZERO, PAUSE);
        assert!(lease.is_claimed());
    }

    #[test]
    fn whoever_took_over_yields_to_the_next_who_does() {
        let (mut lease, now) = (LeaseController::for_new_node(), Moment::at(0.0));
        renew(&mut lease, now);
        assert!(lease.read(stored("other", "u", now.wall), &HOLDER, true, now.wall).is_err());
    }

    #[test]
    fn a_rivals_slow_clock_does_not_make_it_look_dead() {
        let now = Moment::at(9000.0).wall;
        let mut lease = stored("other", "u", Moment::at(0.0).wall).unwrap();
        let server_time =
            json!({"manager": "nodeling", "time": now.to_string(), "fieldsV1": {"f:spec": {"f:renewTime": {}}}});
        lease.metadata.managed_fields.push(server_time);
        assert!(LeaseController::default().read(Some(lease), &HOLDER, false, now).is_err());
    }
}
