//! Compiles each `kernels/*.cu` with nvcc, if there is one, and lists the results for embedding.
//!
//! `NVCC` names the compiler, `RESIDUUM_CUDA_ARCHS` the cards (such as `80,90`), and
//! `RESIDUUM_KERNEL_CACHE` a folder in which compiled kernels outlive `cargo clean`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs, thread};

/// Machine code for 8.0 also runs on 8.6 and 8.9. Newer cards compile the PTX of the last.
const DEFAULT_ARCHS: &str = "80,90";

fn main() {
    println!("cargo::rerun-if-changed=kernels");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut table = String::from("&[");
    if let Some(nvcc) = find_nvcc() {
        let cache = setting("RESIDUUM_KERNEL_CACHE").map_or(out.clone(), PathBuf::from);
        fs::create_dir_all(&cache).expect("the kernel cache is writable");
        for image in compile_all(&nvcc, &cache) {
            table += &format!("&Aligned(*include_bytes!({image:?})),");
        }
    }
    fs::write(out.join("kernel_images.rs"), table + "]").expect("OUT_DIR is writable");
}

fn setting(name: &str) -> Option<String> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var(name).ok()
}

/// An empty `NVCC` asks for a build without kernels.
fn find_nvcc() -> Option<PathBuf> {
    if let Some(named) = setting("NVCC") {
        return (!named.is_empty()).then(|| named.into());
    }
    let homes = [setting("CUDA_HOME"), Some("/usr/local/cuda".into())];
    let homes = homes.into_iter().flatten();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(homes.map(|home| Path::new(&home).join("bin")))
        .map(|folder| folder.join("nvcc"))
        .find(|nvcc| nvcc.is_file())
}

fn flags() -> Vec<String> {
    let archs = setting("RESIDUUM_CUDA_ARCHS").unwrap_or(DEFAULT_ARCHS.into());
    let newest = archs.rsplit(',').next().unwrap_or_default();
    let machine_code = archs
        .split(',')
        .map(|arch| format!("-gencode=arch=compute_{arch},code=sm_{arch}"));
    ["-fatbin", "-O3", "-std=c++17", "-Xfatbin=-compress-all"]
        .map(String::from)
        .into_iter()
        .chain(machine_code)
        .chain([format!(
            "-gencode=arch=compute_{newest},code=compute_{newest}"
        )])
        .collect()
}

fn compile_all(nvcc: &Path, cache: &Path) -> BTreeSet<PathBuf> {
    let flags = flags();
    let version = Command::new(nvcc).arg("--version").output();
    let version = version.unwrap_or_else(|error| panic!("cannot run {nvcc:?}: {error}"));
    let compiler = [version.stdout, flags.concat().into_bytes()].concat();
    let sources = fs::read_dir("kernels").expect("kernels/ exists").flatten();
    let sources = sources
        .map(|entry| entry.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "cu"))
        .filter(|path| {
            !path.ends_with("trap.cu") || env::var_os("CARGO_FEATURE_FAULT_INJECTION").is_some()
        });
    let (sources, images) = (Mutex::new(sources), Mutex::new(BTreeSet::new()));
    let next_source = || sources.lock().unwrap().next();
    let jobs = env::var("NUM_JOBS").map_or(1, |jobs| jobs.parse().unwrap_or(1));
    thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| {
                while let Some(source) = next_source() {
                    let image = cache.join(image_name(&source, &compiler));
                    if !image.exists() {
                        compile(nvcc, &flags, &source, &image);
                    }
                    images.lock().unwrap().insert(image);
                }
            });
        }
    });
    images.into_inner().unwrap()
}

fn compile(nvcc: &Path, flags: &[String], source: &Path, image: &Path) {
    // Another build may share the cache, so it must never see half an image.
    let partial = image.with_extension(format!("{}.fatbin", std::process::id()));
    let mut command = Command::new(nvcc);
    command.args(flags).arg(source).arg("-o").arg(&partial);
    let output = command.output().expect("nvcc starts");
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{source:?}:\n{messages}");
    for line in messages.lines() {
        println!("cargo::warning={line}");
    }
    fs::rename(partial, image).expect("the kernel cache is writable");
}

/// Names an image by everything that goes into it.
fn image_name(source: &Path, compiler: &[u8]) -> String {
    let mut hash = xxhash_rust::xxh3::Xxh3::new();
    hash.update(compiler);
    let (mut pending, mut seen) = (vec![source.to_owned()], BTreeSet::new());
    while let Some(path) = pending.pop() {
        if seen.insert(path.clone()) {
            let text = fs::read_to_string(&path).unwrap_or_else(|e| panic!("{path:?}: {e}"));
            hash.update(text.as_bytes());
            let headers = text
                .lines()
                .filter_map(|line| line.strip_prefix("#include \"")?.split('"').next());
            pending.extend(headers.map(|header| path.with_file_name(header)));
        }
    }
    let stem = source.file_stem().unwrap_or_default().display();
    format!("{stem}-{:016x}.fatbin", hash.digest())
}
