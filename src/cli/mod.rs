//! The command line.

mod client;
mod demo;
mod doctor;
mod health;
mod interpolate;
mod serve;
mod solve;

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
    /// Solve a system and interpolate a table over HTTP, check both, and show what was moved
    Demo(demo::Demo),
    /// Solve A x = b, from files
    Solve(solve::Solve),
    /// Interpolate a table at some points, from files
    Interpolate(interpolate::Interpolate),
    /// Say what GPU, driver and kernels there are, and how to mend what is missing
    Doctor(doctor::Doctor),
    /// Ask a server on this machine whether it is healthy
    Health(health::Health),
    /// Print the OpenAPI document
    Openapi,
}

pub fn main() -> ExitCode {
    let outcome = match Arguments::parse().command {
        Command::Serve(serve) => serve.run(),
        Command::Demo(demo) => demo.run(),
        Command::Solve(solve) => solve.run(),
        Command::Interpolate(interpolate) => interpolate.run(),
        Command::Doctor(doctor) => doctor.run(),
        Command::Health(health) => health.run(),
        Command::Openapi => print(&crate::http::openapi()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("residuum: {failure}");
            ExitCode::FAILURE
        }
    }
}

/// Unlike `print!`, it does not panic on a closed pipe.
fn print(text: &str) -> Result<(), Failure> {
    use std::io::Write;
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}
