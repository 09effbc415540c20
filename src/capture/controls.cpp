#include "capture/controls.h"

#include <map>
#include <mutex>

#include "base/fail.h"
#include "capture/places.h"
#include "image/symbol_lists.h"

namespace hwtrace::capture {
namespace {

constexpr AddressRange everywhere{0, ~Address{0}};
constexpr std::size_t max_open_modules = 64;
constexpr std::size_t max_comm_size = 15;

void add_to(pt::Gate& gate, Selector::Role role, const AddressRange& range) {
  switch (role) {
    case Selector::Role::filter:
      return gate.filters.push_back(range);
    case Selector::Role::stop_in:
      return gate.stop_ranges.push_back(range);
    case Selector::Role::start:
      return gate.starts.push_back(range.first);
    case Selector::Role::stop:
      return gate.stops.push_back(range.first);
    case Selector::Role::snapshot:
      return gate.snapshots.push_back(range.first);
  }
}

std::optional<AddressRange> overlap(const AddressRange& a, const AddressRange& b) {
  const AddressRange both{std::max(a.first, b.first), std::min(a.last, b.last)};
  return both.first <= both.last ? std::optional(both) : std::nullopt;
}

bool touches(const pt::Gate& gate, const AddressRange& window) {
  const Address before = window.first - (window.first != 0);
  return gate.next_boundary(before) <= window.last || gate.in_stop_range(window.first) ||
         (gate.filtered && gate.in_filter(window.first));
}

}  // namespace

struct Controls::State {
  struct Wanted {
    Selector selector;
    bool found = false;
    std::string problem;
  };

  Recorder& recorder;
  const RecordOptions& options;
  std::mutex mutex;
  std::vector<Wanted> wanted;
  std::map<std::string, std::unique_ptr<image::Module>> modules;  // null if it is not ELF

  const image::Module* module_at(const std::string& path, Bytes build_id) {
    if (modules.size() == max_open_modules) modules.clear();
    const auto [entry, is_new] = modules.try_emplace(path + '\0' + image::hex_of(build_id));
    try {
      if (is_new) entry->second = image::open_elf(path);
    } catch (const Error&) {
      return nullptr;
    }
    return entry->second.get();
  }

  // `window` is the run-time range that `module` covers.
  bool place(pt::Gate& gate, Wanted& name, const image::Module& module, Address bias,
             const AddressRange& window) {
    std::vector<AddressRange> ranges;
    try {
      ranges = name.selector.find_in(module);
    } catch (const Error& error) {
      name.problem = error.what();
    }
    bool added = false;
    for (const AddressRange& range : ranges) {
      const auto mapped = overlap({range.first + bias, range.last + bias}, window);
      if (mapped) add_to(gate, name.selector.role, *mapped);
      added |= mapped.has_value();
    }
    if (added && !name.found) mention_namesakes(name.selector, module);
    name.found |= added;
    return added;
  }

