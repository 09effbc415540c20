#include "qemu-plugin/tasks.h"

namespace hwtrace::plugin {
namespace {

constexpr std::uint64_t table_size = 4096;
constexpr std::uint64_t frame_and_present_bits = 0x000f'ffff'ffff'f001;

std::uint64_t read_table_entry(std::uint64_t address) {
  std::uint64_t entry = 0;
  read_physical(address, &entry, sizeof entry);
  return entry & frame_and_present_bits;
}

std::array<std::uint64_t, 256> user_half_of(std::uint64_t cr3) {
  std::array<std::uint64_t, 256> entries{};
  read_physical(cr3, entries.data(), sizeof entries);
  for (std::uint64_t& entry : entries) entry &= frame_and_present_bits;
  return entries;
}

// With page-table isolation, Linux runs a process's user code on the table after its kernel's.
bool are_isolated_pair(const Paging& from, const Paging& to) {
  if (from.vmcb != 0 || to.vmcb != 0 || (from.cr3 ^ to.cr3) != table_size) return false;
  const auto entries = user_half_of(from.cr3);
  return entries != decltype(entries){} && entries == user_half_of(to.cr3);
}

}  // namespace

std::shared_ptr<AddressSpaces::Space> AddressSpaces::find_living(const Paging& paging) {
  const auto found = spaces_.find(paging);
  if (found == spaces_.end() || found->second->ended) return nullptr;
  Space& space = *found->second;
  space.ended = space.entry_address != 0 && read_table_entry(space.entry_address) != space.entry;
  if (!space.ended) return found->second;
  on_end_(space.number);
  return nullptr;
}

SpaceNumbers AddressSpaces::enter(const Paging& from, const Paging& to) {
  const std::lock_guard lock(mutex_);
  // A process that exits has emptied its table by now; later, another may have filled it alike.
  const std::shared_ptr<Space> left = find_living(from);
  std::shared_ptr<Space> space = find_living(to);
  if (left != nullptr && space != left && are_isolated_pair(from, to)) {
    spaces_[to] = space = left;
  } else if (space == nullptr) {
    spaces_[to] = space = std::make_shared<Space>(Space{++count_});
  }
  std::uint32_t& kernel = kernels_[to.vmcb];
  if (kernel == 0) kernel = ++count_;
  return {space->number, kernel};
}

void AddressSpaces::ran_user_code(const Paging& paging, const Registers& registers) {
  if (paging.vmcb != 0 || !registers.long_mode()) return;
  const std::lock_guard lock(mutex_);
  const auto found = spaces_.find(paging);
  if (found == spaces_.end() || found->second->entry_address != 0) return;
  Space& space = *found->second;
  const unsigned shift = 12 + 9 * (registers.paging_levels() - 1);
  space.entry_address = paging.cr3 + 8 * (registers.ip() >> shift & 511);
  space.entry = read_table_entry(space.entry_address);
}

std::uint32_t Threads::add() {
  const std::lock_guard lock(mutex_);
  return ++count_;
}

std::uint32_t Threads::switch_stack(std::uint32_t thread, std::uint64_t old_stack,
                                    std::uint64_t new_stack) {
  const std::lock_guard lock(mutex_);
  take_near(old_stack);  // a dead thread that had this stack
  waiting_[old_stack] = thread;
  const std::uint32_t next = take_near(new_stack);
  return next != 0 ? next : ++count_;
}

std::uint32_t Threads::take_near(std::uint64_t stack) {
  // The stack pointer is seen only between blocks, so a few registers may be pushed or popped.
  constexpr std::uint64_t slack = 96;
  const auto found = waiting_.lower_bound(stack - slack);
  if (found == waiting_.end() || found->first > stack + slack) return 0;
  return waiting_.extract(found).mapped();
}

}  // namespace hwtrace::plugin
