//! The scheduling priority of background work.

/// Lets requests run ahead of the calling thread, and of the threads that it starts. The thread still
/// gets about a tenth of a busy core. Only Linux has a nice value for each thread.
pub(crate) fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}
