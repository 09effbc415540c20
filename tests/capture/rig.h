#pragma once

#include <functional>
#include <map>

#include "capture/known_program.h"
#include "capture/stand_in.h"
#include "hwtrace/session.h"

namespace hwtrace::test {

// Whether it becomes true within 20 seconds or so.
bool eventually(const std::function<bool()>& condition);

// The message of what `job` throws; empty if it does not.
std::string error_of(const std::function<void()>& job);

// A command that runs until end() is called.
class WaitingCommand {
 public:
  explicit WaitingCommand(const Workspace& workspace);

  std::vector<std::string> words() const { return {"cat", fifo_}; }
  void end() const;

 private:
  std::string fifo_;
};

// What the unit writes when `program` runs under its present settings, in parts of whole packets.
std::vector<std::vector<std::uint8_t>> trace_of(const capture::KnownProgram& program,
                                                StandInUnit& unit);

struct DecodedFlow {
  std::vector<std::vector<Address>> stretches;  // between gaps; none is empty
  std::size_t gaps = 0;
};

// The known program, and a source that traces it: for real, or through a stand-in.
class Rig {
 public:
  enum class Pace : std::uint8_t { steady, burst };

  // "step", "soft", "qemu", "perf", "perf-cpus", "simple-pt", "xen", "hwt" or "hwt-cpus".
  Rig(const std::string& kind, std::size_t hardware_ring_size);

  SourceType source;
  RecordOptions options;
  std::unique_ptr<StandInUnit> unit;  // null for a software source
  Workspace workspace;

  SessionStatus record(Pace pace = Pace::steady);
  DecodedFlow decode() const;

  // Without the last instruction, after which a machine may run on.
  std::vector<Address> expected() const;
  AddressRange leaf() const;
  bool knows_mappings() const { return kind_ != "xen" && kind_ != "hwt-cpus"; }

 private:
  void use_firmware();
  void replay(Session& session, Pace pace);
  Address placed(Address address) const;

  std::string kind_;
  std::size_t hardware_ring_size_;
  capture::KnownProgram program_;
  WaitingCommand command_{workspace};
  std::map<Address, Address> moved_;  // where the firmware has each instruction
};

}  // namespace hwtrace::test
