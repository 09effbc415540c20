#include "api/call_spill.h"

#include <sys/resource.h>
#include <sys/statvfs.h>
#include <zstd.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/fail.h"
#include "base/temporary_folder.h"
#include "base/write_all.h"
#include "output/text_buffer.h"

namespace hwtrace {
namespace {

// Calls repeat themselves so much that one of the fastest levels leaves under 3 bytes of each.
constexpr int spill_compression_level = -20;

// It leaves room for the output and for others, and a write past the limit would raise SIGXFSZ.
std::uint64_t room_in(const UniqueFd& file) {
  struct statvfs disk{};
  rlimit limit{};
  if (::fstatvfs(file.get(), &disk) != 0 || ::getrlimit(RLIMIT_FSIZE, &limit) != 0) return 0;
  return std::min<std::uint64_t>(std::uint64_t{disk.f_bavail} * disk.f_frsize / 2, limit.rlim_cur);
}

std::size_t zstd_result(std::size_t result) {
  if (ZSTD_isError(result) != 0)
    fail("cannot use the temporary file of calls: {}", ZSTD_getErrorName(result));
  return result;
}

}  // namespace

// Each list of a chunk is one frame, which tells its size.
struct CallSpill::Codec {
  template <typename Item>
  void pack(const std::vector<Item>& list) {
    const std::size_t size = list.size() * sizeof(Item);
    const std::size_t room = ZSTD_compressBound(size);
    char* to = frames.room(room);
    frames.end_at(to + zstd_result(ZSTD_compressCCtx(packer.get(), to, room, list.data(), size,
                                                     spill_compression_level)));
  }

  template <typename Item>
  void unpack(std::string_view& from, std::vector<Item>& list) {
    const std::size_t size = zstd_result(ZSTD_findFrameCompressedSize(from.data(), from.size()));
    list.resize(ZSTD_getFrameContentSize(from.data(), size) / sizeof(Item));
    zstd_result(ZSTD_decompressDCtx(unpacker.get(), list.data(), list.size() * sizeof(Item),
                                    from.data(), size));
    from.remove_prefix(size);
  }

  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> packer{ZSTD_createCCtx(), ZSTD_freeCCtx};
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> unpacker{ZSTD_createDCtx(), ZSTD_freeDCtx};
  output::TextBuffer frames;
};

CallSpill::CallSpill(unsigned workers)
    : codecs_(workers), file_(nameless_temporary_file()), most_size_(room_in(file_)) {}

CallSpill::~CallSpill() = default;

bool CallSpill::is_whole() {
  const std::lock_guard lock(mutex_);
  return static_cast<bool>(file_);
}

void CallSpill::put(std::size_t number, analysis::CallChunk& chunk, unsigned worker) {
  Codec& codec = codecs_[worker];
  codec.frames.clear();
  chunk.for_each_list([&](const auto& list) { codec.pack(list); });
  const std::string_view bytes = codec.frames.view();

  const std::lock_guard lock(mutex_);
  if (!file_ || size_ + bytes.size() > most_size_ || !write_all(file_.get(), bytes))
    return file_.reset();
  extents_.resize(std::max(extents_.size(), number + 1));
  extents_[number] = {size_, bytes.size()};
  size_ += bytes.size();
}

void CallSpill::get(std::size_t number, analysis::CallChunk& chunk, unsigned worker) {
  Codec& codec = codecs_[worker];
  const auto [offset, size] = extents_[number];
  codec.frames.clear();
  char* to = codec.frames.room(size);
  if (::pread(file_.get(), to, size, static_cast<off_t>(offset)) != static_cast<ssize_t>(size))
    fail_errno("cannot read the temporary file of calls (TMPDIR chooses its folder)");
  std::string_view frames(to, size);
  chunk.for_each_list([&](auto& list) { codec.unpack(frames, list); });
}

}  // namespace hwtrace
