/* The C interface for reading traces. It mirrors hwtrace/decoder.h, which has the details.
 * There is no global state: objects that are not shared can be used on different threads. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "hwtrace/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hwtrace_status {
  HWTRACE_OK = 0,
  HWTRACE_FAILED = 1,  /* the input cannot be read, or the job cannot be done */
  HWTRACE_MISUSED = 2, /* the call is wrong, whatever the input holds */
  HWTRACE_STOPPED = 3  /* a callback returned a value other than 0 */
} hwtrace_status;

/* Each function that can fail takes one last. It may be NULL. */
typedef struct hwtrace_error {
  hwtrace_status status;
  char message[512]; /* one line: the cause, then the fix */
} hwtrace_error;

#define HWTRACE_NO_ADDRESS UINT64_C(0x8000000000000000)

typedef enum hwtrace_branch {
  HWTRACE_NO_BRANCH,
  HWTRACE_CONDITIONAL,
  HWTRACE_JUMP,
  HWTRACE_INDIRECT_JUMP,
  HWTRACE_CALL,
  HWTRACE_INDIRECT_CALL,
  HWTRACE_RETURN,
  HWTRACE_SYSCALL,
  HWTRACE_FAR_CALL,
  HWTRACE_FAR_JUMP,
  HWTRACE_FAR_RETURN,
  HWTRACE_VM_ENTRY
} hwtrace_branch;

typedef struct hwtrace_thread {
  int32_t machine, vcpu, cpu, pid, tid; /* -1 if unknown; machine 0 is the host */
  const char* comm;
} hwtrace_thread;

typedef struct hwtrace_block {
  uint64_t start, last, end; /* its first instruction, its last, and the address after that */
  uint64_t target;           /* where control went next, or HWTRACE_NO_ADDRESS */
  uint64_t time;             /* nanoseconds */
  const uint8_t* instruction_sizes;
  uint32_t instruction_count;
  hwtrace_branch branch;
  int taken;
  const void* place; /* for hwtrace_block_symbol() and hwtrace_block_module() */
} hwtrace_block;

/* The fields are those of hwtrace::Event. The two names are static strings. */
typedef struct hwtrace_event {
  const char* kind;   /* "enabled", "gap", "ptwrite"... */
  const char* reason; /* of a gap: "overflow", "code_missing"... */
  uint64_t at, to, value, time, offset;
  uint32_t detail;
} hwtrace_event;

typedef struct hwtrace_edge {
  uint64_t from, to, count;
} hwtrace_edge;

/* The fields are those of hwtrace::CallRecord. */
typedef struct hwtrace_call {
  int32_t machine, vcpu, pid, tid;
  uint32_t stack, depth;
  const char* symbol;
  const char* module;
  uint64_t start, duration, instructions;
  int is_tail_call, is_uncertain, is_whole;
} hwtrace_call;

/* Any callback may be NULL, and stops the decoding by returning a value other than 0. What it is
 * given is valid until it returns. */
typedef struct hwtrace_visitor {
  void* user;
  int (*on_thread)(void* user, const hwtrace_thread* thread);
  int (*on_block)(void* user, const hwtrace_block* block);
  int (*on_event)(void* user, const hwtrace_event* event);
} hwtrace_visitor;

/* Like snprintf(), these write at most `size` bytes with the NUL, and return the whole length. */
HWTRACE_API size_t hwtrace_block_symbol(const hwtrace_block* block, char* name, size_t size);
HWTRACE_API size_t hwtrace_block_module(const hwtrace_block* block, char* path, size_t size);

/* Options: where the code is, and which part of a recording to decode. Wherever they are taken,
 * NULL means none, and they can be freed right after. */
typedef struct hwtrace_options hwtrace_options;

/* Copies the code at `address` to `to`, and returns how many bytes there are. It is asked once for
 * each 4 KiB page. */
typedef size_t (*hwtrace_code_reader)(void* user, uint64_t address, uint8_t* to, size_t size);

HWTRACE_API hwtrace_options* hwtrace_options_new(void); /* NULL if memory is short */
HWTRACE_API void hwtrace_options_free(hwtrace_options* options);
/* `base` is HWTRACE_NO_ADDRESS for the addresses that the file itself names. */
HWTRACE_API hwtrace_status hwtrace_options_add_elf(hwtrace_options* options, const char* path,
                                                   uint64_t base, hwtrace_error* error);
