#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "flow/follower.h"
#include "flow/scene.h"
#include "flow/stream_decoder.h"

namespace hwtrace::flow {

// What each packet means, given those before it: which FUP belongs to which event, when a new
// mode or address space applies, and how to find the flow again after an error or an overflow.
// It drives a Follower, and reports events through it.
class PacketRules {
 public:
  // `on_cpu_change` is called when cpu() has changed, before any code runs in the new state.
  PacketRules(Follower& follower, const recording::Stream& stream, Resume resume,
              std::function<void()> on_cpu_change);

  // True while TNT, TIP, TIP.PGE and TIP.PGD need no more than the Follower does by itself.
  bool is_plain() const { return state_ == State::in_step && !in_psb_ && !pending_.any; }
  bool in_psb() const { return in_psb_; }
  bool following() const { return state_ == State::in_step && follower_.ip() != no_address; }
  const CpuState& cpu() const { return cpu_; }
  // With what an unfinished PSB+ has said.
  const CpuState& latest_cpu() const { return in_psb_ ? psb_.cpu : cpu_; }

  // `offset` is in the stream.
  void apply(const pt::Packet& packet, std::uint64_t offset);
  // The same inside a PSB+, if the packet only gives a part of the state. Returns whether it does.
  bool note_psb_state(const pt::Packet& packet);
  // Takes some of the outcomes that are due.
  void apply_outcomes(std::uint64_t offset);
  // Reports a gap in the trace bytes. The next packet must be a PSB.
  void break_trace(GapReason reason, std::uint64_t offset);
  // The same with no report, for a seek.
  void restart();
  void finish();

 private:
  enum class State : std::uint8_t {
    in_step,     // following the flow, or known to be disabled
    lost,        // any packet with an address resumes
    overflowed,  // so does a lone FUP
    until_psb,
  };

  // What the next FUP gives the address of.
  enum class Binding : std::uint8_t { none, interrupt_flag, tsx, tsx_abort, ptwrite, event };

  // Packets that take effect at a later one.
  struct Pending {
    bool any = false;
    Binding binding = Binding::none;
    Address async_from = no_address;
    std::optional<std::uint64_t> mode;
    std::optional<pt::Packet> pip;
    std::optional<Address> vmcs;
    std::uint64_t unanchored = 0;  // instructions since the packet that a TRIG counts from
    std::uint32_t event_data = 0;  // a bit for each EVD type
  };

  struct PsbState {
    Address ip = no_address;
    std::optional<std::uint64_t> mode;
    CpuState cpu;
  };

  bool disabled() const { return state_ == State::in_step && follower_.ip() == no_address; }
  bool check(Failure failure);
  void lose(Failure failure);
  void resume_at(Address address);
  void report(const Event& event) { follower_.report(event); }
  void defer(const Event& event);
  void report_deferred(Address at = no_address);
  void settle();

  void on_tip(Address target);
  void on_enable(Address target);
  void on_disable(Address target);
  void on_fup(Address address);
  void reach_fup(Address address, Binding binding);
  void on_overflow();
  void on_psb();
  void on_psb_packet(const pt::Packet& packet);
  void on_psb_end();

  void on_event_packet(const pt::Packet& packet);
  void on_tsx(std::uint64_t bits);
  void on_pip(const pt::Packet& packet);
  void on_ptwrite(const pt::Packet& packet);
  void on_cpu_event(const pt::Packet& packet);
  void on_event_data(const pt::Packet& packet);
  void on_trigger(const pt::Packet& packet);
  void take_unanchored(const Walk& walk);
  void apply_mode(Address at);
  void apply_address_space();
  void set_cpu(const CpuState& cpu);

  Follower& follower_;
  const recording::Stream& stream_;
  pt::Errata errata_;
  Resume resume_;
  std::function<void()> on_cpu_change_;

  State state_ = State::until_psb;
  bool failed_ = false;  // the flow was lost through an error in it, so tracing was on
  bool in_psb_ = false;
  std::uint64_t offset_ = 0;
  std::uint64_t next_offset_ = 0;
  Pending pending_;
  std::vector<Event> deferred_;
  PsbState psb_;
  CpuState cpu_;
  std::optional<Isa> isa_;
  bool isa_from_psb_ = false;
  std::optional<bool> interrupt_flag_;
  bool event_trace_;

  std::uint32_t block_type_ = 0;
  Address stopped_at_ = no_address;
};

inline bool PacketRules::note_psb_state(const pt::Packet& packet) {
  using enum pt::PacketKind;
  if (packet.kind == fup) {
    psb_.ip = packet.value;
  } else if (packet.kind == mode_exec) {
    psb_.mode = packet.value;
  } else if (packet.kind == pip) {
    psb_.cpu.cr3 = packet.value;
    psb_.cpu.in_guest = packet.flag;
  } else if (packet.kind == vmcs) {
    psb_.cpu.vmcs = packet.value;
  } else if (packet.kind == cbr) {
    follower_.set_ratio(packet.value);
  } else {
    return packet.kind == mode_tsx;
  }
  return true;
}

}  // namespace hwtrace::flow
