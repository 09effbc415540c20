#pragma once

#include <map>
#include <mutex>
#include <string>

#include "hwtrace/read_options.h"
#include "hwtrace/types.h"

namespace hwtrace::image {

inline constexpr std::uint64_t page_size = 4096;

// Where a mapping's bytes come from. Safe to use from several threads.
class Code {
 public:
  virtual ~Code() = default;

  // Some bytes from `offset` on, valid as long as this lives; empty if there are none.
  virtual Bytes bytes_at(std::uint64_t offset) const = 0;
  // Why bytes_at() gave nothing, and the option that supplies it.
  virtual std::string why_missing() const;
};

class MemoryCode final : public Code {
 public:
  explicit MemoryCode(Bytes bytes) : bytes_(bytes) {}

  Bytes bytes_at(std::uint64_t offset) const override {
    return offset < bytes_.size() ? bytes_.subspan(offset) : Bytes{};
  }

 private:
  Bytes bytes_;
};

class MissingCode final : public Code {
 public:
  explicit MissingCode(std::string why) : why_(std::move(why)) {}

  Bytes bytes_at(std::uint64_t /*offset*/) const override { return {}; }
  std::string why_missing() const override { return why_; }

 private:
  std::string why_;
};

// Asks the library's caller, page by page. Offsets are run-time addresses.
class CallbackCode final : public Code {
 public:
  explicit CallbackCode(CodeReader reader) : reader_(std::move(reader)) {}

  Bytes bytes_at(std::uint64_t address) const override;
  std::string why_missing() const override;

 private:
  CodeReader reader_;
  mutable std::mutex mutex_;
  mutable std::map<Address, std::vector<std::uint8_t>> pages_;
};

}  // namespace hwtrace::image