/* `code` is not copied: it must outlive what is opened with these options. */
HWTRACE_API hwtrace_status hwtrace_options_add_code(hwtrace_options* options, uint64_t address,
                                                    const void* code, size_t size,
                                                    hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_options_set_code_reader(hwtrace_options* options,
                                                           hwtrace_code_reader reader, void* user,
                                                           hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_options_set_sysroot(hwtrace_options* options, const char* folder,
                                                       hwtrace_error* error);
/* An address range that the trace unit was set to trace, both ends included. */
HWTRACE_API hwtrace_status hwtrace_options_add_filter(hwtrace_options* options, uint64_t first,
                                                      uint64_t last, hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_options_select_pid(hwtrace_options* options, int32_t pid,
                                                      hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_options_select_tid(hwtrace_options* options, int32_t tid,
                                                      hwtrace_error* error);
HWTRACE_API void hwtrace_options_select_time(hwtrace_options* options, uint64_t from, uint64_t to);
HWTRACE_API void hwtrace_options_set_cpu(hwtrace_options* options, unsigned family, unsigned model,
                                         unsigned stepping);
HWTRACE_API void hwtrace_options_set_threads(hwtrace_options* options, unsigned threads);

/* A recording of any kind that the hwtrace command reads. Several threads can share one. */
typedef struct hwtrace_trace hwtrace_trace;

HWTRACE_API hwtrace_trace* hwtrace_trace_open(const char* path, const hwtrace_options* options,
                                              hwtrace_error* error);
/* `bytes` is not copied: it must outlive the trace. */
HWTRACE_API hwtrace_trace* hwtrace_trace_open_buffer(const void* bytes, size_t size,
                                                     const hwtrace_options* options,
                                                     hwtrace_error* error);
HWTRACE_API void hwtrace_trace_close(hwtrace_trace* trace);
HWTRACE_API hwtrace_status hwtrace_trace_visit(const hwtrace_trace* trace,
                                               const hwtrace_visitor* visitor,
                                               hwtrace_error* error);
/* In order of entry. `on_call` may be called on another thread, but on one at a time. */
HWTRACE_API hwtrace_status hwtrace_trace_visit_calls(const hwtrace_trace* trace,
                                                     int (*on_call)(void* user,
                                                                    const hwtrace_call* call),
                                                     void* user, hwtrace_error* error);
/* Release `*edges` with free(). */
HWTRACE_API hwtrace_status hwtrace_trace_count_edges(const hwtrace_trace* trace,
                                                     hwtrace_edge** edges, size_t* count,
                                                     hwtrace_error* error);

/* Decodes raw Intel PT buffers of one program, and gets faster as it sees more of them. */
typedef struct hwtrace_decoder hwtrace_decoder;

HWTRACE_API hwtrace_decoder* hwtrace_decoder_new(const hwtrace_options* options,
                                                 hwtrace_error* error);
/* With the code of a recording, which can be closed afterwards. */
HWTRACE_API hwtrace_decoder* hwtrace_decoder_new_like(const hwtrace_trace* trace,
                                                      hwtrace_error* error);
HWTRACE_API void hwtrace_decoder_free(hwtrace_decoder* decoder);
HWTRACE_API hwtrace_status hwtrace_decoder_visit(hwtrace_decoder* decoder, const void* trace,
                                                 size_t size, const hwtrace_visitor* visitor,
                                                 hwtrace_error* error);
/* `*edges` belongs to the decoder, and is valid until its next call. */
HWTRACE_API hwtrace_status hwtrace_decoder_count_edges(hwtrace_decoder* decoder, const void* trace,
                                                       size_t size, const hwtrace_edge** edges,
                                                       size_t* count, hwtrace_error* error);
HWTRACE_API hwtrace_status hwtrace_decoder_fill_afl_map(hwtrace_decoder* decoder, const void* trace,
                                                        size_t size, uint8_t* map, size_t map_size,
                                                        hwtrace_error* error);
/* How many gaps the last count or fill met. If any, and `first` is not NULL, it gets the first. */
HWTRACE_API uint64_t hwtrace_decoder_gaps(const hwtrace_decoder* decoder, hwtrace_event* first);

#ifdef __cplusplus
}
#endif
