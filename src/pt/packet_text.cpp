#include <fmt/core.h>

#include <initializer_list>

#include "pt/packet.h"

namespace hwtrace::pt {
namespace {

// Those of `words` that are not empty, with commas between.
std::string word_list(std::initializer_list<std::string_view> words) {
  std::string list;
  for (const std::string_view word : words) {
    if (!word.empty()) list.append(list.empty() ? "" : ", ").append(word);
  }
  return list;
}

std::string_view word_if(std::uint64_t condition, std::string_view word) {
  return condition != 0 ? word : "";
}

// The packets count C-states from C1, as MWAIT hints do.
unsigned c_state(std::uint64_t field) { return (field + 1) & 0xf; }

std::string outcomes_text(const Packet& tnt) {
  std::string text(tnt.extra, '0');
  for (unsigned i = 0; i < tnt.extra; ++i) text[i] = static_cast<char>('0' + (tnt.value >> i & 1));
  return text;
}

std::string cfe_text(const Packet& cfe) {
  using enum CfeType;
  const auto type = static_cast<CfeType>(cfe.extra);
  if (type == sipi) return fmt::format("{}: {:x}", cfe.extra, cfe.value);
  if (type == interrupt || type == vm_exit_interrupt || type == user_interrupt ||
      type == software_interrupt) {
    return fmt::format("{}: {}", cfe.extra, cfe.value);
  }
  return std::to_string(cfe.extra);
}

}  // namespace

std::string_view name_of(PacketKind kind) {
  static constexpr auto names = std::to_array<std::string_view>(
      {"pad",       "tnt.8",    "tnt.64", "tip",    "tip.pge",     "tip.pgd", "fup",
       "mode.exec", "mode.tsx", "pip",    "vmcs",   "tsc",         "tma",     "mtc",
       "cyc",       "cbr",      "psb",    "psbend", "ovf",         "stop",    "mnt",
       "ptw",       "exstop",   "mwait",  "pwre",   "pwrx",        "bbp",     "bip",
       "bep",       "cfe",      "evd",    "trig",   "tma.corrupt", "invalid", "truncated"});
  static_assert(names.size() == static_cast<std::size_t>(PacketKind::truncated) + 1);
  return names[static_cast<std::size_t>(kind)];
}

std::string payload_text(const Packet& packet, Address last_ip) {
  using enum PacketKind;
  const auto [kind, size, flag, extra, value] = packet;
  const std::string_view ip = word_if(flag, "ip");
  switch (kind) {
    case tnt8:
    case tnt64:
      return outcomes_text(packet);
    case tip:
    case tip_pge:
    case tip_pgd:
    case fup:
      return extra == 0 ? "suppressed" : fmt::format("{:x}", packet_address(packet, last_ip));
    case mode_exec:
      return word_list(
          {word_if(value & 1, "cs.l"), word_if(value & 2, "cs.d"), word_if(value & 4, "if")});
    case mode_tsx:
      return word_list({word_if(value & 1, "intx"), word_if(value & 2, "abrt")});
    case pip:
      return word_list({fmt::format("{:x}", value), word_if(flag, "nr")});
    case vmcs:
    case tsc:
    case mtc:
    case cyc:
    case cbr:
    case mnt:
      return fmt::format("{:x}", value);
    case tma:
      return fmt::format("{:x}, {:x}", value, extra);
    case ptw:
      return word_list({fmt::format("{}: {:x}", extra / 8, value), ip});
    case exstop:
    case bep:
      return std::string(ip);
    case mwait:
      return fmt::format("{:08x}, {:08x}", value, extra);
    case pwre:
      return word_list(
          {fmt::format("c{}.{}", c_state(value >> 4), c_state(value)), word_if(flag, "hw")});
    case pwrx:
      return fmt::format("{}: c{}, c{}",
                         word_list({word_if(extra & 1, "int"), word_if(extra & 2, "timer"),
                                    word_if(extra & 4, "st"), word_if(extra & 8, "hw")}),
                         c_state(value >> 4), c_state(value));
    case bbp:
      return fmt::format("{:x}, {} bytes", value, extra);
    case bip:
    case evd:
      return fmt::format("{}: {:x}", extra, value);
    case cfe:
      return word_list({cfe_text(packet), ip});
    case trig:
      return word_list({fmt::format("{:02x}", value), ip, word_if(extra & trig_multiple, "mult"),
                        word_if(extra & trig_counted, fmt::format("icnt: {}", extra & 0xffff))});
    default:
      return "";
  }
}

}  // namespace hwtrace::pt