  void mention_namesakes(const Selector& selector, const image::Module& module) {
    if (!selector.first || selector.first->symbol.empty()) return;
    const auto count = std::ranges::count_if(
        module.symbols_named(selector.first->symbol), [](const image::Symbol* symbol) {
          return symbol->kind == image::SymbolKind::function &&
                 image::without_clone_suffix(symbol->linkage_name) == symbol->linkage_name;
        });
    if (count < 2) return;
    recorder.tell(fmt::format("{} is ambiguous: all {} functions of that name in {} are taken",
                              selector.option, count, module.path()));
  }
};

Controls::Controls(Recorder& recorder)
    : state_(new State{.recorder = recorder, .options = recorder.options()}) {
  for (Selector& selector : selectors_of(state_->options)) {
    const bool found = selector.absolute().has_value();
    state_->wanted.push_back({std::move(selector), found});
  }
}

Controls::~Controls() = default;

pt::UnitConfig Controls::unit_config() const {
  const RecordOptions& options = state_->options;
  pt::UnitConfig config{.branches = options.branches,
                        .return_compression = options.return_compression,
                        .mtc = options.mtc_period.has_value(),
                        .cyc = options.timing == Timing::cycles,
                        .cyc_threshold = options.cyc_threshold.value_or(0)};
  config.clock.mtc_period = options.mtc_period.value_or(0);
  if (options.psb_period) config.psb_bytes = 2048U << *options.psb_period;
  if (options.ring_size != 0) {
    config.psb_bytes = std::min<std::uint64_t>(config.psb_bytes, options.ring_size / 4);
    config.chunk_bytes = std::min<std::uint64_t>(32 << 10, options.ring_size);
  }
  return config;
}

TraceFormat Controls::unit_format() const {
  const pt::UnitConfig config = unit_config();
  const RecordOptions& options = state_->options;
  return {.user = options.user || !options.kernel,
          .kernel = options.kernel,
          .config = rtit::enable | rtit::tsc | (config.branches ? rtit::branches : 0) |
                    (config.return_compression ? 0 : rtit::no_return_compression) |
                    (config.cyc ? rtit::cyc : 0) | (config.mtc ? rtit::mtc : 0) |
                    config.clock.mtc_period << rtit::mtc_period_shift |
                    config.cyc_threshold << rtit::cyc_threshold_shift,
          .rate = state_->recorder.rate(),
          .tsc_ctc_numerator = config.clock.tsc_ctc_numerator,
          .tsc_ctc_denominator = config.clock.tsc_ctc_denominator,
          .nominal_ratio = config.clock.nominal_ratio};
}

pt::Gate Controls::new_gate(bool whole_machine) {
  const RecordOptions& options = state_->options;
  pt::Gate gate{.user = options.user || !options.kernel,
                .kernel = options.kernel || (whole_machine && !options.user),
                .cr3 = options.cr3,
                .filtered = !options.filters.empty(),
                .waits_for_start = !options.start_at.empty()};
  if (options.slower_than != 0)
    gate.slower_than = state_->recorder.rate().ticks_in(options.slower_than);
  const std::lock_guard lock(state_->mutex);
  for (State::Wanted& name : state_->wanted) {
    if (const auto range = name.selector.absolute()) {
      add_to(gate, name.selector.role, *range);
      continue;
    }
    for (const CodeFile& file : options.elf) {
      if (!name.selector.first || !name.selector.applies_to(file.path)) continue;
      const image::Module* module = state_->module_at(file.path, {});
      if (module == nullptr) fail("--elf {}: it cannot be read as an ELF file", file.path);
      state_->place(gate, name, *module, file.address ? *file.address - module->base() : 0,
                    everywhere);
    }
  }
  return gate;
}

bool Controls::map(pt::Gate& gate, const sideband::Mapping& mapping, const std::string& open_path) {
  if (state_->wanted.empty() || mapping.size == 0) return false;
  const AddressRange window{mapping.start, mapping.start + mapping.size - 1};
  bool changed = touches(gate, window);
  gate.erase(mapping.start, mapping.start + mapping.size);
  const std::lock_guard lock(state_->mutex);
  for (State::Wanted& name : state_->wanted) {
    const Selector& selector = name.selector;
    if (const auto range = selector.absolute()) {
      if (const auto mapped = overlap(*range, window)) add_to(gate, selector.role, *mapped);
      changed |= overlap(*range, window).has_value();
    } else if (!selector.applies_to(mapping.path)) {
      continue;
    } else if (!selector.first) {
      add_to(gate, selector.role, window);
      changed = name.found = true;
    } else if (const auto* module = state_->module_at(open_path.empty() ? mapping.path : open_path,
                                                      mapping.build_id)) {
      const Address bias = mapping.start - module->address_of(mapping.file_offset, mapping.size);
      changed |= state_->place(gate, name, *module, bias, window);
    }
  }
  return changed;
}

bool Controls::map_kernel(pt::Gate& gate, std::string_view kallsyms) {
  const image::TableModule kernel(
      "[kernel]", [kallsyms](image::SymbolTable& table) { image::Kallsyms(kallsyms).fill(table); });
  const std::lock_guard lock(state_->mutex);
  bool changed = false;
  for (State::Wanted& name : state_->wanted) {
    const Selector& selector = name.selector;
    if (selector.absolute() || !selector.first) continue;
    if (selector.file.empty() || selector.file == "kernel" || selector.file == "vmlinux") {
      changed |= state_->place(gate, name, kernel, 0, everywhere);
    }
  }
  return changed;
}

bool Controls::wants(std::string_view comm) const {
  const std::string_view name = state_->options.comm;
  return name.empty() || comm == name.substr(0, max_comm_size);
}

void Controls::check_against(const std::string& program) {
  const std::lock_guard lock(state_->mutex);
  for (const State::Wanted& name : state_->wanted) {
    const Selector& selector = name.selector;
    if (name.found || !selector.first || !selector.applies_to(program)) continue;
    const image::Module* module = state_->module_at(program, {});
    if (module == nullptr || !selector.find_in(*module).empty()) continue;
    const std::string& symbol = selector.first->symbol;
    if (module->symbols_named(symbol).empty() && module->inlines(symbol)) {
      fail("{}: the compiler inlined every call of {}; name its caller, or mark it noinline",
           selector.option, symbol);
    }
    if (!selector.file.empty()) fail("{}: {} has no such function", selector.option, program);
  }
}

bool Controls::all_found() const {
  const std::lock_guard lock(state_->mutex);
  return std::ranges::all_of(state_->wanted, &State::Wanted::found);
}

void Controls::check_all_found() const {
  const std::lock_guard lock(state_->mutex);
  for (const State::Wanted& name : state_->wanted) {
    if (name.found) continue;
    if (!name.problem.empty()) throw Error(name.problem);
    fail(fmt::runtime(name.selector.first
                          ? "{}: unknown name; no function of it was in the code that was mapped"
                          : "{}: unknown file; no code was mapped from it"),
         name.selector.option);
  }
}

}  // namespace hwtrace::capture
