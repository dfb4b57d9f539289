//! Where a stream lives. With no broker named, Strait takes the local file. So the home folder keeps a note of each
//! stream's place, lest a forgotten setting begin a second stream of the same name.

use crate::{State, Stream};
use std::path::PathBuf;
use strait_params::{BusConfig, write_private};
use strait_runtime::{Code, Error, Result, shell_word};

impl Stream {
    /// A remedy that needs no parameter file.
    pub const IF_HOME_IS_LOST: &str = "If its home folder is lost, empty the target tables and start again under another \
        name. On a PostgreSQL source, drop the old stream's replication slot, which keeps the log";

    /// In words, as in "the stream is in …".
    pub fn place(&self) -> String {
        self.bus().config().place()
    }

    pub fn is_local(&self) -> bool {
        self.bus().config().brokers.is_none()
    }

    fn note(&self) -> PathBuf {
        self.bus().config().home.join("dirchk").join(format!("{}.place", self.full_name()))
    }

    pub(crate) fn noted_place(&self) -> Option<String> {
        std::fs::read_to_string(self.note()).ok()
    }

    /// A home that cannot be written has no local streams either.
    pub fn note_place(&self) {
        if self.noted_place() != Some(self.place()) {
            let _ = write_private(&self.note(), &self.place());
        }
    }

    pub fn forget_place(&self) {
        let _ = std::fs::remove_file(self.note());
    }

    /// For when the stream is not where this handle looks, and a source, a target or a note says that it is in `place`.
    pub fn elsewhere(&self, place: &str) -> Error {
        Error::new(Code::NameTaken, format!("stream {} is in {place}, not in {}", self.name(), self.place()))
            .remedy(self.way_to(place))
    }

    fn way_to(&self, place: &str) -> String {
        let name = shell_word(self.name());
        match BusConfig::brokers_at(place) {
            Some(brokers) => format!("pass --kafka {0}, or set STRAIT_KAFKA={0}", shell_word(brokers)),
            None if self.is_local() => {
                format!("run Strait from that home folder, or set STRAIT_HOME to it\n{}", Self::IF_HOME_IS_LOST)
            }
            None => format!("name no broker; or in that home folder, run: strait move {name} --kafka HOST:PORT"),
        }
    }

    pub(crate) fn check_not_moving(&self, state: &State) -> Result<()> {
        let Some(moving) = &state.moving else { return Ok(()) };
        let error =
            Error::new(Code::NameTaken, format!("stream {} is being moved to Kafka at {}", self.name(), moving.to));
        let command = format!("strait move {} --kafka {}", self.name(), shell_word(&moving.to));
        Err(error.remedy(format!("to finish that, run: {command}\nor to give it up: {command} --cancel")))
    }

    /// Fails while the stream is being moved, or if it is known to be in the other kind of store. A stream of that name
    /// in this one is then someone else's.
    pub(crate) fn check_place(&self, state: &State) -> Result<()> {
        self.check_not_moving(state)?;
        let is_other = |place: &String| BusConfig::brokers_at(place).is_none() != self.is_local();
        match self.noted_place().filter(is_other) {
            Some(place) => Err(self.elsewhere(&place).remedy(format!(
                "{}\nIf that stream is gone, delete {}",
                self.way_to(&place),
                self.note().display()
            ))),
            None => Ok(()),
        }
    }

    /// Fails if the local file had this stream, and has lost it.
    pub fn check_not_lost(&self, state: &State) -> Result<()> {
        let is_missed = state.stream.is_none() && self.is_local() && self.noted_place().is_some();
        // A capture may have begun the stream, and written the note, since `state` was read.
        if !is_missed || self.store().has_topic(&self.state_topic())? {
            return Ok(());
        }
        Err(Error::new(Code::StreamGap, format!("stream {} is lost: {} no longer has it", self.name(), self.place()))
            .remedy("put that file back; or run `strait drop` on the stream's groups, empty the target tables, and start again"))
    }
}
