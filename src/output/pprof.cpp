#include <zlib.h>

#include <protozero/pbf_writer.hpp>

#include "base/fail.h"
#include "output/profile.h"

namespace hwtrace::output {
namespace {

using analysis::Profile;
using protozero::pbf_writer;

// Field numbers of pprof's profile.proto.
namespace pprof {
enum : protozero::pbf_tag_type {
  sample_type = 1,
  sample,
  mapping,
  location,
  function,
  string_table,
  default_sample_type = 14
};
enum : protozero::pbf_tag_type { type = 1, unit };
enum : protozero::pbf_tag_type { location_ids = 1, values };
enum : protozero::pbf_tag_type { id = 1, mapping_file = 5, has_functions = 7 };
enum : protozero::pbf_tag_type { mapping_id = 2, line = 4 };
enum : protozero::pbf_tag_type { function_id = 1 };
enum : protozero::pbf_tag_type { name = 2 };
}  // namespace pprof

class GzipStream {
 public:
  explicit GzipStream(Output& out) : out_(out) {
    constexpr int gzip_window_bits = 15 + 16;
    if (deflateInit2(&stream_, Z_BEST_SPEED, Z_DEFLATED, gzip_window_bits, 8, Z_DEFAULT_STRATEGY) !=
        Z_OK) {
      fail("cannot start compression: out of memory");
    }
  }
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() { deflateEnd(&stream_); }

  // Empties `bytes`.
  void write(std::string& bytes, bool is_last) {
    stream_.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_in = static_cast<uInt>(bytes.size());
    do {
      stream_.next_out = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_out = static_cast<uInt>(packed_.size());
      deflate(&stream_, is_last ? Z_FINISH : Z_NO_FLUSH);
      out_.write({packed_.data(), packed_.size() - stream_.avail_out});
    } while (stream_.avail_out == 0);
    bytes.clear();
  }

 private:
  Output& out_;
  z_stream stream_{};
  std::string packed_ = std::string(chunk_size, '\0');
};

class PprofWriter {
 public:
  PprofWriter(const Profile& profile, Output& out)
      : profile_(profile), ranks_(profile.ranks()), gzip_(out) {
    add_string("");
  }

  void add_sample_types(Measure by) {
    const auto add = [&](const char* type, const char* unit) {
      const std::int64_t type_index = add_string(type);
      const std::int64_t unit_index = add_string(unit);
      pbf_writer value_type(message_, pprof::sample_type);
      value_type.add_int64(pprof::type, type_index);
      value_type.add_int64(pprof::unit, unit_index);
      return type_index;
    };
    add("calls", "count");
    const std::int64_t instructions = add("instructions", "count");
    const std::int64_t time = profile_.timed ? add("time", "nanoseconds") : instructions;
    message_.add_int64(pprof::default_sample_type, by == Measure::time ? time : instructions);
  }

  // A function and its one location both have its rank plus one as their id.
  void add_functions() {
    std::vector<const Profile::Function*> ranked(ranks_.size());
    for (std::size_t i = 0; i < ranks_.size(); ++i) ranked[ranks_[i]] = &profile_.functions[i];
    for (std::uint64_t id = 1; id <= ranked.size(); ++id) {
      const std::int64_t name = add_string(ranked[id - 1]->name);
      const std::uint64_t mapping = mapping_of(ranked[id - 1]->module);
      {
        pbf_writer function(message_, pprof::function);
        function.add_uint64(pprof::id, id);
        function.add_int64(pprof::name, name);
      }
      pbf_writer location(message_, pprof::location);
      location.add_uint64(pprof::id, id);
      location.add_uint64(pprof::mapping_id, mapping);
      pbf_writer(location, pprof::line).add_uint64(pprof::function_id, id);
    }
  }

  void add_samples() {
    std::vector<std::uint32_t> path;
    const auto enter = [&](std::span<const std::uint32_t> alone) {
      const analysis::CallTree::Node& node = profile_.tree.nodes[alone[0]];
      path.push_back(ranks_[node.function] + 1);
      const std::uint64_t values[] = {node.calls, node.self.instructions, node.self.time};
      {
        pbf_writer sample(message_, pprof::sample);
        sample.add_packed_uint32(pprof::location_ids, path.rbegin(), path.rend());
        sample.add_packed_uint64(pprof::values, values, values + (profile_.timed ? 3 : 2));
      }
      if (bytes_.size() >= chunk_size) gzip_.write(bytes_, false);
      return true;
    };
    profile_.tree.walk(ranks_, enter, [&](std::uint32_t) { path.pop_back(); });
    gzip_.write(bytes_, true);
  }

 private:
  std::int64_t add_string(std::string_view text) {
    message_.add_string(pprof::string_table, printable(text));
    return strings_++;
  }

  std::uint64_t mapping_of(const std::string& module) {
    if (module.empty()) return 0;
    const auto [entry, is_new] = mappings_.try_emplace(module, mappings_.size() + 1);
    if (!is_new) return entry->second;
    const std::int64_t file = add_string(module);
    pbf_writer mapping(message_, pprof::mapping);
    mapping.add_uint64(pprof::id, entry->second);
    mapping.add_int64(pprof::mapping_file, file);
    mapping.add_bool(pprof::has_functions, true);
    return entry->second;
  }

  const Profile& profile_;
  std::vector<std::uint32_t> ranks_;
  GzipStream gzip_;
  std::string bytes_;
  pbf_writer message_{bytes_};
  std::int64_t strings_ = 0;
  std::map<std::string, std::uint64_t> mappings_;
};

}  // namespace

void write_pprof(const Profile& profile, Measure by, Output& out) {
  PprofWriter writer(profile, out);
  writer.add_sample_types(by);
  writer.add_functions();
  writer.add_samples();
}

}  // namespace hwtrace::output
