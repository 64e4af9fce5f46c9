//! The `egret` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    egret::run_command_line(|| mimalloc::collect(true))
}
