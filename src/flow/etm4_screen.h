#pragma once

#include <opencsd/c_api/opencsd_c_api.h>

#include <cstdint>

namespace hwtrace::flow {

// Sees each ETMv4 or ETE packet before OpenCSD's decoder does, and marks as bad those that can
// crash version 1.3 of it. The decoder then waits for the next sync point.
class Etm4Screen {
 public:
  explicit Etm4Screen(bool speculates) : speculates_(speculates) {}

  void check(ocsd_etmv4_i_pkt& packet);

 private:
  bool passes_mispredict_rule(const ocsd_etmv4_i_pkt& packet);
  bool passes_address_rule(const ocsd_etmv4_i_pkt& packet);

  bool speculates_;
  std::uint64_t atoms_ = 0;  // since the last address
  bool after_atom_ = false;
  bool after_lone_address_ = false;  // which came straight after an atom
  bool address_is_due_ = false;
};

}  // namespace hwtrace::flow
