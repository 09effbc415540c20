#pragma once

#include <opencsd/c_api/opencsd_c_api.h>

#include <cstdint>

namespace hwtrace::flow {

// Sees each ETMv4 or ETE packet before OpenCSD's decoder does, and marks as bad those that can
// crash or hang version 1.3 of it. The decoder then waits for the next sync point.
class Etm4Screen {
 public:
  // The most speculation that a decoder may be set up for.
  static constexpr std::uint32_t deepest = 1024;

  // `depth` is TRCIDR8: how many elements the unit can write before it knows that they ran.
  explicit Etm4Screen(std::uint32_t depth) : depth_(depth) {}

  void check(ocsd_etmv4_i_pkt& packet);

 private:
  bool passes_depth_rule(const ocsd_etmv4_i_pkt& packet) const;
  bool passes_mispredict_rule(const ocsd_etmv4_i_pkt& packet);
  bool passes_address_rule(const ocsd_etmv4_i_pkt& packet);
  bool passes_backlog_rule(const ocsd_etmv4_i_pkt& packet);

  std::uint32_t depth_;
  std::uint64_t atoms_ = 0;    // since the last address
  std::uint64_t backlog_ = 0;  // packets since the last that told of instructions
  bool after_atom_ = false;
  bool after_lone_address_ = false;  // which came straight after an atom
  bool saw_source_address_ = false;
  bool address_is_due_ = false;
};

}  // namespace hwtrace::flow
