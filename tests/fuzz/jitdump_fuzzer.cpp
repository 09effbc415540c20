#include "flow/scene.h"
#include "image/jitdump.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace hwtrace;
  const Bytes dump(data, size);
  recording::Recording recording{.streams = {{.tid = 1}},
                                 .files = {{0, "/jit-1.dump", Rope(dump)}}};
  recording.changes.push_back({0, {1, 1}, false, recording::FileMapping{.path = "/jit-1.dump"}});
  const flow::Scene scene(std::move(recording), {});
  const image::AddressSpace& space = *scene.locate(0, 0, {}).context->user;
  for (const image::JitLoad& load : image::read_jitdump(dump).loads) {
    std::array<std::uint8_t, 64> code{};
    space.read(load.start, load.time, code);
    if (const image::Mapping* mapping = space.find(load.start, load.time).mapping) {
      mapping->module->symbol_at(load.start);
    }
  }
  return 0;
}
