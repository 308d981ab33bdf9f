//! How a command fails, and with which exit status.

use std::{fmt::Display, io, process::ExitCode};

use pitchin_client::{data::Problem, request::RequestError};
use pitchin_core::wire::{Cause, Refusal};

use crate::console;

#[derive(Debug)]
pub(crate) enum Failure {
    /// The usage or the input is bad, and the same command will fail again.
    Input(String),
    /// The job failed, or what it runs on did.
    Job(String),
    /// The user stopped the command.
    Stopped,
    /// Whoever read standard output has had enough, as `head` does.
    Unheard,
}

impl Failure {
    pub(crate) fn input(error: impl Display) -> Self {
        Self::Input(error.to_string())
    }

    pub(crate) fn job(error: impl Display) -> Self {
        Self::Job(error.to_string())
    }

    pub(crate) fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Job(message) => (1, message),
            Self::Input(message) => (2, message),
            // What a shell reports for a command that Ctrl-C ended.
            Self::Stopped => return ExitCode::from(130),
            Self::Unheard => return ExitCode::SUCCESS,
        };
        console::say(format_args!("error: {message}"));
        ExitCode::from(status)
    }
}

impl From<pitchin_net::Error> for Failure {
    fn from(error: pitchin_net::Error) -> Self {
        use pitchin_net::Error::{Refused, Untrusted};
        match error {
            Refused(Refusal { cause: Cause::Token | Cause::Input, .. }) | Untrusted(_) => {
                Self::input(error)
            }
            _ => Self::job(error),
        }
    }
}

impl From<pitchin_client::Error> for Failure {
    fn from(error: pitchin_client::Error) -> Self {
        use pitchin_client::Error::{Broker, Input, Output};
        match error {
            Broker(error) => error.into(),
            Input(error) => Self::input(error),
            Output(error) => match &error.problem {
                Problem::Io(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Self::Unheard,
                _ => Self::job(error),
            },
        }
    }
}

impl From<RequestError> for Failure {
    fn from(error: RequestError) -> Self {
        Self::input(error)
    }
}
