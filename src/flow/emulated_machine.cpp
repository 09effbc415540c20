#include "flow/emulated_machine.h"

#include "base/cursor.h"

namespace hwtrace::flow {
namespace {

using recording::code_page_size;
using recording::PageMapping;
using recording::VmRecord;

struct RanPage {
  Address address = 0;
  Bytes bytes;
};

bool in_kernel_half(Address address) { return static_cast<std::int64_t>(address) < 0; }

// Bytes that agree, less those that do not. A kernel patches only a few in a hundred.
std::int64_t likeness(const image::ElfFile& file, std::span<const RanPage> pages, Address bias) {
  constexpr std::size_t compared = 256;
  std::int64_t score = 0;
  for (const RanPage& page : pages) {
    const Bytes linked = file.loaded_at(page.address - bias);
    const std::size_t size = std::min(compared, linked.size());
    for (std::size_t i = 0; i < size; ++i) score += linked[i] == page.bytes[i] ? 1 : -1;
  }
  return score;
}

// KASLR moves Linux up by a multiple of 2 MiB, within 1 GiB.
std::optional<Address> find_kaslr_offset(const image::ElfFile& file,
                                         std::span<const RanPage> pages) {
  std::optional<Address> best;
  std::int64_t best_score = 0;
  for (Address bias = 0; bias < Address{1} << 30; bias += 2 << 20) {
    const std::int64_t score = likeness(file, pages, bias);
    if (score > best_score) best = bias;
    best_score = std::max(best_score, score);
  }
  return best;
}

}  // namespace

bool EmulatedMachine::is_in(const recording::Recording& recording) {
  return std::ranges::any_of(recording.private_records, [](const recording::PrivateRecord& record) {
    return VmRecord{record.kind} == VmRecord::space_binding;
  });
}

EmulatedMachine::EmulatedMachine(const recording::Recording& recording,
                                 const SuppliedCode& supplied, const Machine& sideband)
    : sideband_(sideband), rate_(recording.rate), kernel_names_(&sideband.kernel().space()) {
  for (const recording::PrivateRecord& record : recording.private_records) read(record);
  const auto first_mapping = std::ranges::find_if(recording.changes, [](const auto& change) {
    return !change.kernel && std::holds_alternative<recording::FileMapping>(change.what);
  });
  if (first_mapping != recording.changes.end()) agent_start_ = first_mapping->time;
  const image::Kallsyms& kallsyms = sideband.kernel().kallsyms();
  unnamed_code_ = &catalog_.make<image::TableModule>("[guest]");
  nested_code_ = &catalog_.make<image::TableModule>("[nested.guest]");
  kernel_code_ = &catalog_.make<image::TableModule>(
      "[guest.kernel]",
      [&kallsyms](image::SymbolTable& table) { kallsyms.fill(table, 0, ~Address{0}); });
  if (kallsyms.empty() && !supplied.kernels.empty()) place_vmlinux(supplied.kernels.front());
}

// A body that is too short is skipped: its page is then missing, which decoding reports.
void EmulatedMachine::read(const recording::PrivateRecord& record) {
  Cursor body(record.body, "a record of an emulated machine");
  const auto is = [&](VmRecord kind, std::size_t size) {
    return VmRecord{record.kind} == kind && body.remaining() >= size;
  };
  if (is(VmRecord::page_content, sizeof(recording::PageContent) + code_page_size)) {
    const auto content = body.read<recording::PageContent>();
    contents_.try_emplace(content.page, body.take(code_page_size));
  } else if (is(VmRecord::page_mapping, sizeof(PageMapping))) {
    const auto page = body.read<PageMapping>();
    if (contents_.contains(page.page)) spaces_[page.space].pages.push_back(page);
  } else if (is(VmRecord::space_binding, sizeof(recording::SpaceBinding))) {
    const auto binding = body.read<recording::SpaceBinding>();
    const SpacePair pair{&spaces_[binding.space], &spaces_[binding.kernel_space]};
    if (binding.vmcs != 0) nested_vcpus_.try_emplace(binding.vmcs, nested_vcpus_.size());
    pair.user->is_nested = pair.kernel->is_nested = binding.vmcs != 0;
    bindings_[{binding.vcpu, binding.vmcs, binding.cr3}].set(rate_.to_nanoseconds(binding.time),
                                                             pair);
  }
}

void EmulatedMachine::place_vmlinux(const std::shared_ptr<const image::ElfFile>& file) {
  constexpr std::size_t sample_size = 256;
  std::vector<RanPage> ran;
  for (const auto& [number, space] : spaces_) {
    const std::size_t stride = space.pages.size() / sample_size + 1;
    for (std::size_t i = 0; i < space.pages.size() && !space.is_nested; i += stride) {
      const PageMapping& page = space.pages[i];
      if (!in_kernel_half(page.address) || ran.size() == sample_size) break;
      ran.push_back({page.address, contents_.at(page.page).bytes_at(0)});
    }
  }
  if (ran.empty()) return;
  const std::optional<Address> bias = find_kaslr_offset(*file, ran);
  if (!bias)
    fail("{} is not the kernel that ran in the guest; give that kernel's vmlinux", file->name());
  auto& names = catalog_.make<image::AddressSpace>();
  catalog_.place(catalog_.given_file(finder_, file), *bias, names);
  kernel_names_ = &names;
}

// The mappings of the process that ran a page, if the agent was there to name it.
const image::AddressSpace* EmulatedMachine::process_of(const PageMapping& page) const {
  Nanoseconds until = end_of_time;
  const Nanoseconds time = rate_.to_nanoseconds(page.time);
  if (time < agent_start_) return nullptr;
  const image::AddressSpace* space = sideband_.running_on(page.vcpu, time, until).space;
  return space != &sideband_.unknown_space() ? space : nullptr;
}

void EmulatedMachine::build(Space& space) const {
  const image::AddressSpace* owner = nullptr;
  for (auto page = space.pages.begin(); owner == nullptr && page != space.pages.end(); ++page) {
    owner = process_of(*page);
  }
  std::unordered_map<Address, std::uint32_t> mapped;
  for (const PageMapping& page : space.pages) {
    // A page is recorded again when the agent starts, only to show whose it is.
    if (std::exchange(mapped[page.address], page.page) == page.page) continue;
    const image::AddressSpace* names =
        in_kernel_half(page.address) ? kernel_names_ : process_of(page);
    if (names == nullptr) names = owner != nullptr ? owner : &sideband_.unknown_space();
    map_page(space, page, *names);
  }
}

void EmulatedMachine::map_page(Space& space, const PageMapping& page,
                               const image::AddressSpace& names) const {
  const Nanoseconds time = rate_.to_nanoseconds(page.time);
  const image::Module* fallback = in_kernel_half(page.address) ? kernel_code_ : unnamed_code_;
  for (std::uint64_t offset = 0; offset < code_page_size;) {
    image::Mapping part{.start = page.address + offset,
                        .module = space.is_nested ? nested_code_ : fallback,
                        .code = &contents_.at(page.page),
                        .offset = offset};
    const auto [named, end] = names.find(part.start, time);
    const std::uint64_t size = std::min(code_page_size - offset, end - part.start);
    if (size == 0) return;
    if (named != nullptr && !space.is_nested) {
      part.module = named->module;
      part.bias = named->bias;
    }
    part.end = part.start + size;
    space.code.map(time, part);
    offset += size;
  }
}

const image::AddressSpace& EmulatedMachine::code_of(Space& space) const {
  std::call_once(space.built, [&] { build(space); });
  return space.code;
}

Stint EmulatedMachine::locate(const Stint& by_sideband, Nanoseconds time,
                              const CpuState& cpu) const {
  Stint stint = by_sideband;
  SpacePair pair{&no_space_, &no_space_};
  const auto bound = bindings_.find({stint.context->vcpu, cpu.in_guest ? cpu.vmcs : 0, cpu.cr3});
  if (bound != bindings_.end()) pair = bound->second.at(time, stint.until);
  const std::tuple key(stint.context, pair.user, pair.kernel, cpu.in_guest);
  {
    const std::shared_lock lock(contexts_mutex_);
    if (const auto known = contexts_.find(key); known != contexts_.end()) {
      return {&known->second, stint.until};
    }
  }
  Context context = *stint.context;
  if (cpu.in_guest) {
    // As on any host, a guest is named after the process that runs it.
    const auto vcpu = nested_vcpus_.find(cpu.vmcs);
    context = {.machine = context.pid, .vcpu = vcpu != nested_vcpus_.end() ? vcpu->second : -1};
  }
  context.user = &code_of(*pair.user);
  context.kernel = &code_of(*pair.kernel);
  const std::scoped_lock lock(contexts_mutex_);
  return {&contexts_.try_emplace(key, std::move(context)).first->second, stint.until};
}

}  // namespace hwtrace::flow
