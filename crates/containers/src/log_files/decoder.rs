//! The CRI's log format. Each line is `TIME STREAM TAG TEXT`, where the tag `P` says that the text goes on in the next.

use jiff::Timestamp;

/// Longer than any `TIME STREAM TAG `.
const MAX_HEADER_BYTES: usize = 128;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Selection {
    pub since: Option<Timestamp>,
    pub timestamps: bool,
    /// How many of the file's lines to take at most.
    pub lines: Option<u64>,
    /// How many bytes to give at most.
    pub bytes: Option<u64>,
}

/// Turns a log, in pieces of any size, into what the container printed. It never holds a whole line.
pub struct Decoder {
    /// Its limits count down.
    selection: Selection,
    header: Vec<u8>,
    place: Place,
    /// The text so far does not end in a newline, so the next part gets no timestamp.
    continues: bool,
}

#[derive(Clone, Copy)]
enum Place {
    Header,
    Text {
        is_partial: bool,
        is_wanted: bool,
    },
    /// In a line that is not in the format.
    Malformed,
}

impl Decoder {
    pub fn new(selection: Selection) -> Self {
        Self { selection, header: Vec::new(), place: Place::Header, continues: false }
    }

    /// Whether a limit has been reached.
    pub fn is_finished(&self) -> bool {
        self.selection.lines == Some(0) || self.selection.bytes == Some(0)
    }

    /// Forgets a line that the last file left unfinished.
    pub fn begin_file(&mut self) {
        self.header.clear();
        self.place = Place::Header;
    }

    pub fn decode(&mut self, input: &[u8], output: &mut Vec<u8>) {
        for piece in input.split_inclusive(|byte| *byte == b'\n') {
            if self.is_finished() {
                return;
            }
            let (mut text, ends_line) = piece.strip_suffix(b"\n").map_or((piece, false), |text| (text, true));
            if matches!(self.place, Place::Header) {
                text = self.read_header(text, output);
            }
            if let Place::Text { is_partial, is_wanted } = self.place {
                self.continues |= is_partial && !text.is_empty();
                if is_wanted {
                    self.write(text, output);
                }
                if is_wanted && ends_line && !is_partial {
                    self.write(b"\n", output);
                }
                if ends_line && let Some(lines) = &mut self.selection.lines {
                    *lines -= 1;
                }
            }
            if ends_line {
                self.header.clear();
                self.place = Place::Header;
            }
        }
    }

    /// Returns what follows the header.
    fn read_header<'a>(&mut self, piece: &'a [u8], output: &mut Vec<u8>) -> &'a [u8] {
        let is_space = |byte: &u8| *byte == b' ';
        let spaces_seen = self.header.iter().filter(|byte| is_space(byte)).count();
        let start = &piece[..piece.len().min(MAX_HEADER_BYTES - self.header.len())];
        let Some((last, _)) = start.iter().enumerate().filter(|(_, byte)| is_space(byte)).nth(2 - spaces_seen) else {
            self.header.extend_from_slice(start);
            if self.header.len() == MAX_HEADER_BYTES {
                self.place = Place::Malformed;
            }
            return &[];
        };
        self.header.extend_from_slice(&piece[..last]);
        let Some(Header { time, time_text, is_partial }) = Header::parse(&self.header) else {
            self.place = Place::Malformed;
            return &[];
        };
        let is_wanted = self.selection.since.is_none_or(|since| time >= since);
        if is_wanted && self.selection.timestamps && !self.continues {
            let prefix = with_nanoseconds(time_text);
            self.write(prefix.as_bytes(), output);
        }
        (self.place, self.continues) = (Place::Text { is_partial, is_wanted }, false);
        &piece[last + 1..]
    }

    fn write(&mut self, mut text: &[u8], output: &mut Vec<u8>) {
        if let Some(left) = &mut self.selection.bytes {
            text = &text[..text.len().min(usize::try_from(*left).unwrap_or(usize::MAX))];
            *left -= text.len() as u64;
        }
        output.extend_from_slice(text);
    }
}

struct Header<'a> {
    time: Timestamp,
    time_text: &'a str,
    is_partial: bool,
}

