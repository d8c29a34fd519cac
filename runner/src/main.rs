fn main() -> std::process::ExitCode {
    knotless_run::main()
}
