#pragma once

#include <array>
#include <atomic>
#include <vector>

#include "capture/qemu/protocol.h"

namespace hwtrace::plugin {

using recording::code_page_size;

// A copy of one page of the guest's memory. It is renewed when QEMU translates bytes that differ
// from it. QEMU drops a block whose bytes change, so the newest copy suits every block that runs.
struct CodePage {
  std::atomic<std::uint32_t> version = 0;  // different for each content of each page
  bool sent = false;
  std::array<std::uint8_t, code_page_size> bytes{};
};

// A translation block. QEMU runs it at any address and in any address space that maps its page.
struct Block {
  // Its page's version and its offset there. A conditional branch also has the keys of the two
  // blocks that it can lead to, each only if that lies in the same page.
  std::uint64_t key = 0;
  std::uint64_t next_key = 0;
  std::uint64_t target_key = 0;

  std::uint64_t code_base = 0;
  Address address_mask = 0;
  CodePage* page = nullptr;
  std::int64_t target = 0;  // of a direct branch, from the block's start
  std::uint16_t size = 0;
  std::uint16_t last = 0;  // where the last instruction begins
  BranchKind kind = BranchKind::none;
  bool needs_attention = false;    // it has a `next_page` or `switches_stack`
  bool switches_stack = false;     // it saves the kernel's stack pointer and loads another
  std::uint8_t task_register = 0;  // that points to where the other is loaded from
  bool interrupts = false;         // it ends in INT n
  bool halts = false;
  bool only_repeats = false;        // it is one REP instruction
  CodePage* next_page = nullptr;    // if it reaches into one
  std::vector<std::uint8_t> sizes;  // of its instructions

  // The offset of the first instruction at or after `offset`; `size` if there is none.
  unsigned instruction_from(std::uint64_t offset) const;
};

// All but the pages of a block, from its instructions as QEMU lists them. `code` holds them in a
// row; a last one that is only listed, and will not run, is taken off it.
Block describe_block(std::vector<std::uint8_t>& code, std::vector<std::uint8_t> sizes,
                     Address start, Isa isa);

}  // namespace hwtrace::plugin
