#pragma once

#include <map>

#include "flow/supplied_code.h"

namespace hwtrace::flow {

// What finding the code of the host, or of one guest, starts from.
class MachineFiles {
 public:
  MachineFiles(std::int32_t machine, const recording::Recording& of, const SuppliedCode& code);

  // The recorded one, from the mapping or else from the list of build ids.
  Bytes build_id_of(const recording::FileMapping& mapping) const;

  const std::int32_t id;
  const recording::Recording& recording;
  const SuppliedCode& supplied;
  const std::string root;  // empty if none was given
  const image::FileFinder finder;

 private:
  std::map<std::string_view, Bytes> build_ids_;
};

}  // namespace hwtrace::flow
