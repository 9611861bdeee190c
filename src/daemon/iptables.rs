//! The iptables chains that a kubelet keeps for other programs' sake. They are put back after a firewall's reload.

use std::convert::Infallible;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::process::{Command, Output};
use std::time::Duration;

use nix::libc;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, recv, send, socket};
use nodeling_agent::settings::Settings;
use nodeling_model::text::printable;

use super::blocking::spawn_blocking;

const PERIOD: Duration = Duration::from_secs(60);
/// An empty chain, whose absence shows that its table was wiped.
const CANARY: &str = "KUBE-KUBELET-CANARY";
const CANARY_TABLES: [&str; 3] = ["filter", "nat", "mangle"];
/// Tells kube-proxy and network plugins which of iptables' two back ends the host uses.
const HINT: &str = "KUBE-IPTABLES-HINT";
const FIREWALL: &str = "KUBE-FIREWALL";
/// kube-proxy's `route_localnet` would otherwise let neighbours reach 127.0.0.1. It adds the same rule, word for word.
const BLOCK_LOCALNET: &str = "-m|comment|--comment|block incoming localnet connections|--dst|127.0.0.0/8|!|--src|\
    127.0.0.0/8|-m|conntrack|!|--ctstate|RELATED,ESTABLISHED,DNAT|-j|DROP";

pub async fn keep_chains(settings: &Settings) -> Infallible {
    let is_on = settings.containers.as_ref().is_some_and(|own| own.make_iptables_util_chains);
    let programs = [("iptables", libc::NFPROTO_IPV4), ("ip6tables", libc::NFPROTO_IPV6)];
    let find =
        move || Ok(programs.into_iter().filter_map(|(program, protocol)| Family::find(program, protocol)).collect());
    let mut families: Vec<Family> = if is_on { spawn_blocking(find).await.unwrap_or_default() } else { Vec::new() };
    while !families.is_empty() {
        let sync = move || {
            families.iter_mut().for_each(Family::sync);
            Ok(families)
        };
        families = spawn_blocking(sync).await.unwrap_or_default();
        tokio::time::sleep(PERIOD).await;
    }
    std::future::pending().await
}

/// IPv4 or IPv6. Its methods block.
struct Family {
    program: &'static str,
    protocol: libc::c_int,
    uses_nf_tables: bool,
    /// `None` before the first attempt.
    last_succeeded: Option<bool>,
}

impl Family {
    /// A host without iptables has no program that needs the chains.
    fn find(program: &'static str, protocol: libc::c_int) -> Option<Self> {
        let version = match run(program, &["--version"]) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::info!("{program} is not installed, so its chain {HINT} is not made");
                return None;
            }
            outcome => outcome.map(|output| output.stdout).unwrap_or_default(),
        };
        let uses_nf_tables = String::from_utf8_lossy(&version).contains("nf_tables");
        Some(Self { program, protocol, uses_nf_tables, last_succeeded: None })
    }

    fn sync(&mut self) {
        if self.last_succeeded == Some(true) && self.is_intact() {
            return;
        }
        let outcome = self.ensure_all();
        match (&outcome, self.last_succeeded) {
            (Ok(()), Some(true)) => tracing::info!("put back the kubelet's chains in {}", self.program),
            (Err(error), None | Some(true)) => tracing::warn!(
                "cannot make the kubelet's chains with {}: {}; mend that, or set makeIPTablesUtilChains to false",
                self.program,
                printable(&error.to_string())
            ),
            _ => {}
        }
        self.last_succeeded = Some(outcome.is_ok());
    }

    fn is_intact(&self) -> bool {
        if self.uses_nf_tables
            && let Ok(is_intact) = has_canaries(self.protocol)
        {
            return is_intact;
        }
        self.call("mangle", &["-S", CANARY]).is_ok()
    }

    /// The canaries come first, so that a wipe in the middle of this is noticed.
    fn ensure_all(&self) -> io::Result<()> {
        for table in CANARY_TABLES {
            self.ensure_chain(table, CANARY)?;
        }
        self.ensure_chain("mangle", HINT)?;
        if self.protocol == libc::NFPROTO_IPV4 {
            self.ensure_chain("filter", FIREWALL)?;
            self.ensure_rule("-I", "OUTPUT", &["-j", FIREWALL])?;
            self.ensure_rule("-I", "INPUT", &["-j", FIREWALL])?;
            self.ensure_rule("-A", FIREWALL, &BLOCK_LOCALNET.split('|').collect::<Vec<_>>())?;
        }
        Ok(())
    }

    fn ensure_chain(&self, table: &str, chain: &str) -> io::Result<()> {
        self.call(table, &["-N", chain]).or_else(|error| self.call(table, &["-S", chain]).map_err(|_| error))
    }

    fn ensure_rule(&self, position: &str, chain: &str, rule: &[&str]) -> io::Result<()> {
        let with = |operation| self.call("filter", &[&[operation, chain], rule].concat());
        match with("-C") {
            Err(error) if error.kind() == ErrorKind::NotFound => with(position),
            outcome => outcome,
        }
    }

    /// Exit status 1 is iptables' "no", and any other is a failure to find out.
    fn call(&self, table: &str, arguments: &[&str]) -> io::Result<()> {
        let output = run(self.program, &[&["-w", "5", "-t", table], arguments].concat())?;
        let kind = match output.status.code() {
            Some(0) => return Ok(()),
            Some(1) => ErrorKind::NotFound,
            _ => ErrorKind::Other,
        };
        Err(io::Error::new(kind, String::from_utf8_lossy(&output.stderr).trim().replace('\n', " ")))
    }
}

