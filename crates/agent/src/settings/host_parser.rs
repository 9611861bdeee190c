//! Parses the settings of graceful node shutdown and of image credential providers, and refuses what the kubelet refuses.

use std::path::PathBuf;
use std::time::Duration;

use nodeling_model::text::quoted;
use nodeling_model::{Invalid, duration};

use super::containers::{CredentialProviderPaths, ShutdownGracePeriod};
use super::parser::{SettingsParser, verbatim};
use super::{Key, values};
use crate::document::Tree;

/// Of `system-cluster-critical`, the lower of the two critical classes.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
pub(super) const PRIORITY_FIELDS: [&str; 2] = ["priority", "shutdownGracePeriodSeconds"];

impl SettingsParser<'_> {
    pub fn shutdown_grace_periods(&mut self) -> Vec<ShutdownGracePeriod> {
        let already = self.diagnostics.len();
        let whole = self.value(Key::ShutdownGracePeriod, grace_period);
        let critical = self.value(Key::ShutdownGracePeriodCriticalPods, grace_period);
        if critical > whole && self.diagnostics.len() == already {
            let (critical, whole) = (duration::format(critical), duration::format(whole));
            let why = format!(
                "the time for critical pods, {critical}, is part of shutdown-grace-period, {whole}; raise that or lower this"
            );
            self.refuse(&[Key::ShutdownGracePeriodCriticalPods], why);
        }
        let key = Key::ShutdownGracePeriodByPodPriority;
        let periods: Vec<ShutdownGracePeriod> = self.collection(key, |_, text| priority_period(text));
        if !periods.is_empty() && !whole.is_zero() {
            self.refuse(&[key], format!("{} cannot be combined with shutdown-grace-period; keep one", key.name()));
        }
        if !whole.is_zero() {
            let period = |priority, time: Duration| ShutdownGracePeriod { priority, seconds: time.as_secs() };
            return vec![period(0, whole.saturating_sub(critical)), period(CRITICAL_PRIORITY, critical)];
        }
        periods
    }

    pub fn image_credential_providers(&mut self) -> Option<CredentialProviderPaths> {
        let keys = [Key::ImageCredentialProviderConfig, Key::ImageCredentialProviderBinDir];
        let (given, missing) = match keys.map(|key| self.optional::<PathBuf>(key, verbatim)) {
            [Some(config), Some(bin_dir)] => return Some(CredentialProviderPaths { config, bin_dir }),
            [None, None] => return None,
            [Some(_), None] => (keys[0], keys[1]),
            [None, Some(_)] => (keys[1], keys[0]),
        };
        self.refuse(&[given], format!("credential providers also need {}; set both or neither", missing.name()));
        None
    }
}

/// An entry of `shutdownGracePeriodByPodPriority` as `PRIORITY=SECONDS`. As for the kubelet, what is left out is zero.
pub(super) fn priority_period_text(entry: &Tree) -> Result<String, Invalid> {
    let is_known =
        |(name, part): &(&str, &Tree)| part.is_null() || PRIORITY_FIELDS.contains(name) && part.text().is_some();
    if let Some((name, _)) = entry.entries().find(|entry| !is_known(entry)) {
        let fix = "give each entry two numbers, priority and shutdownGracePeriodSeconds";
        return Err(Invalid(format!("{} cannot be read; {fix}", quoted(name))));
    }
    let part = |name| entry.get(name).filter(|part| !part.is_null()).and_then(Tree::text).unwrap_or("0");
    Ok(PRIORITY_FIELDS.map(part).join("="))
}

pub(super) fn priority_period(text: &str) -> Result<ShutdownGracePeriod, Invalid> {
    let refuse = || Invalid(format!("{} has no '='; write PRIORITY=SECONDS, such as 1000=30", quoted(text)));
    let (priority, seconds) = text.split_once('=').ok_or_else(refuse)?;
    Ok(ShutdownGracePeriod {
        priority: values::number(priority.trim())?,
        seconds: values::count(seconds.trim())?.into(),
    })
}

fn grace_period(text: &str) -> Result<Duration, Invalid> {
    let period = duration::parse(text)?;
    if !period.is_zero() && period < Duration::from_secs(1) {
        return Err(Invalid(format!("{} is too short; use 1s or more, or 0s for none", quoted(text))));
    }
    Ok(period)
}
