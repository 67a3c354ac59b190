//! A session on a server, for the commands that are its clients.

mod embedded;
mod output;
mod report;
mod wire;

pub use output::Output;

use super::Failure;
use crate::device::{Choice, Device, DeviceSettings};
use crate::dtype::Element;
use crate::formats::npy;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use report::Ledger;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};
use ureq::SendBody;
use wire::{Refusal, Wire};

/// How soon a server forgets the session of a command that was killed.
const IDLE_TIMEOUT_S: u32 = 600;
const EXIT_INTERRUPTED: i32 = 130;

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct Target {
    /// A running server, whose key is $RESIDUUM_API_KEY. Without it, one runs in this process
    #[arg(long, env = "RESIDUUM_URL", value_parser = url)]
    url: Option<String>,
    /// The device of the server in this process: auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESIDUUM_DEVICE", default_value = "auto")]
    device: Choice,
    /// Print the outcome and the statistics as JSON
    #[arg(long)]
    json: bool,
}

fn url(text: &str) -> Result<String, &'static str> {
    match text.parse::<ureq::http::Uri>() {
        Ok(uri) if matches!(uri.scheme_str(), Some("http" | "https")) => Ok(text.to_owned()),
        _ => Err("expected a URL such as http://127.0.0.1:8080"),
    }
}

/// Checks a flag's value against the API's type `T`, before any file is sent.
pub fn word<T: DeserializeOwned>(text: &str) -> Result<String, serde::de::value::Error> {
    T::deserialize(text.into_deserializer()).map(|_| text.to_owned())
}

/// JSON would turn any other into `null`, which asks for the default.
pub fn finite(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or("expected a finite number")
}

impl Target {
    fn connect(&self) -> Result<Session, Failure> {
        match &self.url {
            Some(url) => Session::open(Wire::new(url, std::env::var("RESIDUUM_API_KEY").ok())),
            None => Session::embedded(Device::open(DeviceSettings {
                choice: self.device,
                ..DeviceSettings::default()
            })?),
        }
    }

    /// Does `work` in a new session, and prints what `describe` says of its result.
    pub fn perform(
        &self,
        output: Option<&Output>,
        work: impl FnOnce(&mut Session) -> Result<Value, Failure>,
        describe: impl FnOnce(&Value) -> String,
    ) -> Result<(), Failure> {
        let mut ledger = Ledger::default();
        let outcome = output.map_or(Ok(()), Output::probe).and_then(|()| {
            let mut session = self.connect()?;
            let outcome = work(&mut session);
            ledger = std::mem::take(&mut session.ledger);
            outcome
        });
        // After a signal, which fails the work, this waits for the exit that it has begun.
        drop(output::abandon());
        let text = match &outcome {
            _ if self.json => ledger.json(&outcome),
            Ok(result) => format!("{}\n\n{ledger}", describe(result)),
            Err(_) => String::new(),
        };
        match output.is_some_and(Output::is_stdout) {
            true => eprint!("{text}"),
            false => super::print(&text)?,
        }
        outcome.map(drop)
    }
}

pub struct Session {
    wire: Wire,
    path: String,
    ledger: Ledger,
}

impl Session {
    pub fn embedded(device: &'static Device) -> Result<Self, Failure> {
        let (url, key) = embedded::start(device)?;
        Self::open(Wire::new(&url, Some(key)))
    }

    fn open(wire: Wire) -> Result<Self, Failure> {
        let open = |body: Value| wire.json("POST", "/v1/sessions", body.to_string());
        let answer = match open(json!({"idle_timeout_s": IDLE_TIMEOUT_S})) {
            // The server's own limit is shorter still.
            Err(failure) if code(&failure) == Some("invalid_value") => open(json!({})),
            answer => answer,
        }?;
        let path = format!("/v1/sessions/{}", answer["id"].as_str().unwrap_or_default());
        let ledger = Ledger::default();
        let session = Self { wire, path, ledger };
        session.end_on_signal()?;
        Ok(session)
    }

