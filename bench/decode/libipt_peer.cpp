#include "libipt_peer.h"

#include <cstdio>
#include <map>

#include "base/fail.h"
#include "flow/decoder.h"
#include "flow/hop_table.h"

namespace hwtrace::bench {
namespace {

struct MappingFinder final : flow::CountSink {
  void on_counts(flow::HopTable& hops) override {
    hops.take_counts([&](const flow::HopCount& count) {
      mappings.emplace(count.hop->block->mapping->start, count.hop->block->mapping);
    });
  }
  void on_gap(const Event&, const flow::Context&) override {}

  std::multimap<Address, const image::Mapping*> mappings;
};

}  // namespace

CodeFileForLibipt::CodeFileForLibipt(const flow::Scene& scene, std::size_t stream)
    : file_(std::tmpfile(), std::fclose) {
  if (!file_) fail_errno("cannot create a temporary file");
  MappingFinder finder;
  flow::Decoder decoder(scene, {});
  decoder.count(flow::Piece{.parts = {{stream, 0, scene.recording().streams[stream].bytes.size()}}},
                finder);
  decoder.flush_counts(finder);

  std::uint64_t offset = 0;
  const image::Mapping* previous = nullptr;
  for (const auto& [start, mapping] : finder.mappings) {
    if (mapping == previous) continue;
    if (previous != nullptr && start < previous->end)
      fail("its code changes, which libipt cannot follow");
    previous = mapping;
    Section section{offset, 0, start};
    for (Bytes part; !(part = mapping->code_at(start + section.size)).empty();
         section.size += part.size()) {
      std::fwrite(part.data(), 1, part.size(), file_.get());
    }
    sections_.push_back(section);
    offset += section.size;
  }
  std::fflush(file_.get());
}

std::string CodeFileForLibipt::path() const {
  return fmt::format("/proc/self/fd/{}", ::fileno(file_.get()));
}

LibiptPeer::LibiptPeer(const CodeFileForLibipt& code)
    : cache_(pt_iscache_alloc(nullptr), pt_iscache_free),
      image_(pt_image_alloc(nullptr), pt_image_free) {
  pt_iscache_set_limit(cache_.get(), std::uint64_t{4} << 30);
  for (const auto& [offset, size, address] : code.sections()) {
    const int section =
        pt_iscache_add_file(cache_.get(), code.path().c_str(), offset, size, address);
    pt_image_add_cached(image_.get(), cache_.get(), section, nullptr);
  }
}

std::uint64_t LibiptPeer::decode(Bytes trace) {
  pt_config config;
  pt_config_init(&config);
  config.begin = const_cast<std::uint8_t*>(trace.data());
  config.end = config.begin + trace.size();
  config.errata.bdm70 = 1;
  const std::unique_ptr<pt_block_decoder, decltype(&pt_blk_free_decoder)> decoder(
      pt_blk_alloc_decoder(&config), pt_blk_free_decoder);
  pt_blk_set_image(decoder.get(), image_.get());
  std::uint64_t instructions = 0;
  for (int status = 0; (status = pt_blk_sync_forward(decoder.get())) >= 0;) {
    while (status >= 0) {
      if ((status & pts_event_pending) != 0) {
        pt_event event;
        status = pt_blk_event(decoder.get(), &event, sizeof event);
      } else {
        pt_block block;
        block.ninsn = 0;
        status = pt_blk_next(decoder.get(), &block, sizeof block);
        instructions += block.ninsn;
      }
    }
  }
  return instructions;
}

}  // namespace hwtrace::bench
