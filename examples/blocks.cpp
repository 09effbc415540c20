// Prints how many instructions each function of a recording ran.
// Usage: blocks RECORDING
#include <hwtrace/decoder.h>
#include <hwtrace/output.h>

#include <iostream>
#include <map>

struct InstructionsByFunction final : hwtrace::FlowVisitor {
  void on_block(const hwtrace::ExecutedBlock& block) override {
    counts[block.symbol()] += block.instruction_sizes.size();
  }

  std::map<std::string_view, std::size_t> counts;
};

int main(int argc, char** argv) try {
  const auto trace = hwtrace::Trace::open(argc > 1 ? argv[1] : "hwtrace.data");
  InstructionsByFunction visitor;
  hwtrace::visit_flow(trace, {}, visitor);
  for (const auto& [name, count] : visitor.counts) {
    std::cout << count << '\t' << hwtrace::printable(name) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
