// The feature sections of a perf.data, none of which decoding depends on.

#include <algorithm>

#include "base/text.h"
#include "recording/perf_records.h"

namespace hwtrace::recording::perf {
namespace {

constexpr auto bpf_programs_feature = Feature{25};

// The start of the kernel's bpf_prog_info. perf turns its pointers into offsets in the data.
struct BpfProgramInfo {
  std::array<std::uint32_t, 4> unused{};
  std::uint32_t code_size = 0;
  std::uint32_t source_size = 0;
  std::uint64_t code = 0;
  std::array<std::uint64_t, 9> more_unused{};
  std::uint32_t address_count = 0;
  std::uint32_t size_count = 0;
  std::uint64_t addresses = 0;
  std::uint64_t sizes = 0;
};

std::string_view read_string(Cursor& in) { return in.padded_text(in.read<std::uint32_t>()); }

// From "GenuineIntel,6,85,4".
std::optional<CpuModel> cpu_from(std::string_view cpuid) {
  std::string spaced(cpuid);
  std::ranges::replace(spaced, ',', ' ');
  std::string_view rest = spaced;
  if (take_word(rest) != "GenuineIntel") return std::nullopt;
  const auto family = number_from<unsigned>(take_word(rest));
  const auto model = number_from<unsigned>(take_word(rest));
  if (!family || !model) return std::nullopt;
  return CpuModel{*family, *model, number_from<unsigned>(take_word(rest)).value_or(0)};
}

}  // namespace

void RecordParser::parse_build_id(const RecordHeader& header, Cursor in) {
  const auto pid = in.read<std::int32_t>();
  const Bytes id = in.take(24);
  const std::size_t size = header.misc & misc::build_id_size ? std::min<int>(id[20], 20) : 20;
  const unsigned mode = header.misc & misc::mode_mask;
  const bool in_guest = mode == misc::guest_kernel || mode == misc::guest_user;
  recording_.build_ids.push_back({!in_guest ? 0
                                  : pid > 0 ? pid
                                            : unknown_guest,
                                  in.padded_text(in.remaining()), id.first(size)});
}

void RecordParser::parse_bpf_programs(Cursor in) {
  for (auto count = in.read<std::uint32_t>(); count != 0; --count) {
    const auto [info_size, data_size] = in.read<std::array<std::uint32_t, 2>>();
    in.skip(8);
    const auto info = Cursor(in.take(info_size), "a BPF program").read<BpfProgramInfo>();
    const Bytes data = in.take(data_size);
    const auto array_at = [&](std::uint64_t offset) {
      Cursor array(data, "a BPF program");
      array.skip(offset);
      return array;
    };
    Cursor code = array_at(info.code);
    Cursor addresses = array_at(info.addresses);
    Cursor sizes = array_at(info.sizes);
    for (std::uint32_t i = 0; i < std::min(info.address_count, info.size_count); ++i) {
      const auto address = addresses.read<Address>();
      recording_.machines[0].bpf_code[address] = code.take(sizes.read<std::uint32_t>());
    }
  }
}

void RecordParser::parse_feature_body(Feature feature, Cursor in) {
  if (feature == Feature::build_id) {
    while (!in.at_end()) {
      const auto header = in.read<RecordHeader>();
      parse_build_id(header, {in.take(header.size - sizeof header), "a build id"});
    }
  } else if (feature == Feature::hostname) {
    recording_.machines[0].hostname = read_string(in);
  } else if (feature == Feature::os_release) {
    recording_.machines[0].os_release = read_string(in);
  } else if (feature == Feature::arch) {
    recording_.architecture = read_string(in);
  } else if (feature == Feature::cpu_description) {
    recording_.cpu_description = read_string(in);
  } else if (feature == Feature::cpuid) {
    if (const auto cpu = cpu_from(read_string(in))) aux_.set_cpu(*cpu);
  } else if (feature == Feature::command_line) {
    recording_.command_line.clear();
    for (auto count = in.read<std::uint32_t>(); count != 0; --count) {
      recording_.command_line.push_back(read_string(in));
    }
  } else if (feature == bpf_programs_feature) {
    parse_bpf_programs(in);
  }
}

void RecordParser::parse_feature(std::uint64_t bit, Bytes body) {
  try {
    if (bit < 256 && !body.empty())
      parse_feature_body(static_cast<Feature>(bit), {body, "a feature"});
  } catch (const Error&) {
    ++damaged_;
  }
}

}  // namespace hwtrace::recording::perf
