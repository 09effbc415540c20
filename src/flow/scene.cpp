#include "flow/scene.h"

#include "image/catalog.h"

namespace hwtrace::flow {

struct Scene::State {
  recording::Recording recording;
  image::FileFinder finder;
  image::Catalog catalog;
  image::AddressSpace space, below;
  Context context{.user = &space, .kernel = &space};
  const Context* contexts[1] = {&context};
};

Scene::Scene(recording::Recording recording, const CodeOptions& code)
    : state_(new State{std::move(recording)}) {
  image::Catalog& catalog = state_->catalog;
  for (const CodeFile& elf : code.elf) {
    const auto file = std::make_shared<const image::ElfFile>(elf.path);
    const Address lowest = file->segments().empty() ? 0 : file->segments().front().address;
    catalog.place(catalog.given_file(state_->finder, file), elf.address.value_or(lowest) - lowest,
                  state_->space);
  }
  for (const CodeFile& raw : code.raw) {
    state_->space.map(0,
                      catalog.memory_mapping(catalog.make<image::TableModule>(raw.path),
                                             raw.address.value_or(0), catalog.keep_file(raw.path)));
  }
  for (const CodeBuffer& buffer : code.memory) {
    state_->space.map(0, catalog.memory_mapping(catalog.make<image::TableModule>("[memory]"),
                                                buffer.address, buffer.bytes));
  }
  if (code.reader) {
    state_->below.map(0, {.end = ~Address{0},
                          .module = &catalog.make<image::TableModule>("[memory]"),
                          .code = &catalog.make<image::CallbackCode>(code.reader)});
    state_->space.set_layers(nullptr, &state_->below);
  }
}

Scene::~Scene() = default;

const recording::Recording& Scene::recording() const { return state_->recording; }

Stint Scene::locate(std::size_t, Nanoseconds, const CpuState&) const { return {&state_->context}; }

Ticks Scene::host_ticks(std::size_t, Nanoseconds, const CpuState&, Ticks guest) const {
  return guest;
}

Address Scene::switch_address() const { return no_address; }

std::span<const Context* const> Scene::contexts_of(std::size_t) const { return state_->contexts; }

}  // namespace hwtrace::flow
