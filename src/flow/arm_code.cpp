#include <vector>

#include "flow/coresight.h"

namespace hwtrace::flow {

// The top five bits of a Thumb instruction's first half tell whether it has a second.
std::uint8_t arm_instruction_size(Bytes code, Isa isa) {
  return isa == Isa::t32 && code.size() >= 2 && code[1] < 0xe8 ? 2 : 4;
}

std::size_t ArmCode::KeyHash::operator()(const Key& key) const {
  std::uint64_t hash = 0;
  for (const std::uint64_t word : key) hash = (hash ^ hash >> 29 ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

const Block* ArmCode::block(const image::Mapping& mapping, Address start, Address end, Isa isa,
                            BranchKind kind) {
  const Block*& known = blocks_[{reinterpret_cast<std::uintptr_t>(&mapping), start, end,
                                 static_cast<unsigned>(isa) << 8 | static_cast<unsigned>(kind)}];
  if (known != nullptr) return known;
  std::vector<std::uint8_t> sizes;
  for (Address done = 0; done < end - start; done += sizes.back()) {
    sizes.push_back(
        arm_instruction_size(isa == Isa::t32 ? mapping.code_at(start + done) : Bytes{}, isa));
  }
  return known = store_.new_block(start, sizes, kind, isa, &mapping);
}

const Hop* ArmCode::hop(const Block* block, Address target, bool taken) {
  const Hop*& known = hops_[{reinterpret_cast<std::uintptr_t>(block), target, taken, 0}];
  if (known == nullptr) known = store_.new_hop(block, target, taken);
  return known;
}

}  // namespace hwtrace::flow
