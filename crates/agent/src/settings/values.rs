//! Parsers for single values and for map entries.

use std::net::IpAddr;
use std::time::Duration;

use nodeling_model::allocatable::RESERVABLE;
use nodeling_model::names::{check_key, check_node_may_set, check_value};
use nodeling_model::policy::RuntimeKind;
use nodeling_model::quantity::Quantity;
use nodeling_model::resources::is_extended;
use nodeling_model::text::{quoted, suggest};
use nodeling_model::{Invalid, duration};

const MIN_PERIOD: Duration = Duration::from_millis(10);

/// Accepts what Go's `ParseBool` does.
pub fn boolean(text: &str) -> Result<bool, Invalid> {
    match text {
        "true" | "True" | "TRUE" | "t" | "T" | "1" => Ok(true),
        "false" | "False" | "FALSE" | "f" | "F" | "0" => Ok(false),
        _ => Err(Invalid(format!("{} is neither true nor false; write one of those", quoted(text)))),
    }
}

/// Accepts what Go's `ParseInt` does, so a leading 0 means octal.
pub fn number<T: TryFrom<i64>>(text: &str) -> Result<T, Invalid> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).replace('_', "").to_ascii_lowercase();
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (16, digits),
        Some(("0o", digits)) => (8, digits),
        Some(("0b", digits)) => (2, digits),
        Some(_) if unsigned.starts_with('0') => (8, unsigned.as_str()),
        _ => (10, unsigned.as_str()),
    };
    if digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err(Invalid(format!("{} is not a whole number; write one such as 110", quoted(text))));
    }
    let negative = text.starts_with('-');
    let value = i64::from_str_radix(digits, radix).ok().map(|value| if negative { -value } else { value });
    let fix = if negative { "is negative; use 0 or more" } else { "is too large; use a smaller number" };
    value.and_then(|value| T::try_from(value).ok()).ok_or_else(|| Invalid(format!("{} {fix}", quoted(text))))
}

/// Not negative, and within the kubelet's 32 signed bits.
pub fn count(text: &str) -> Result<u32, Invalid> {
    number::<i32>(text).and_then(|_| number(text))
}

pub fn period(text: &str) -> Result<Duration, Invalid> {
    let period = duration::parse(text)?;
    if period < MIN_PERIOD {
        return Err(Invalid(format!("{} is too short; use {} or more", quoted(text), duration::format(MIN_PERIOD))));
    }
    Ok(period)
}

pub fn lease_duration(text: &str) -> Result<Duration, Invalid> {
    let duration = duration::parse(text)?;
    if duration.subsec_nanos() != 0 || !(1..=i32::MAX as u64).contains(&duration.as_secs()) {
        return Err(Invalid(format!("{} cannot be a Lease's duration; use whole seconds, 1s or more", quoted(text))));
    }
    Ok(duration)
}

pub fn address(text: &str) -> Result<IpAddr, Invalid> {
    let refuse =
        |_| Invalid(format!("{} is not an IP address; write one such as 192.0.2.7 or 2001:db8::7", quoted(text)));
    text.parse::<IpAddr>().map(|address| address.to_canonical()).map_err(refuse)
}

pub fn check_address_pair(addresses: &[IpAddr]) -> Result<(), Invalid> {
    match addresses {
        [] | [_] => Ok(()),
        [one, other] if one.is_ipv4() != other.is_ipv4() && !one.is_unspecified() && !other.is_unspecified() => Ok(()),
        _ => Err(Invalid("give one address, or for dual stack one specific IPv4 and one specific IPv6 address".into())),
    }
}

pub fn runtime(text: &str) -> Result<RuntimeKind, Invalid> {
    match text {
        "none" => Ok(RuntimeKind::None),
        "simulated" => Ok(RuntimeKind::Simulated),
        "cri" => Ok(RuntimeKind::Cri),
        _ => {
            Err(Invalid(format!("{} is not a runtime; {}", quoted(text), suggest(text, &["none", "simulated", "cri"]))))
        }
    }
}

pub fn external_cloud(text: &str) -> Result<bool, Invalid> {
    if text != "external" {
        let fix = "use external, with a cloud controller manager";
        return Err(Invalid(format!("{} is not built into Kubernetes; {fix}", quoted(text))));
    }
    Ok(true)
}

pub fn label(key: &str, value: &str) -> Result<(String, String), Invalid> {
    check_key(key).and_then(|()| check_value(value)).and_then(|()| check_node_may_set(key))?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn reservation(name: &str, text: &str) -> Result<(String, Quantity), Invalid> {
    if !RESERVABLE.contains(&name) {
        return Err(Invalid(format!("this cannot be reserved; {}", suggest(name, &RESERVABLE))));
    }
    Ok((name.to_owned(), amount(text)?))
}

pub fn extended_resource(name: &str, text: &str) -> Result<(String, Quantity), Invalid> {
    check_key(name)?;
    if !is_extended(name) {
        return Err(Invalid(
            "an extended resource needs a domain other than kubernetes.io, as in example.com/gpu".into(),
        ));
    }
    match amount(text)? {
        amount if amount.is_fractional() => Err(Invalid(format!("{} is a fraction; use a whole number", quoted(text)))),
        amount => Ok((name.to_owned(), amount)),
    }
}

fn amount(text: &str) -> Result<Quantity, Invalid> {
    let amount: Quantity = text.parse()?;
    if amount.is_negative() {
        return Err(Invalid(format!("{} is negative; use 0 or more", quoted(text))));
    }
    Ok(amount)
}
