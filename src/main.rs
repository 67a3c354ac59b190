fn main() -> std::process::ExitCode {
    residuum::cli::main()
}
