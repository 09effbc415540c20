#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "flow/coresight.h"
#include "flow/coresight_tree.h"

namespace hwtrace::flow {

void list_coresight_packets(const recording::Stream& stream, PacketSink& sink) {
  CoreSightTree::Client client;
  // OpenCSD's text is "KIND : what it is; its fields".
  client.on_packet = [&](const recording::TraceUnit& unit, std::uint64_t offset,
                         std::string_view text) {
    const std::size_t colon = std::min(text.find(':'), text.size());
    const std::size_t semicolon = text.find(';');
    const std::string_view fields =
        semicolon == text.npos ? "" : trimmed(text.substr(semicolon + 1));
    std::string payload =
        fmt::format("id={:x}{}{}", unit.trace_id, fields.empty() ? "" : " ", fields);
    std::ranges::replace_if(payload, [](char letter) { return letter < ' '; }, ' ');
    sink.on_packet({.offset = offset, .kind = trimmed(text.substr(0, colon)), .payload = payload});
  };
  client.on_damage = [&](std::uint64_t offset) {
    sink.on_packet({.offset = offset, .kind = "invalid", .gap = GapReason::bad_packet});
  };
  auto loss = stream.losses.begin();
  const auto list_losses = [&](std::uint64_t until) {
    for (; loss != stream.losses.end() && *loss <= until; ++loss) {
      sink.on_packet({.offset = *loss, .kind = "lost", .gap = GapReason::data_lost});
    }
  };
  for (const recording::Burst& burst : stream.coresight.bursts) {
    list_losses(burst.offset);
    for (CoreSightTree tree(stream, burst, client); tree.feed(1 << 20);) continue;
  }
  list_losses(stream.bytes.size());
}

}  // namespace hwtrace::flow
