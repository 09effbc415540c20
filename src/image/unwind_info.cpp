#include "image/unwind_info.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <algorithm>
#include <map>

#include "base/cursor.h"

namespace hwtrace::image {
namespace {

// Reads the variable-size numbers of .eh_frame and .gcc_except_table, which libdw keeps private.
class EncodedReader : public Cursor {
 public:
  EncodedReader(const ElfFile& file, Bytes bytes, Address address)
      : Cursor(bytes, "unwind data"), end_(address + bytes.size()), wide_(file.is_64_bit()) {}

  std::uint64_t leb128(bool is_signed = false) {
    std::uint64_t value = 0;
    for (unsigned shift = 7; shift <= 70; shift += 7) {
      const auto byte = read<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7fU} << (shift - 7);
      if (byte < 0x80) return is_signed && byte >= 0x40 ? value | ~low_bits(shift) : value;
    }
    fail("unwind data holds too long a number");
  }

  std::uint64_t number(std::uint8_t encoding) {
    switch (encoding & 0xf) {
      case DW_EH_PE_absptr:
        return wide_ ? read<std::uint64_t>() : read<std::uint32_t>();
      case DW_EH_PE_uleb128:
        return leb128();
      case DW_EH_PE_sleb128:
        return leb128(true);
      case DW_EH_PE_udata2:
        return read<std::uint16_t>();
      case DW_EH_PE_sdata2:
        return read<std::int16_t>();
      case DW_EH_PE_udata4:
        return read<std::uint32_t>();
      case DW_EH_PE_sdata4:
        return read<std::int32_t>();
      default:
        return read<std::uint64_t>();
    }
  }

  Address pointer(std::uint8_t encoding) {
    const Address here = end_ - remaining();
    const std::uint64_t value = number(encoding);
    return value != 0 && (encoding & 0x70) == DW_EH_PE_pcrel ? here + value : value;
  }

 private:
  Address end_;
  bool wide_;
};

struct Encodings {
  std::uint8_t address = DW_EH_PE_absptr;
  std::uint8_t exception_table = DW_EH_PE_omit;
  bool has_augmentation = false;
};

Encodings encodings_of(const ElfFile& file, const Dwarf_CIE& cie) {
  Encodings encodings;
  EncodedReader in(file, {cie.augmentation_data, cie.augmentation_data_size}, 0);
  for (const char letter : std::string_view(cie.augmentation)) {
    if (letter == 'z') encodings.has_augmentation = true;
    if (letter == 'R') encodings.address = in.read<std::uint8_t>();
    if (letter == 'L') encodings.exception_table = in.read<std::uint8_t>();
    if (letter == 'P') in.number(in.read<std::uint8_t>());
  }
  return encodings;
}

bool describes_frame(std::uint8_t instruction) {
  return instruction == DW_CFA_def_cfa || instruction == DW_CFA_def_cfa_offset ||
         (instruction & 0xc0) == DW_CFA_offset;
}

void add_landing_pads(const ElfFile& file, const UnwindEntry& entry,
                      std::vector<LandingPad>& pads) {
  EncodedReader header(file, file.loaded_at(entry.exception_table), entry.exception_table);
  const auto base_encoding = header.read<std::uint8_t>();
  const Address base = base_encoding == DW_EH_PE_omit ? entry.start : header.pointer(base_encoding);
  if (header.read<std::uint8_t>() != DW_EH_PE_omit) header.leb128();
  const auto encoding = header.read<std::uint8_t>();
  EncodedReader sites(file, header.take(header.leb128()), 0);
  while (!sites.at_end()) {
    const Address start = entry.start + sites.number(encoding);
    const Address end = start + sites.number(encoding);
    if (const std::uint64_t pad = sites.number(encoding)) pads.push_back({start, end, base + pad});
    sites.leb128();
  }
}

}  // namespace

std::vector<UnwindEntry> unwind_entries(const ElfFile& file) {
  std::vector<UnwindEntry> entries;
  const Section* section = file.section(".eh_frame");
  if (section == nullptr || section->bytes.empty()) return entries;
  Elf_Data data{.d_buf = const_cast<std::uint8_t*>(section->bytes.data()),
                .d_size = section->bytes.size()};
  std::map<Dwarf_Off, Encodings> encodings;
  Dwarf_CFI_Entry entry;
  try {
    for (Dwarf_Off at = 0, next = 0;
         dwarf_next_cfi(file.bytes_at(0).data(), &data, true, at, &next, &entry) == 0; at = next) {
      if (dwarf_cfi_cie_p(&entry)) {
        encodings[at] = encodings_of(file, entry.cie);
        continue;
      }
      const Encodings& encoding = encodings[entry.fde.CIE_pointer];
      EncodedReader in(file, {entry.fde.start, entry.fde.end},
                       section->address + (entry.fde.start - section->bytes.data()));
      UnwindEntry function{.start = in.pointer(encoding.address),
                           .size = in.number(encoding.address)};
      const std::uint64_t extra = encoding.has_augmentation ? in.leb128() : 0;
      if (encoding.exception_table != DW_EH_PE_omit && extra != 0) {
        function.exception_table = EncodedReader(in).pointer(encoding.exception_table);
      }
      in.skip(extra);
      function.has_frame = !in.at_end() && describes_frame(in.read<std::uint8_t>());
      if (function.size != 0) entries.push_back(function);
    }
  } catch (const Error&) {
    return entries;
  }
  return entries;
}

std::vector<LandingPad> read_landing_pads(const ElfFile& file) {
  std::vector<LandingPad> pads;
  for (const UnwindEntry& entry : unwind_entries(file)) {
    try {
      if (entry.exception_table != 0) add_landing_pads(file, entry, pads);
    } catch (const Error&) {
      continue;  // another language's table, in a format of its own
    }
  }
  std::ranges::sort(pads, {}, &LandingPad::start);
  return pads;
}

}  // namespace hwtrace::image
