#include "capture/hwt/abi.h"

#include <cstddef>

#if __has_include(<sys/hwt.h>)
#include <sys/hwt.h>
#include <sys/ioccom.h>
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
static_assert(offsetof(Alloc, cpus) == offsetof(hwt_alloc, cpu_map));
static_assert(offsetof(Alloc, ident) == offsetof(hwt_alloc, ident));
static_assert(offsetof(SetConfig, version) == offsetof(hwt_set_config, config_version));
static_assert(sizeof(Record) == sizeof(hwt_record_user_entry));
static_assert(offsetof(Record, image.base) == offsetof(hwt_record_user_entry, baseaddr));
static_assert(offsetof(Record, position.offset) == offsetof(hwt_record_user_entry, offset));
static_assert(static_cast<int>(RecordType::executable) == HWT_RECORD_EXECUTABLE);
static_assert(static_cast<int>(RecordType::buffer) == HWT_RECORD_BUFFER);
#endif

}  // namespace hwtrace::capture::hwt
