/* The C interface for recording. It mirrors hwtrace/session.h and hwtrace/region.h, which have the
 * details. */
#pragma once

#include "hwtrace/hwtrace.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hwtrace_timing {
  HWTRACE_TIMING_COARSE,
  HWTRACE_TIMING_NONE,
  HWTRACE_TIMING_CYCLES
} hwtrace_timing;

/* Zero is each field's default. Lists end with NULL. Later releases only add fields at the end. */
typedef struct hwtrace_record_options {
  size_t size;        /* set it to sizeof(hwtrace_record_options) */
  const char* source; /* NULL: "auto" */
  const char* output; /* NULL: no file, only rings */
  const char* const* command;
  int32_t pid;
  int32_t vm;
  const char* cpus; /* "0-3,8" or "all" */
  int32_t domain;
  int user, kernel;
  const char* comm;
  uint64_t cr3;
  hwtrace_timing timing;
  int no_return_compression, no_branches;
  const char* const* filters;
  const char* const* stop_in;
  const char* const* start_at;
  const char* const* stop_at;
  const char* const* snapshot_at;
  uint64_t ring_size, buffer_size; /* bytes */
  uint64_t slower_than, duration;  /* nanoseconds */
} hwtrace_record_options;

typedef struct hwtrace_session_state {
  int tracing;
  int exit_status; /* of the target: 128 + signal if it was killed, -1 if it has not ended */
  uint64_t file_size, trace_size, buffer_count, snapshots, losses;
} hwtrace_session_state;

typedef struct hwtrace_buffer {
  int32_t pid, tid, cpu; /* -1 for those that do not apply */
  const uint8_t* ring;
  uint64_t size;
  uint64_t position; /* bytes ever written; the next goes to position % size */
} hwtrace_buffer;

typedef enum hwtrace_sideband_kind {
  HWTRACE_SIDEBAND_OTHER,
  HWTRACE_SIDEBAND_FORK,
  HWTRACE_SIDEBAND_EXIT,
  HWTRACE_SIDEBAND_NAME,
  HWTRACE_SIDEBAND_EXEC,
  HWTRACE_SIDEBAND_MAPPING,
  HWTRACE_SIDEBAND_CODE,
  HWTRACE_SIDEBAND_SWITCH_IN,
  HWTRACE_SIDEBAND_SWITCH_OUT,
  HWTRACE_SIDEBAND_LOST
} hwtrace_sideband_kind;

typedef struct hwtrace_sideband {
  hwtrace_sideband_kind kind;
  int32_t pid, tid, cpu;
  uint64_t time;                     /* nanoseconds */
  uint64_t start, size, file_offset; /* of a mapping or of code */
  const char* text;                  /* the name or the path; else "" */
  const uint8_t* code;
} hwtrace_sideband;

/* What a callback gets is valid during the call. It returns 0 to go on. */
typedef int (*hwtrace_buffer_callback)(const hwtrace_buffer* buffer, void* context);
typedef int (*hwtrace_sideband_callback)(const hwtrace_sideband* record, void* context);

typedef struct hwtrace_session hwtrace_session;

HWTRACE_API hwtrace_session* hwtrace_session_start(const hwtrace_record_options* options,
                                                   hwtrace_error* error);
/* Returns 1 once the session has ended, 0 after the timeout. */
HWTRACE_API int hwtrace_session_wait(hwtrace_session* session, unsigned milliseconds);
HWTRACE_API void hwtrace_session_request_snapshot(hwtrace_session* session);
HWTRACE_API hwtrace_status hwtrace_session_get_state(const hwtrace_session* session,
                                                     hwtrace_session_state* state,
                                                     hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_session_buffers(const hwtrace_session* session,
                                                   hwtrace_buffer_callback callback, void* context,
                                                   hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_session_take_records(hwtrace_session* session,
                                                        hwtrace_sideband_callback callback,
                                                        void* context, hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_session_finish(hwtrace_session* session, hwtrace_error* error);
HWTRACE_API void hwtrace_session_free(hwtrace_session* session);

typedef struct hwtrace_region hwtrace_region;

/* Records this process until hwtrace_region_end(), which frees the region. */
HWTRACE_API hwtrace_region* hwtrace_region_begin(const hwtrace_record_options* options,
                                                 hwtrace_error* error);
HWTRACE_API void hwtrace_region_request_snapshot(hwtrace_region* region);
HWTRACE_API hwtrace_status hwtrace_region_end(hwtrace_region* region, hwtrace_error* error);

#ifdef __cplusplus
}
#endif
