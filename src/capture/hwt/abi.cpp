#include "capture/hwt/abi.h"

#include <cstddef>

#if __has_include(<sys/hwt.h>)
#include <sys/hwt.h>
#include <sys/ioccom.h>
#endif
#if __has_include(<amd64/pt/pt.h>)
#include <amd64/pt/pt.h>
#endif

namespace hwtrace::capture::hwt {

// The numbers of FreeBSD 15.0.
static_assert(alloc_request == 0x80404200 && start_request == 0x80104201);
static_assert(record_get_request == 0x80204203 && position_get_request == 0x80204204);
static_assert(set_config_request == 0x80204205);
static_assert(offsetof(Alloc, backend) == 32 && offsetof(Alloc, kqueue) == 48);
static_assert(sizeof(Record) == 1056 && offsetof(Record, image.address) == 1032);
static_assert(sizeof(PtConfig) == 72 && offsetof(PtConfig, ranges) == 24);
static_assert(sizeof(EtmConfig) == 816 && offsetof(EtmConfig, addresses) == 376);

#ifdef HWT_IOC_ALLOC
static_assert(alloc_request == HWT_IOC_ALLOC && start_request == HWT_IOC_START);
static_assert(record_get_request == HWT_IOC_RECORD_GET &&
              position_get_request == HWT_IOC_BUFPTR_GET);
static_assert(set_config_request == HWT_IOC_SET_CONFIG);
static_assert(sizeof(CpuSet) == sizeof(cpuset_t));
static_assert(int(Mode::thread) == HWT_MODE_THREAD && int(Mode::cpu) == HWT_MODE_CPU);
static_assert(offsetof(Alloc, mode) == offsetof(hwt_alloc, mode));
static_assert(offsetof(Alloc, pid) == offsetof(hwt_alloc, pid));
static_assert(offsetof(Alloc, cpus) == offsetof(hwt_alloc, cpu_map));
static_assert(offsetof(Alloc, cpus_size) == offsetof(hwt_alloc, cpusetsize));
static_assert(offsetof(Alloc, backend) == offsetof(hwt_alloc, backend_name));
static_assert(offsetof(Alloc, ident) == offsetof(hwt_alloc, ident));
static_assert(offsetof(Alloc, kqueue) == offsetof(hwt_alloc, kqueue_fd));
static_assert(offsetof(RecordGet, count) == offsetof(hwt_record_get, nentries));
static_assert(offsetof(RecordGet, wait) == offsetof(hwt_record_get, wait));
static_assert(offsetof(PositionGet, offset) == offsetof(hwt_bufptr_get, offset));
static_assert(offsetof(PositionGet, data) == offsetof(hwt_bufptr_get, data));
static_assert(offsetof(SetConfig, config) == offsetof(hwt_set_config, config));
static_assert(offsetof(SetConfig, size) == offsetof(hwt_set_config, config_size));
static_assert(offsetof(SetConfig, version) == offsetof(hwt_set_config, config_version));
static_assert(sizeof(Record) == sizeof(hwt_record_user_entry));
static_assert(offsetof(Record, image.path) == offsetof(hwt_record_user_entry, fullpath));
static_assert(offsetof(Record, image.base) == offsetof(hwt_record_user_entry, baseaddr));
static_assert(offsetof(Record, position.page) == offsetof(hwt_record_user_entry, curpage));
static_assert(offsetof(Record, position.offset) == offsetof(hwt_record_user_entry, offset));
static_assert(int(RecordType::executable) == HWT_RECORD_EXECUTABLE);
static_assert(int(RecordType::thread_create) == HWT_RECORD_THREAD_CREATE);
static_assert(int(RecordType::buffer) == HWT_RECORD_BUFFER);
#endif

#ifdef PT_IP_FILTER_MAX_RANGES
static_assert(sizeof(PtConfig) == sizeof(pt_cpu_config));
static_assert(offsetof(PtConfig, range_count) == offsetof(pt_cpu_config, nranges));
static_assert(offsetof(PtConfig, ranges) == offsetof(pt_cpu_config, ip_ranges));
static_assert(offsetof(PtConfig, periods) == offsetof(pt_cpu_config, mtc_freq));
#endif

}  // namespace hwtrace::capture::hwt
