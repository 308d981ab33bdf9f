//! Everything that the command prints. Kernels, programs, peers and drivers all put text here, and
//! none of it reaches a terminal as an escape sequence.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::{channel::oneshot, future::LocalBoxFuture};
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use pitchin_client::files::Screen;
use pitchin_core::link::Link;
use qrcode::{QrCode, render::unicode::Dense1x2};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::args::LogFormat;

/// The bars on standard error, which are drawn only if it is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Whether a program's output has left standard output in the middle of a line.
static MID_LINE: AtomicBool = AtomicBool::new(false);

/// What ends that line.
fn line_start() -> &'static str {
    if MID_LINE.swap(false, Ordering::Relaxed) { "\n" } else { "" }
}

fn harmless(text: impl Display) -> String {
    text.to_string()
        .replace(|each: char| each.is_control() && !matches!(each, '\n' | '\t'), "\u{fffd}")
}

/// A program's output as harmless text.
pub(crate) fn readable(bytes: &[u8]) -> String {
    harmless(String::from_utf8_lossy(bytes).replace("\r\n", "\n"))
}

/// A line on standard error: progress, a notice or an error.
pub(crate) fn say(text: impl Display) {
    let is_mid_line = MID_LINE.load(Ordering::Relaxed) && io::stdout().is_terminal();
    let start = if is_mid_line && io::stderr().is_terminal() { line_start() } else { "" };
    // One write keeps the line whole, and standard error has no buffer.
    let line = format!("{start}{}\n", harmless(text));
    BARS.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

pub(crate) fn notice(text: impl Display) {
    say(format_args!("notice: {text}"));
}

/// A line on standard output: what the command was asked for. A closed pipe is no error.
pub(crate) fn print(text: impl Display) {
    BARS.suspend(|| _ = writeln!(io::stdout(), "{}{}", line_start(), harmless(text)));
}

pub(crate) fn print_json(value: &impl Serialize) {
    print(serde_json::to_string(value).expect("what is printed has only strings for keys"));
}

/// Sends what is logged to standard error.
pub(crate) fn start_logs(format: LogFormat, level: LevelFilter) {
    /// Is given each event in one write.
    struct Log;
    impl Write for Log {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            say(String::from_utf8_lossy(line).trim_end());
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let logger = tracing_subscriber::fmt().with_writer(|| Log).with_max_level(level);
    match format {
        LogFormat::Text => logger.with_target(false).init(),
        LogFormat::Json => logger.with_target(false).json().flatten_event(true).init(),
    }
}

/// Lines that are redrawn in place. They go away when it is dropped.
pub(crate) struct Panel(ProgressBar);

impl Panel {
    pub(crate) fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("the template is fixed");
        let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
        Self(BARS.add(bar))
    }

    pub(crate) fn show(&self, lines: impl Display) {
        self.0.set_message(harmless(lines));
    }
}

/// Stops drawing bars, which would be in the way of a program's output.
pub(crate) fn hide_bars() {
    _ = BARS.clear();
    BARS.set_draw_target(ProgressDrawTarget::hidden());
}

/// Passes on what the runs of a program write. Only a pipe or a file gets the very bytes.
#[derive(Default)]
pub(crate) struct Terminal {
    /// Stretches of standard output, each with the lines for standard error that follow it.
    pending: Vec<(Vec<u8>, Vec<String>)>,
}

fn pass_on(bytes: &[u8]) -> io::Result<()> {
    let (mut out, is_mid_line) = (io::stdout().lock(), !bytes.ends_with(b"\n"));
    let is_terminal = out.is_terminal();
    let mut write = |bytes: &[u8]| out.write_all(bytes).and_then(|()| out.flush());
    if is_terminal && is_mid_line {
        hide_bars();
    }
    MID_LINE.store(is_mid_line, Ordering::Relaxed);
    if is_terminal { BARS.suspend(|| write(readable(bytes).as_bytes())) } else { write(bytes) }
}

impl Screen for Terminal {
    fn stdout(&mut self, bytes: &[u8]) {
        match self.pending.last_mut() {
            _ if bytes.is_empty() => {}
            Some((stretch, lines)) if lines.is_empty() => stretch.extend(bytes),
            _ => self.pending.push((bytes.into(), Vec::new())),
        }
    }

    fn flush(&mut self) -> LocalBoxFuture<'_, io::Result<()>> {
        let (pending, (done, written)) = (std::mem::take(&mut self.pending), oneshot::channel());
        // A write to a full pipe cannot be cancelled, and must hold up neither Ctrl-C nor a broker.
        if !pending.is_empty() {
            std::thread::spawn(move || {
                done.send(pending.into_iter().try_for_each(|(stretch, lines)| {
                    pass_on(&stretch).map(|()| lines.into_iter().for_each(say))
                }))
            });
        }
        Box::pin(async { written.await.unwrap_or(Ok(())) })
    }

    fn stderr(&mut self, bytes: &[u8]) {
        let text = readable(bytes);
        self.report(text.strip_suffix('\n').unwrap_or(&text));
    }

    fn report(&mut self, line: &str) {
        match self.pending.last_mut() {
            Some((_, lines)) => lines.push(line.into()),
            None => say(line),
        }
    }
}

/// Rows of cells, in aligned columns.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// A number with its noun: `1 item`, `2 items`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Shows an invite link for others on the network, with its QR code and its join code.
pub(crate) fn invite(link: &Link, (code, lifetime): (String, std::time::Duration)) {
    if let Ok(code) = QrCode::new(link.to_string()) {
        // Terminals are mostly dark, and scanners want dark modules on light.
        say(code
            .render::<Dense1x2>()
            .dark_color(Dense1x2::Light)
            .light_color(Dense1x2::Dark)
            .build());
    }
    say(format_args!("Anyone who opens this link can lend you their GPU:\n  {link}"));
    let minutes = lifetime.as_secs() / 60;
    say(format_args!(
        "For {minutes} minutes, so can anyone who opens {} and types {code}",
        link.url
    ));
    if link.fingerprint.is_some() {
        say("Their browser will warn about the certificate, which this broker made itself. \
             They can choose Advanced, and go on.");
    }
}

/// A progress bar for the stages of a run. It goes away when it is dropped.
pub(crate) struct Progress {
    bar: ProgressBar,
    stage: &'static str,
}

/// What a stage counts.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Bytes,
    Items,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self {
            bar: BARS.add(ProgressBar::no_length().with_finish(ProgressFinish::AndClear)),
            stage: "",
        }
    }

    pub(crate) fn show(
        &mut self,
        stage: &'static str,
        unit: Unit,
        done: u64,
        total: u64,
        remark: &str,
    ) {
        self.bar.set_length(total);
        if std::mem::replace(&mut self.stage, stage) != stage {
            let count = match unit {
                Unit::Bytes => "{bytes}/{total_bytes}",
                Unit::Items => "{human_pos}/{human_len} items",
            };
            let template = format!("{stage:>11} {{bar:30}} {count}, {{eta}} left {{wide_msg}}");
            self.bar
                .set_style(ProgressStyle::with_template(&template).expect("the template is fixed"));
            self.bar.reset();
        }
        self.bar.set_position(done);
        self.bar.set_message(harmless(remark));
    }
}
