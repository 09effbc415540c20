#include "pt/errata.h"

#include <algorithm>
#include <initializer_list>

namespace hwtrace::pt {

Errata errata_of(const std::optional<CpuModel>& cpu) {
  if (!cpu) return {};
  const auto is = [&](unsigned family, std::initializer_list<unsigned> models) {
    return cpu->family == family && std::ranges::contains(models, cpu->model);
  };
  const bool broadwell = is(6, {0x3d, 0x47, 0x4f, 0x56});
  const bool skylake_client = is(6, {0x4e, 0x5e, 0x8e, 0x9e, 0xa5, 0xa6});
  const bool server = is(6, {0x55, 0x6a, 0x6c, 0x8f, 0xcf, 0xad, 0xae}) || is(0x13, {1});
  const bool later_client = is(6, {0x66, 0x7d, 0x7e, 0x8c, 0x8d, 0xa7, 0xa8, 0x97, 0x9a, 0xaa,
                                   0xac, 0xb5, 0xb7, 0xba, 0xbd, 0xbf, 0xc5, 0xc6, 0xcc, 0xd5}) ||
                            is(0x12, {1, 3});
  return {.bdm64 = broadwell,
          .skd007 = skylake_client,
          .skd022 = skylake_client || server || later_client,
          .skl168 = skylake_client,
          .skz84 = server};
}

}  // namespace hwtrace::pt