    /// A job would otherwise run on with nobody waiting.
    fn end_on_signal(&self) -> Result<(), Failure> {
        let runtime = (tokio::runtime::Builder::new_current_thread().enable_io()).build()?;
        let listen = |kind| runtime.block_on(async { signal(kind) });
        let mut interrupt = listen(SignalKind::interrupt())?;
        let mut terminate = listen(SignalKind::terminate())?;
        let (wire, path) = (self.wire.clone(), self.path.clone());
        std::thread::spawn(move || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            });
            let _no_more_output = output::abandon();
            // A server that does not answer must not keep the command alive.
            let (done, ended) = std::sync::mpsc::channel();
            std::thread::spawn(move || done.send(wire.json("DELETE", &path, ()).is_ok()));
            ended.recv_timeout(Duration::from_secs(3)).ok();
            std::process::exit(EXIT_INTERRUPTED)
        });
        Ok(())
    }

    fn route(&self, route: &str) -> String {
        format!("{}/{route}", self.path)
    }

    /// Notes a call's statistics, which failures have too.
    fn note(&mut self, label: &str, answer: Result<Value, Failure>) -> Result<Value, Failure> {
        let mut answer = answer.inspect_err(|failure| {
            if let Some(Refusal(problem)) = failure.downcast_ref() {
                self.ledger.add(label, problem["stats"].clone());
            }
        })?;
        let stats = answer.as_object_mut().and_then(|all| all.remove("stats"));
        self.ledger.add(label, stats.unwrap_or_default());
        Ok(answer)
    }

    pub fn call(&mut self, method: &str, route: &str, body: Value) -> Result<Value, Failure> {
        let answer = (self.wire).json(method, &self.route(route), body.to_string());
        self.note(&format!("{method} {route}"), answer)
    }

    fn upload(&mut self, route: &str, body: &mut dyn Read) -> Result<Value, Failure> {
        let answer = (self.wire).json("PUT", &self.route(route), SendBody::from_reader(body));
        Ok(self.note(&label("PUT", route), answer)?["entry"].take())
    }

    pub fn upload_values<T: Element>(
        &mut self,
        name: &str,
        values: &[T],
        shape: &[usize],
    ) -> Result<(), Failure> {
        let header = npy::header(T::DTYPE, shape, false);
        let mut file = header.as_slice().chain(bytemuck::cast_slice(values));
        self.upload(&format!("arrays/{name}/file"), &mut file)
            .map(drop)
    }

    /// Returns the new entry's shape.
    pub fn upload_file(&mut self, route: &str, path: &Path) -> Result<Vec<usize>, Failure> {
        let about = |cause: &dyn std::fmt::Display| format!("{path:?}: {cause}");
        let file = File::open(path).map_err(|cause| about(&cause))?;
        let facts = file.metadata()?;
        if facts.is_dir() {
            return Err(about(&"it is a folder").into());
        }
        let bar = byte_bar(format!("sending {path:?}"), facts.len());
        let mut entry = self.upload(route, &mut bar.wrap_read(file));
        if let Err(failure) = &mut entry
            && let Some(Refusal(problem)) = failure.downcast_mut()
        {
            problem["detail"] = about(&problem["detail"].as_str().unwrap_or_default()).into();
        }
        Ok(serde_json::from_value(entry?["shape"].take())?)
    }

    pub fn download(&mut self, route: &str) -> Result<impl Read + use<>, Failure> {
        let response = self.wire.send("GET", &self.route(route), ())?;
        let stats = response.headers().get("residuum-stats");
        let stats = stats.and_then(|text| serde_json::from_slice(text.as_bytes()).ok());
        self.ledger
            .add(&label("GET", route), stats.unwrap_or_default());
        let body = response.into_body();
        let bar = byte_bar("receiving".into(), body.content_length().unwrap_or(0));
        Ok(bar.wrap_read(body.into_reader()))
    }

    pub fn shape(&self, name: &str) -> Result<Vec<usize>, Failure> {
        let mut answer = (self.wire).json("GET", &self.route(&format!("entries/{name}")), ())?;
        Ok(serde_json::from_value(answer["entry"]["shape"].take())?)
    }

    /// Does one operation as a job, so that a terminal can show its progress.
    pub fn operate(&mut self, op: &'static str, mut step: Value) -> Result<Value, Failure> {
        step["op"] = op.into();
        let body = json!({"steps": [step]}).to_string();
        let job = self.wire.json("POST", &self.route("jobs"), body)?;
        let events = format!("jobs/{}/events", job["id"].as_str().unwrap_or_default());
        let events = self.wire.send("GET", &self.route(&events), ())?.into_body();
        let spinner = bar("{spinner} {prefix} {elapsed} {msg}", op.into(), 0);
        spinner.enable_steady_tick(Duration::from_millis(100));
        for line in BufReader::new(events.into_reader()).lines() {
            let Some(data) = line?
                .strip_prefix("data:")
                .map(serde_json::from_str::<Value>)
            else {
                continue;
            };
            let mut event = data?;
            if let Some(residual) = event["residual"].as_f64() {
                let iteration = &event["iteration"];
                spinner.set_message(format!("iteration {iteration}, residual {residual:.1e}"));
            }
            let ending = if let Some(problem) = event.get_mut("error") {
                let detail = problem["detail"].as_str().unwrap_or_default();
                problem["detail"] = detail.trim_start_matches("step 0: ").into();
                Err(Refusal(problem.take()).into())
            } else if let Some(result) = event.get_mut("result") {
                Ok(result.take())
            } else {
                continue;
            };
            return Ok(self.note(op, ending)?["results"][0].take());
        }
        Err("the server hung up before the job had ended".into())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.wire.json("DELETE", &self.path, ()).ok();
    }
}

fn code(failure: &Failure) -> Option<&str> {
    failure.downcast_ref::<Refusal>()?.0["code"].as_str()
}

/// Such as `PUT arrays/b`.
fn label(method: &str, route: &str) -> String {
    let entry = route.split("/file").next().unwrap_or(route);
    format!("{method} {entry}")
}

/// It shows only on a terminal.
fn bar(template: &str, prefix: String, length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    (ProgressBar::new(length)
        .with_style(style)
        .with_prefix(prefix))
    .with_finish(ProgressFinish::AndClear)
}

fn byte_bar(prefix: String, length: u64) -> ProgressBar {
    bar(
        "{prefix} {wide_bar} {bytes} {bytes_per_sec}",
        prefix,
        length,
    )
}