fn run(program: &str, arguments: &[&str]) -> io::Result<Output> {
    Command::new(program).args(arguments).env_remove("NOTIFY_SOCKET").output()
}

/// Asks the kernel itself, which costs far less than starting `iptables`.
fn has_canaries(protocol: libc::c_int) -> nix::Result<bool> {
    let kernel = socket(AddressFamily::Netlink, SockType::Raw, SockFlag::SOCK_CLOEXEC, SockProtocol::NetlinkNetFilter)?;
    for table in CANARY_TABLES {
        send(kernel.as_raw_fd(), &get_chain_request(protocol, table, CANARY), MsgFlags::empty())?;
        // The answer is there when `send` returns. Its length and type are enough, and the rest is dropped.
        let mut answer = [0; 6];
        recv(kernel.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT)?;
        if answer[4..] != message_type(libc::NFT_MSG_NEWCHAIN) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn message_type(message: libc::c_int) -> [u8; 2] {
    ((libc::NFNL_SUBSYS_NFTABLES << 8 | message) as u16).to_ne_bytes()
}

/// An `nlmsghdr`, an `nfgenmsg`, and the attributes `NFTA_CHAIN_TABLE` and `NFTA_CHAIN_NAME`.
fn get_chain_request(protocol: libc::c_int, table: &str, chain: &str) -> Vec<u8> {
    let mut request = vec![0; 20];
    request[4..6].copy_from_slice(&message_type(libc::NFT_MSG_GETCHAIN));
    request[6..8].copy_from_slice(&(libc::NLM_F_REQUEST as u16).to_ne_bytes());
    request[16] = protocol as u8;
    for (attribute, name) in [(1_u16, table), (3, chain)] {
        request.extend((4 + name.len() as u16 + 1).to_ne_bytes());
        request.extend(attribute.to_ne_bytes());
        request.extend(name.as_bytes());
        request.resize((request.len() + 1).next_multiple_of(4), 0);
    }
    let length = request.len() as u32;
    request[..4].copy_from_slice(&length.to_ne_bytes());
    request
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Keeps each chain and rule as a line of the file beside it.
    const IPTABLES: &str = r#"#!/bin/sh
        table=$4 operation=$5; shift 5; line="$table $*"
        case $operation in
            -S | -C) grep -qxF -- "$line" "$0.rules" ;;
            -N) ! grep -qxF -- "$line" "$0.rules" && echo "$line" >>"$0.rules" ;;
            *) echo "$line" >>"$0.rules" ;;
        esac"#;

    #[test]
    fn the_chains_are_made_once_and_come_back_after_a_wipe() {
        let directory = tempfile::tempdir().unwrap();
        let (program, rules) = (directory.path().join("iptables"), directory.path().join("iptables.rules"));
        // Written by a child, since a file that this process had open could be busy in another test's fork.
        let install = r#"printf '%s\n' "$1" >"$0" && chmod +x "$0" && : >"$0.rules""#;
        assert!(Command::new("sh").args(["-c", install]).arg(&program).arg(IPTABLES).status().unwrap().success());
        let program: &'static str = program.to_str().unwrap().to_owned().leak();
        let start = || Family { program, protocol: libc::NFPROTO_IPV4, uses_nf_tables: false, last_succeeded: None };
        let mut family = start();
        family.sync();
        let made = fs::read_to_string(&rules).unwrap();
        assert_eq!((made.lines().count(), family.last_succeeded), (8, Some(true)));
        start().sync();
        assert_eq!(fs::read_to_string(&rules).unwrap(), made);
        fs::write(&rules, "").unwrap();
        family.sync();
        assert_eq!(fs::read_to_string(&rules).unwrap(), made);
    }
}
