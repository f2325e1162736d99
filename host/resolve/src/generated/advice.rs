//! How to make each runtime name its code.

/// The start of a mapped file's name, and what to do.
const RUNTIMES: [(&[&str], &str); 7] = [
    (
        &["node", "libnode"],
        "Run node with --perf-basic-prof, and with --interpreted-frames-native-stack to name interpreted functions too.",
    ),
    (
        &["luajit", "libluajit"],
        "LuaJIT names its traces only if it was built with -DLUAJIT_USE_PERFTOOLS. Its -jp option shows Lua's functions.",
    ),
    (
        &["libjvm"],
        "Run java with -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit.",
    ),
    (&["libcoreclr"], "Run it with DOTNET_PerfMapEnabled=1."),
    (&["mono", "libmono"], "Run mono with --jitmap."),
    (&["beam."], "Run erl with +JPperf map."),
    (&["libQt5Qml", "libQt6Qml"], "Run it with QV4_PROFILE_WRITE_PERF_MAP=1."),
];

/// `paths` are of the files that the process has mapped, its program first.
pub fn advice(paths: &[String], is_packed: bool) -> String {
    let process = paths.first().map_or("a process", String::as_str);
    if is_packed {
        return format!(
            "{process} is packed with UPX, so its code is in no file and has no names.\nUnpack it with `upx -d`, and record again."
        );
    }
    let has = |prefix: &&str| {
        paths
            .iter()
            .any(|path| path.rsplit('/').next().is_some_and(|name| name.starts_with(prefix)))
    };
    let known = RUNTIMES.iter().find(|(prefixes, _)| prefixes.iter().any(has));
    let cure = known
        .map_or("Its runtime can name it in /tmp/perf-PID.map, or in a jitdump.", |&(_, cure)| {
            cure
        });
    format!("{process} ran generated code, which is shown as {}.\n{cure}", super::UNNAMED)
}
