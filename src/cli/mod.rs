//! The command line.

mod health;
mod serve;

use clap::{Parser, Subcommand};
use std::process::ExitCode;

type Failure = Box<dyn std::error::Error>;

/// Keeps matrices, arrays and splines on the GPU, and solves and interpolates with them over HTTP.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service
    Serve(Box<serve::Serve>),
    /// Ask a server on this machine whether it is healthy
    Health(health::Health),
    /// Print the OpenAPI document
    Openapi,
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Health(health) => health.run(),
        Command::Openapi => print_spec(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("residuum: {failure}");
            ExitCode::FAILURE
        }
    }
}

fn print_spec() -> Result<(), Failure> {
    use std::io::Write;
    Ok(std::io::stdout().write_all(crate::http::openapi().as_bytes())?)
}
