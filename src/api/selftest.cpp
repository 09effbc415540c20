#include "api/selftest.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/temporary_folder.h"
#include "capture/known_program.h"
#include "hwtrace/decoder.h"
#include "hwtrace/doctor.h"
#include "hwtrace/session.h"

namespace hwtrace {
namespace {

constexpr std::uint16_t selftest_rounds = 2000;
constexpr std::chrono::seconds selftest_patience(60);

// Some sources also see the command before its exec.
class KnownFlowCheck final : public FlowVisitor {
 public:
  explicit KnownFlowCheck(const capture::KnownProgram& program) : program_(program) {}

  void on_block(const ExecutedBlock& block) override {
    if (seen_ == 0 && block.start != program_.steps().front().at) return;
    Address at = block.start;
    for (const std::uint8_t size : block.instruction_sizes) {
      if (is_complete()) fail("the trace goes on at {:x} after the program's end", at);
      if (at != program_.steps()[seen_].at) {
        fail("instruction {} was at {:x}, but the trace has {:x}", seen_ + 1,
             program_.steps()[seen_].at, at);
      }
      ++seen_;
      at += size;
    }
  }

  void on_event(const Event& event) override {
    if (event.kind == EventKind::gap && seen_ != 0 && !is_complete()) {
      fail("the trace has a gap ({}) after instruction {}", name_of(event.reason), seen_);
    }
  }

  bool is_complete() const { return seen_ == program_.steps().size(); }
  std::size_t seen() const { return seen_; }

 private:
  const capture::KnownProgram& program_;
  std::size_t seen_ = 0;
};

}  // namespace

SessionStatus finish_selftest(Session& session) {
  if (!session.wait_for(selftest_patience)) fail("the known program did not end");
  SessionStatus status = session.finish();
  if (status.exit_status != 0)
    fail("the known program ended with status {}", status.exit_status.value_or(-1));
  return status;
}

std::string run_selftest(const SourceType& source) {
  if (source.selftest) return source.selftest();
  if (source.name == "qemu") return run_qemu_selftest(source);
  const capture::KnownProgram program(selftest_rounds);
  const TemporaryFolder folder;
  std::ofstream(folder / "known", std::ios::binary) << as_text(program.file());
  std::filesystem::permissions(folder / "known", std::filesystem::perms::owner_all);

  Session session(
      {.source = source.name, .output = folder / "known.data", .command = {folder / "known"}}, {},
      {source});
  const SessionStatus status = finish_selftest(session);

  KnownFlowCheck check(program);
  visit_flow(Trace::open(folder / "known.data"),
             {.selection = {.pids = {status.command_pid.value_or(-1)}}}, check);
  if (!check.is_complete())
    fail("the trace has only {} of {} instructions", check.seen(), program.steps().size());
  return fmt::format("all {} instructions of a known program are exact", check.seen());
}

}  // namespace hwtrace
