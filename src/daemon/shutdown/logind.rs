//! Talking to systemd-logind. All of it blocks.
//!
//! A D-Bus library would cost about 1 MiB of locked memory, so systemd's own programs do the talking. Those that stay
//! read a pipe from this process and end when it closes, so none outlives the agent, however that ends.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

const LOGIND: [&str; 3] = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
const SYSTEMD: [&str; 3] =
    ["org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"];
const DROP_INS: &str = "/etc/systemd/logind.conf.d";
/// The kubelet's own file, so that a host that has run both has only one.
const DROP_IN: &str = "/etc/systemd/logind.conf.d/99-kubelet.conf";
/// `busctl` ignores its input, so a shell waits for the end of it. The last match is for [`Monitor::start`].
const MONITOR: &str = "busctl monitor \
    --match=type=signal,sender=org.freedesktop.login1,member=PrepareForShutdown \
    --match=type=signal,sender=org.freedesktop.DBus,member=NameOwnerChanged,arg0=org.freedesktop.login1 \
    --match=type=method_call,path=/org/freedesktop/login1,member=Get,arg1=InhibitDelayMaxUSec \
    & exec >&-; read -r _; kill $!; wait";
/// For what logind and `busctl` do without saying when they have.
const PAUSE: Duration = Duration::from_millis(200);
const TRIES: usize = 25;

/// The longest that logind lets anyone delay a shutdown.
pub fn inhibit_delay() -> io::Result<Duration> {
    let answer = property("InhibitDelayMaxUSec")?;
    let micros = answer.strip_prefix("t ").and_then(|number| number.parse().ok());
    micros.map(Duration::from_micros).ok_or_else(|| io::Error::other(format!("logind's delay is {answer:?}")))
}

pub fn is_preparing_for_shutdown() -> io::Result<bool> {
    Ok(property("PreparingForShutdown")? == "b true")
}

pub fn raise_inhibit_delay(wanted: Duration) -> io::Result<()> {
    let text = format!("# Kubelet logind override\n[Login]\nInhibitDelayMaxSec={}\n", wanted.as_secs());
    let written = fs::create_dir_all(DROP_INS).and_then(|()| fs::write(DROP_IN, text));
    written.map_err(|error| io::Error::other(format!("cannot write {DROP_IN}: {error}")))?;
    // SIGHUP makes it read its files again.
    busctl(&[&["call"], &SYSTEMD[..], &["KillUnit", "ssi", "systemd-logind.service", "all", "1"]].concat())?;
    for _ in 0..TRIES {
        if inhibit_delay()? >= wanted {
            return Ok(());
        }
        thread::sleep(PAUSE);
    }
    Err(io::Error::other(format!(
        "another file overrides InhibitDelayMaxSec in {DROP_IN}; find it with systemd-analyze cat-config systemd/logind.conf"
    )))
}

/// A child that runs until this is dropped.
struct Companion(Child);

impl Drop for Companion {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.0.wait();
    }
}

/// While this is held, logind announces a shutdown and then waits.
pub struct InhibitLock {
    _holder: Companion,
}

impl InhibitLock {
    pub fn take() -> io::Result<Self> {
        let mut command = command("systemd-inhibit");
        command.args(["--what=shutdown", "--mode=delay", "--who=nodeling", "--why=Pods need time to stop", "cat"]);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut holder = Companion(spawned.map_err(|error| cannot_run("systemd-inhibit", &error))?);
        let Child { stdin: Some(input), stdout: Some(output), stderr: Some(errors), .. } = &mut holder.0 else {
            return Err(ErrorKind::BrokenPipe.into());
        };
        // `cat` is started only once the lock is held, so its echo is the proof.
        if input.write_all(b"\n").and_then(|()| output.read_exact(&mut [0])).is_err() {
            let mut why = Vec::new();
            errors.read_to_end(&mut why)?;
            return Err(failed("systemd-inhibit", &why));
        }
        Ok(Self { _holder: holder })
    }
}

/// Tells when to ask logind again. What the messages say is never read, so nobody else on the bus can fake a shutdown.
pub struct Monitor {
    output: UnixStream,
    _shell: Companion,
}

impl Monitor {
    /// Returns once it has overheard a question of our own, after which it misses nothing.
    pub fn start() -> io::Result<Self> {
        let (output, theirs) = UnixStream::pair()?;
        let spawned = command("sh")
            .args(["-c", MONITOR])
            .stdin(Stdio::piped())
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn();
        let mut monitor = Self { output, _shell: Companion(spawned.map_err(|error| cannot_run("sh", &error))?) };
        monitor.output.set_read_timeout(Some(PAUSE))?;
        for _ in 0..TRIES {
            inhibit_delay()?;
            match monitor.wait() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                heard => return heard.and_then(|()| monitor.output.set_read_timeout(None)).map(|()| monitor),
            }
        }
        Err(io::Error::other("busctl monitor hears nothing on the system bus"))
    }

    pub fn wait(&mut self) -> io::Result<()> {
        match self.output.read(&mut [0; 4096]) {
            Ok(0) => Err(io::Error::other("busctl monitor has lost the system bus")),
            Err(error) if error.kind() == ErrorKind::Interrupted => self.wait(),
            outcome => outcome.map(drop),
        }
    }
}

fn property(name: &str) -> io::Result<String> {
    busctl(&[&["get-property"], &LOGIND[..], &[name]].concat())
}

fn busctl(arguments: &[&str]) -> io::Result<String> {
    let output = command("busctl").args(arguments).output().map_err(|error| cannot_run("busctl", &error))?;
    if !output.status.success() {
        return Err(failed("busctl", &output.stderr));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    // Or it would report its own exit to systemd as this service's.
    command.env_remove("NOTIFY_SOCKET");
    command
}

fn cannot_run(program: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot run {program}: {error}"))
}

fn failed(program: &str, stderr: &[u8]) -> io::Error {
    io::Error::other(format!("{program}: {}", String::from_utf8_lossy(stderr).trim().replace('\n', " ")))
}
