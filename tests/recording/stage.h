#pragma once

#include <map>
#include <memory>

#include "pt/unit.h"
#include "recording/perf_format.h"
#include "recording/perf_writer.h"
#include "support/workspace.h"

namespace hwtrace::test {

using ByteString = std::vector<std::uint8_t>;

inline constexpr Address program_start = 0x401000;
inline constexpr Address kernel_start = 0xffffffff81000000;

// NOPs of one width, and then an indirect jump. Two routines at one address differ in their flow.
struct Routine {
  Address start = program_start;
  unsigned nops = 1;
  unsigned width = 1;  // 1 to 3
  // If not empty, the addresses that run in its place, since it was patched.
  std::vector<Address> path;

  ByteString bytes() const;
  std::vector<Address> addresses() const;
};

inline const sideband::Task main_task{10, 10};
inline const Routine narrow{.nops = 3};
inline const Routine wide{.nops = 2, .width = 3};

// Builds a recording through the software unit and the writer, and keeps the truth about it as
// rows of "machine vcpu pid tid time ip".
class Stage : public Workspace {
 public:
  using What = decltype(sideband::Record::what);

  explicit Stage(TraceFormat format = {}, bool snapshots = false);

  // Links an executable whose one function, `name`, is the routine. Returns its mapping.
  sideband::Mapping link(const std::string& name, const Routine& routine) const;
  // Writes FOLDER/{kcore,kallsyms,modules}, and gives the kernel's mapping.
  sideband::Mapping copy_kernel(const std::string& folder, const ByteString& text,
                                const std::string& symbols, std::int32_t machine = 0) const;

  void add(const sideband::Task& task, What what, std::int32_t cpu = -1);
  void add_at_start(const sideband::Task& task, What what);
  void exec(const sideband::Task& task, const std::string& name, const Routine& routine);
  // In the host, on a CPU; in a guest, on the task's vCPU.
  void switch_to(const sideband::Task& task, std::int32_t cpu);

  // `stream` is a CPU or a thread, as the format says. Each routine jumps to the next.
  void run(std::int32_t stream, const sideband::Task& task, const std::vector<Routine>& routines);
  // All that the stream's unit has written and that is not yet in the file.
  ByteString& pending(std::int32_t stream);
  void write_trace(std::int32_t stream, Bytes bytes);
  void write_loss(std::int32_t stream);
  void finish();

  // The same rows from hwtrace, which must find no gap, and from perf.
  std::string decoded(const std::string& arguments = "t.data") const;
  std::string decoded_by_perf(const std::string& input = "-i t.data") const;

  using Workspace::run;

  std::string truth;
  Nanoseconds now = 1'000'000;
  pt::UnitConfig unit{.psb_bytes = 256};
  std::function<Ticks(const sideband::Task&, Ticks)> guest_clock;

 private:
  struct Lane {
    ByteString bytes;
    std::unique_ptr<pt::Unit> unit;
    recording::StreamPosition position;
    sideband::Task running;
  };

  Lane& lane(std::int32_t stream);

  TraceFormat format_;
  recording::PerfWriter writer_;
  std::map<std::int32_t, Lane> lanes_;
};

std::string core_file(Address address, const std::string& memory, const std::string& notes = "");

// A perf.data in pieces, to be put together in another form.
struct PerfPieces {
  explicit PerfPieces(const std::string& file);

  std::string file_with(const std::string& data) const;
  std::string pipe() const;

  recording::perf::FileHeader header;
  std::string head;                  // all before the records
  std::vector<std::string> records;  // each with its payload
};

recording::perf::RecordType type_of(const std::string& record);
std::string make_record(recording::perf::RecordType type, const std::string& body,
                        std::uint16_t misc = 0);

// One zstd frame.
std::string compressed(const std::string& data);

template <typename... T>
std::string packed(const T&... values) {
  std::string text;
  (text.append(as_text(bytes_of(values))), ...);
  return text;
}

}  // namespace hwtrace::test
