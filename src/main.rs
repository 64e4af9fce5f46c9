//! The `egret` command.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    // The allocator is built to ask for no huge pages, as they could not be given back in part. It
    // then forbids them to the process, which a launched agent would inherit.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_thp_disable(false);
    egret::run_command_line(|| mimalloc::collect(true))
}
