#pragma once

// Random programs run at random through a software unit with random settings.

#include <random>

#include "pt/unit.h"
#include "pt_harness.h"
#include "support/workspace.h"

namespace hwtrace::test {

class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}
  std::size_t below(std::size_t limit) { return engine_() % limit; }
  bool one_in(std::size_t count) { return below(count) == 0; }

 private:
  std::mt19937_64 engine_;
};

// Only the kinds and targets of its branches have a meaning. A direct jump or call goes forward
// and the last instruction is indirect, so every loop needs a packet.
struct RandomProgram {
  struct Instruction {
    BranchKind kind;
    Address address;
    std::size_t target;  // an index
    std::size_t odds;    // a conditional branch falls through once in so many times
  };

  RandomProgram(Dice& dice, Address start) : base(start) {
    using enum BranchKind;
    static const std::vector<std::pair<BranchKind, std::string>> forms = {
        {none, "\x90"},
        {none, "\x48\x89\xc3"},
        {none, "\xf3\xa4"},
        {none, "\x05\x02\x82\x02\x82"},
        {none, "\xc5\xfd\xfe\xc1"},
        {none, "\x31\xc0"},
        {conditional, "\x0f\x84...."},
        {conditional, "\x0f\x8f...."},
        {conditional, "\x0f\x82...."},
        {jump, "\xe9...."},
        {call, "\xe8...."},
        {call, "\xe8...."},
        {ret, "\xc3"},
        {ret, "\xc2\x08\x01"},
        {indirect_call, "\xff\xd0"},
        {syscall, "\x0f\x05"},
        {indirect_jump, "\xff\xe0"}};
    const std::size_t count = 20 + dice.below(400);
    const std::size_t usable = dice.one_in(3) ? 10 : forms.size();
    for (std::size_t i = 0; i < count; ++i) {
      const auto& [kind, form] = i + 1 == count ? forms.back() : forms[dice.below(usable)];
      const std::size_t target =
          kind == conditional ? dice.below(count) : std::min(count - 1, i + 1 + dice.below(30));
      instructions.push_back(
          {kind, base + code.size(), target, 1 + dice.below(dice.one_in(2) ? 3 : 200)});
      code += form;
    }
    for (std::size_t i = 0; i + 1 < count; ++i) {
      const Address end = instructions[i + 1].address;
      if (instructions[i].kind == none || instructions[i].kind > call ||
          instructions[i].kind == indirect_jump)
        continue;
      store(&code[end - base - 4],
            static_cast<std::int32_t>(instructions[instructions[i].target].address - end));
    }
  }

  Address base;
  std::string code;
  std::vector<Instruction> instructions;
};

inline pt::UnitConfig random_config(Dice& dice) {
  pt::UnitConfig config{.return_compression = !dice.one_in(3), .tsc = !dice.one_in(5)};
  config.mtc = config.tsc && dice.one_in(2);
  config.cyc = config.tsc && dice.one_in(2);
  config.clock.mtc_period = 3 * dice.below(3);
  config.psb_bytes = 128 << dice.below(7);
  config.chunk_bytes = 4096 << dice.below(3);
  return config;
}

// One thread's run, and the truth about it.
struct RandomRun {
  RandomRun(const RandomProgram& program_to_run, Dice& run_dice, const pt::UnitConfig& config,
            std::size_t length)
      : program(program_to_run),
        dice(run_dice),
        unit(config, [this](Bytes bytes) { chunks.emplace_back(bytes.begin(), bytes.end()); }) {
    unit.time(1'000'000);
    unit.enable(address());
    const std::size_t calm = 10 << dice.below(8);
    while (instructions.size() < length) {
      if (dice.one_in(calm)) unit.time(unit.now() + dice.below(3000));
      if (dice.one_in(calm * 4)) interrupt();
      execute();
    }
    unit.disable_before(address());
    unit.flush();
  }

  Address address() const { return program.instructions[at].address; }
  std::size_t anywhere() {
    return dice.below(dice.one_in(4) ? program.instructions.size() : 4) * 7 %
           program.instructions.size();
  }

  void interrupt() {
    const Address from = address();
    after_branch = false;
    if (dice.one_in(2)) {
      at = anywhere();
      return unit.interrupt(from, address());
    }
    unit.disable_before(from);
    unit.time(unit.now() + dice.below(100'000));
    unit.enable(from);
    resume_times[instructions.size()] = unit.now();
  }

  void execute() {
    using enum BranchKind;
    const auto& [kind, here, target, odds] = program.instructions[at];
    if (after_branch) ++edges[{instructions.back(), here}];
    instructions.push_back(here);
    after_branch = kind != none && kind != syscall;
    const std::size_t next = ++at;
    if (kind == indirect_call || (kind == call && target != next)) {
      stack.push_back(next);
      unit.call(address());
    }
    if (kind == conditional) {
      const bool taken = !dice.one_in(odds);
      unit.outcome(taken);
      if (taken) at = target;
      unit.reach(address());
    } else if (kind == jump || kind == call) {
      at = target;
    } else if (kind == indirect_jump || kind == indirect_call) {
      at = anywhere();
      unit.indirect(address());
    } else if (kind == ret) {
      at = stack.empty() || dice.one_in(50) ? anywhere() : stack.back();
      if (!stack.empty()) stack.pop_back();
      unit.ret(address());
    } else if (kind == syscall) {
      unit.disable();
      unit.enable(address());
    }
  }

  recording::Stream stream() const {
    const pt::UnitConfig& config = unit.config();
    recording::Stream result{.timed = config.tsc, .pt = {.clock = config.clock}};
    for (const auto& chunk : chunks) result.bytes.append(chunk);
    return result;
  }

  // Changes a byte in the first half of the trace, and returns its offset.
  std::size_t damage() {
    const std::size_t offset = dice.below(stream().bytes.size() / 2);
    std::size_t left = offset;
    auto chunk = chunks.begin();
    for (; left >= chunk->size(); ++chunk) left -= chunk->size();
    (*chunk)[left] ^= 1 + dice.below(255);
    return offset;
  }

  const RandomProgram& program;
  Dice& dice;
  std::vector<std::vector<std::uint8_t>> chunks;
  pt::Unit unit;
  std::size_t at = 0;
  std::vector<std::size_t> stack;
  bool after_branch = false;
  std::vector<Address> instructions;
  EdgeCounts edges;
  std::map<std::size_t, Ticks> resume_times;  // by the number of instructions before
};

inline CodeOptions code_of(const RandomProgram& program, const Workspace& workspace) {
  return {.raw = {{workspace.write("code", program.code), program.base}}};
}

}  // namespace hwtrace::test
