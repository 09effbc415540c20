#pragma once

namespace hwtrace::test {

// Starts a program such as ./worker as $target. `ask` proves that all of its threads run,
// and `finish` ends it.
inline constexpr const char* worker_functions = R"(
  start() {
    mkfifo to from
    "$@" <to >from &
    target=$!
    trap 'kill -9 $target 2>/dev/null' EXIT
    exec 3>to 4<from
    read -t 60 -u 4 line
  }
  ask() { echo >&3; read -t 60 -u 4 line; echo "$line"; }
  finish() { exec 3>&-; read -t 60 -u 4 line; echo "$line"; }
  within_a_minute() { for _ in {1..3000}; do eval "$1" && return; sleep 0.02; done; return 1; }
  size() { stat -c %s hwtrace.data 2>/dev/null || echo 0; }
  attach() {
    rm -f hwtrace.data
    set -m
    hwtrace record --source ${source:-soft} --pid $target "$@" 3>&- &
    recorder=$!
    set +m
    within_a_minute '(( $(size) > 20000 ))'
  }
  tracers() { cat /proc/$target/task/*/status | awk '/TracerPid/ { n += $2 != 0 } END { print n }'; }
)";

}  // namespace hwtrace::test
