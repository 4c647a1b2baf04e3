//! The explorer in a real pseudo-terminal, with an emulator on the other side.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::pty::{Winsize, openpty};
use nix::sys::termios::{LocalFlags, tcgetattr};

use crate::support::command;

const PATIENCE: Duration = Duration::from_secs(90);

pub struct Terminal {
    pub child: Child,
    pub emulator: vt100::Parser,
    /// All that was written to it.
    pub bytes: Vec<u8>,
    master: File,
    slave: OwnedFd,
    output: Receiver<Vec<u8>>,
}

fn size(columns: u16, rows: u16) -> Winsize {
    Winsize {
        ws_row: rows,
        ws_col: columns,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}

impl Terminal {
    /// `trace explore` with `arguments`, at 80 by 24, once it has drawn itself.
    pub fn explore(arguments: &str) -> Self {
        Self::explore_with(arguments, |_| {})
    }

    pub fn explore_with(arguments: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let mut terminal = Self::run(command(&format!("explore {arguments}")), prepare);
        terminal.sees("q quit");
        terminal
    }

    /// Starts any command, with the terminal as its controlling one.
    pub fn run(mut command: Command, prepare: impl FnOnce(&mut Command)) -> Self {
        let pty = openpty(&size(80, 24), None).unwrap();
        let side = || pty.slave.try_clone().unwrap();
        command
            .env("TERM", "xterm-256color")
            .env_remove("NO_COLOR")
            .stdin(side())
            .stdout(side())
            .stderr(side());
        prepare(&mut command);
        // SAFETY: both calls are safe between fork and exec, and neither takes a pointer.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(1, libc::TIOCSCTTY, 0);
                Ok(())
            });
        }
        let master = File::from(pty.master);
        let mut reader = master.try_clone().unwrap();
        let (sender, output) = channel();
        std::thread::spawn(move || {
            let mut bytes = [0; 1 << 14];
            while reader
                .read(&mut bytes)
                .is_ok_and(|count| count > 0 && sender.send(bytes[..count].to_vec()).is_ok())
            {
            }
        });
        let emulator = vt100::Parser::new(24.try_into().unwrap(), 80.try_into().unwrap(), 0);
        let child = command.spawn().unwrap();
        Self {
            child,
            emulator,
            bytes: Vec::new(),
            master,
            slave: pty.slave,
            output,
        }
    }

    pub fn text(&self) -> String {
        self.rows().join("\n")
    }

    pub fn rows(&self) -> Vec<String> {
        self.emulator.screen().rows(0, u16::MAX).collect()
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Presses the left button at one cell and lets it go at another. The first cell is 0, 0.
    pub fn drag(&mut self, from: (u16, u16), to: (u16, u16)) -> &mut Self {
        self.send(&format!(
            "\x1b[<0;{};{}M\x1b[<0;{};{}m",
            from.0 + 1,
            from.1 + 1,
            to.0 + 1,
            to.1 + 1
        ))
    }

    /// Clicks on the first place where `text` is.
    pub fn click(&mut self, text: &str) -> &mut Self {
        let place = |(row, line): (u16, &String)| {
            Some((line[..line.find(text)?].chars().count() as u16, row))
        };
        let at = (0..)
            .zip(&self.rows())
            .find_map(place)
            .unwrap_or_else(|| panic!("no {text} in\n{}", self.text()));
        self.drag(at, at)
    }

    pub fn resize(&mut self, columns: u16, rows: u16) -> &mut Self {
        self.emulator
            .screen_mut()
            .set_size(rows.try_into().unwrap(), columns.try_into().unwrap());
        let size = size(columns, rows);
        // SAFETY: the descriptor is open, and the call only reads the size that it is pointed to.
        let status = unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size) };
        assert_eq!(status, 0);
        self
    }

    #[track_caller]
    pub fn waits_for(&mut self, what: &str, is_so: impl Fn(&Self) -> bool) -> &mut Self {
        while !is_so(self) {
            let Ok(bytes) = self.output.recv_timeout(PATIENCE) else {
                panic!("never saw {what} in\n{}", self.text())
            };
            self.emulator.process(&bytes);
            self.bytes.extend(bytes);
        }
        self
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.waits_for(text, |terminal| terminal.text().contains(text))
    }

    /// Waits until every key so far has been drawn in full. A key without a use is answered on the
    /// last line.
    #[track_caller]
    pub fn settles(&mut self) -> &mut Self {
        self.send("~").waits_for("the answer", |terminal| {
            terminal
                .text()
                .contains("That key does nothing here; ? lists those that do")
                && !terminal.text().contains("working...")
        });
        self.send("\x0c").sees("q quit")
    }

    /// The commands that the explorer shows for its view, with continued lines joined.
    #[track_caller]
    pub fn commands(&mut self) -> Vec<String> {
        let rows = self.settles().send("c").sees("esc closes").rows();
        let inside = rows
            .iter()
            .skip_while(|row| !row.contains("Command ("))
            .skip(1);
        let text: String = inside
            .take_while(|row| !row.contains("esc closes"))
            .map(|row| format!("{}\n", row.trim_end()))
            .collect();
        self.send("c").sees("q quit");
        text.replace("\\\n", "")
            .lines()
            .map(str::to_owned)
            .collect()
    }

    /// Waits for the explorer to end, and checks that it left the terminal as it found it.
    #[track_caller]
    pub fn ends(&mut self) -> ExitStatus {
        self.waits_for("the ordinary screen", |terminal| {
            let screen = terminal.emulator.screen();
            !screen.alternate_screen() && !screen.hide_cursor()
        });
        let status = self.child.wait().unwrap();
        assert_eq!(
            self.emulator.screen().mouse_protocol_mode(),
            vt100::MouseProtocolMode::None
        );
        assert!(
            tcgetattr(&self.slave)
                .unwrap()
                .local_flags
                .contains(LocalFlags::ECHO | LocalFlags::ICANON)
        );
        status
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}
