#include "recording/stored_file.h"

#include <algorithm>
#include <utility>

#include "base/bytes.h"

namespace hwtrace::recording {
namespace {

constexpr std::size_t stored_piece_size = 56 << 10;
constexpr std::size_t max_stored_path = 4095;

struct StoredPiece {  // then the path, then the bytes
  std::uint64_t file_size = 0;
  std::uint64_t offset = 0;
  std::int32_t machine = 0;
  std::uint16_t path_size = 0;
  std::uint16_t size = 0;
};

}  // namespace

void store_file(std::int32_t machine, std::string_view path, Bytes content,
                const std::function<void(sideband::Private)>& write) {
  path = path.substr(0, max_stored_path);
  for (std::size_t offset = 0; offset < content.size(); offset += stored_piece_size) {
    const Bytes bytes =
        content.subspan(offset, std::min(stored_piece_size, content.size() - offset));
    const StoredPiece piece{content.size(), offset, machine,
                            static_cast<std::uint16_t>(path.size()),
                            static_cast<std::uint16_t>(bytes.size())};
    sideband::Private record{.kind = stored_file_kind};
    for (const Bytes part : {bytes_of(piece), text_bytes(path), bytes}) {
      record.body.append_range(part);
    }
    write(std::move(record));
  }
}

void collect_stored_files(Recording& recording) {
  std::map<std::pair<std::int32_t, std::string_view>, Rope> partial;
  std::erase_if(recording.private_records, [&](const PrivateRecord& record) {
    if (record.kind != stored_file_kind || record.body.size() < sizeof(StoredPiece)) return false;
    const auto piece = load<StoredPiece>(record.body.data());
    const std::string_view rest = as_text(record.body.subspan(sizeof piece));
    if (rest.size() < std::size_t{piece.path_size} + piece.size) return true;
    const std::string_view path = rest.substr(0, piece.path_size);
    Rope& content = partial[{piece.machine, path}];
    if (piece.offset == 0) content = {};
    if (piece.offset == content.size())
      content.append(text_bytes(rest.substr(piece.path_size, piece.size)));
    if (content.size() == piece.file_size) {
      recording.files.push_back({piece.machine, path, std::exchange(content, {})});
    }
    return true;
  });
}

}  // namespace hwtrace::recording
