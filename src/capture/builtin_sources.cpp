#include "capture/hwt/hwt_source.h"
#include "capture/perf/perf_source.h"
#include "capture/qemu/qemu_source.h"
#include "capture/simple_pt/simple_pt_source.h"
#include "capture/soft/soft_source.h"
#include "capture/step/step_source.h"
#include "capture/xen/xen_source.h"
#include "hwtrace/source.h"

namespace hwtrace {

std::vector<SourceType> builtin_sources() {
  std::vector<SourceType> sources;
#if defined(__linux__)
  sources.push_back(capture::perf_source());
  sources.push_back(capture::simple_pt_source());
#endif
#if defined(__linux__) && defined(__x86_64__)
  sources.push_back(capture::soft_source());
  sources.push_back(capture::step_source());
  sources.push_back(capture::qemu_source());
  sources.push_back(capture::xen_source());
#endif
  sources.push_back(capture::hwt_source());
  return sources;
}

}  // namespace hwtrace