impl<'a> Header<'a> {
    fn parse(header: &'a [u8]) -> Option<Self> {
        let mut fields = str::from_utf8(header).ok()?.split(' ');
        let (time_text, "stdout" | "stderr", tags) = (fields.next()?, fields.next()?, fields.next()?) else {
            return None;
        };
        Some(Self { time: time_text.parse().ok()?, time_text, is_partial: tags.split(':').next() == Some("P") })
    }
}

/// The time in the zone that the runtime wrote it in, with nine decimals and a space.
fn with_nanoseconds(time: &str) -> String {
    let (seconds, rest) = time.split_at_checked("2006-01-02T15:04:05".len()).unwrap_or((time, ""));
    let rest = rest.strip_prefix('.').unwrap_or(rest);
    let zone = rest.trim_start_matches(|letter: char| letter.is_ascii_digit());
    let decimals = &rest[..rest.len() - zone.len()];
    format!("{seconds}.{decimals:0<9}{} ", if zone == "+00:00" { "Z" } else { zone })
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOG: &str = "2026-01-02T03:04:01.5Z stdout F one\n\
                       torn line\n\
                       2026-01-02T03:04:01Z stdin F no such stream\n\
                       2026-01-02T05:04:02+02:00 stderr P t\n\
                       2026-01-02T03:04:03.123456789Z stderr P:later w \n\
                       2026-01-02T03:04:03.2Z stderr F o\n\
                       2026-01-02T03:04:04+00:00 stdout F \n\
                       2026-01-02T03:04:05Z stdout F unfinished";

    /// The same for pieces of every size.
    fn decoded(log: &str, selection: &Selection) -> String {
        let in_pieces = |size| {
            let (mut decoder, mut output) = (Decoder::new(selection.clone()), Vec::new());
            log.as_bytes().chunks(size).for_each(|piece| decoder.decode(piece, &mut output));
            String::from_utf8(output).unwrap()
        };
        let whole = in_pieces(log.len());
        (1..200).for_each(|size| assert_eq!(in_pieces(size), whole, "{size}"));
        whole
    }

    #[test]
    fn parts_are_joined_and_malformed_lines_left_out() {
        assert_eq!(decoded(LOG, &Selection::default()), "one\ntw o\n\nunfinished");
        let long_header = format!("{} stdout F lost\n{LOG}", "9".repeat(300));
        assert_eq!(decoded(&long_header, &Selection::default()), "one\ntw o\n\nunfinished");
    }

    #[test]
    fn a_line_in_parts_has_one_timestamp() {
        assert_eq!(
            decoded(LOG, &Selection { timestamps: true, ..Selection::default() }),
            "2026-01-02T03:04:01.500000000Z one\n2026-01-02T05:04:02.000000000+02:00 tw o\n\
             2026-01-02T03:04:04.000000000Z \n2026-01-02T03:04:05.000000000Z unfinished"
        );
    }

    #[test]
    fn each_limit_cuts_where_the_kubelet_does() {
        let all = Selection::default;
        let since = "2026-01-02T03:04:03.2Z".parse().ok();
        assert_eq!(decoded(LOG, &Selection { since, ..all() }), "o\n\nunfinished");
        assert_eq!(decoded(LOG, &Selection { lines: Some(3), ..all() }), "one\ntw ");
        assert_eq!(decoded(LOG, &Selection { lines: Some(0), ..all() }), "");
        assert_eq!(decoded(LOG, &Selection { bytes: Some(5), ..all() }), "one\nt");
        assert_eq!(decoded(LOG, &Selection { bytes: Some(4), timestamps: true, ..all() }), "2026");
    }

    #[test]
    fn no_input_panics_or_is_held() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut decoder = Decoder::new(Selection { timestamps: true, ..Selection::default() });
        for _ in 0..2000 {
            let mut log = LOG.as_bytes().to_vec();
            for _ in 0..8 {
                let at = random.usize(..log.len());
                log[at] = random.choice(*b" \n.Z9\xff").unwrap();
            }
            decoder.decode(&log[..random.usize(..log.len())], &mut Vec::new());
            assert!(decoder.header.len() <= MAX_HEADER_BYTES);
        }
    }
}
