#pragma once

#include <intel-pt.h>

#include <memory>
#include <vector>

#include "flow/scene.h"
#include "hwtrace/types.h"

namespace hwtrace::bench {

// The code that a trace ran, in a file, which is the only way libipt's block decoder takes it.
class CodeFileForLibipt {
 public:
  struct Section {
    std::uint64_t offset;
    std::uint64_t size;
    Address address;
  };

  // Throws if code changed during the trace, since libipt would need sideband for that.
  CodeFileForLibipt(const flow::Scene& scene, std::size_t stream);

  std::string path() const;
  const std::vector<Section>& sections() const { return sections_; }

 private:
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::vector<Section> sections_;
};

// libipt's block decoder, with its sections and block caches kept from one run to the next.
class LibiptPeer {
 public:
  explicit LibiptPeer(const CodeFileForLibipt& code);

  // Returns the number of instructions.
  std::uint64_t decode(Bytes trace);

 private:
  std::unique_ptr<pt_image_section_cache, decltype(&pt_iscache_free)> cache_;
  std::unique_ptr<pt_image, decltype(&pt_image_free)> image_;
};

}  // namespace hwtrace::bench
