// What translated code, runtime.S and the recorder agree on. Macros, since the assembler reads it.
//
// Translated code keeps the outcomes of conditional branches in R11, below a leading 1, the newest
// in bit 0. A return to its caller counts as a taken one, as it does in a trace. The program's own
// R11 is in the thread's context, which GS points to.
#pragma once

// Offsets in a thread's context. The thread's own, in the order of their heat:
#define SOFT_RCX 0x00
#define SOFT_R11 0x08
#define SOFT_BITS 0x10     // the outcomes, while R11 holds the program's value
#define SOFT_SCRATCH 0x18  // a register borrowed to reach a RIP-relative operand
#define SOFT_PC 0x20       // the original address that runs next
#define SOFT_CURSOR 0x28   // where the next record goes
#define SOFT_LIMIT 0x30    // minus the cursor at which a time stamp is due
#define SOFT_SITE 0x38     // 32 bits: the offset of the Site that called the runtime
#define SOFT_FLUSHES 0x3c  // 32 bits: records of outcomes alone, until a stamp is due
#define SOFT_RAX 0x40
#define SOFT_RDX 0x48
#define SOFT_RSI 0x50
#define SOFT_RDI 0x58
#define SOFT_R8 0x60
#define SOFT_R10 0x68
#define SOFT_TABLE 0x70   // that of SOFT_MODE
#define SOFT_FLAGS 0x78   // as LAHF and SETO leave them in AX
#define SOFT_RESUME 0x80  // where the runtime goes back to
#define SOFT_NEXT 0x88    // the original address after the system call
#define SOFT_SEGMENT_END 0x90
#define SOFT_MAPPING_CALL 0x98  // the system call that may have changed code, else 0
#define SOFT_MODE 0xa0
#define SOFT_RETURNS_TOP 0xa8  // 8 bits: the index of the newest of SOFT_RETURNS
#define SOFT_SOURCE 0xa9  // 24 bits: the Origin of the last indirect branch that wrote no record
#define SOFT_SELF 0xb0
#define SOFT_BUDGET 0xb8   // bytes of records between two stamps
#define SOFT_SPINS 0xc0    // 32 bits: how often to poll for an answer before sleeping
#define SOFT_RSEQ 0xc8     // the address of the thread's rseq_cs field
#define SOFT_NO_RSEQ 0xd0  // stands in for that field in a thread that has none
#define SOFT_SYNCED 0xd8   // the cursor when all returns were last forgotten
#define SOFT_CACHE 0xe0    // its address
#define SOFT_MAGIC 0xe8
// Those that the recorder writes or polls too, a cache line each:
#define SOFT_SEED 0x100      // 32 bits: not 0 if there is new code since the last stamp
#define SOFT_REQUEST 0x140   // 32 bits, a futex: a reason, until the recorder has answered
#define SOFT_WAITING 0x148   // 32 bits
#define SOFT_BELL 0x180      // 32 bits, a futex: grows when there is work for the recorder
#define SOFT_SLEEPING 0x188  // 32 bits
#define SOFT_TAIL 0x1c0      // the first record that the recorder has not read

// Where in the cache the open calls return to, as many as a decoder remembers. It grows down from
// an entry that matches no return.
#define SOFT_RETURNS 0x200
#define SOFT_RETURNS_DEPTH 64

// The ring follows the context.
#define SOFT_RING 0x1000
#define SOFT_SEGMENT_SIZE 0x40000
#define SOFT_SEGMENTS 8
#define SOFT_RING_END (SOFT_RING + SOFT_SEGMENTS * SOFT_SEGMENT_SIZE)
// The ring was last in the recorder's core. Stores leave a CPU in order, so one that has to wait
// for its cache line holds up all of the program's: without a prefetch, tracing takes twice as
// long.
#define SOFT_PREFETCH 2048
#define SOFT_SYNC_PERIOD 0x8000  // bytes of records after which all returns are forgotten
#define SOFT_SEGMENT_SLACK 512   // more than is written past the limit

// A record is two words; the top byte of the second is its kind. In these the first holds the
// outcomes before the event, and the second an address:
#define SOFT_RECORD_JUMP 0  // or any indirect branch, where returns are matched in the target
#define SOFT_RECORD_RETURN 1
#define SOFT_RECORD_CALL 2           // a direct call, and its return address
#define SOFT_RECORD_INDIRECT_CALL 3  // its target
#define SOFT_RECORD_DIRECT_CALL 4    // its target, for sessions that need it
#define SOFT_RECORD_LINK 5           // the return address of one of these two, which follows
#define SOFT_RECORD_OUTCOMES 6       // no event
#define SOFT_RECORD_REPORT 7         // the offset of a Site that describes a branch
// In these the first holds the time, and the second the original address that runs next:
#define SOFT_RECORD_TIME 8
#define SOFT_RECORD_WAITED 9       // since the last stamp, for the recorder
#define SOFT_RECORD_RESUMED 10     // after a system call
#define SOFT_RECORD_NEW_CODE 0x40  // a flag on those three
// The others:
#define SOFT_RECORD_SYSCALL 11
#define SOFT_RECORD_END 12    // of the segment
#define SOFT_RECORD_SYNC 13   // all returns are forgotten, so a PSB may come; the next address
#define SOFT_RECORD_FRAME 14  // a timed function begins; RSP and the return address

// Offsets in the code cache, which the target cannot write. The runtime is at its start.
#define SOFT_SYSCALL_CLASSES 0x2100
#define SOFT_SYSCALL_COUNT 1024
#define SOFT_MARK_COUNT 0x2600     // 32 bits
#define SOFT_SECTION_COUNT 0x2604  // 32 bits
#define SOFT_SECTIONS 0x2608       // the restartable sequences, up to the tables
#define SOFT_TABLES 0x10000  // for each mode, from an address's low 16 bits to a chain of entries
#define SOFT_TABLE_SHIFT 19
#define SOFT_CACHE_SIZE 0x10000000
// The first word of a robust mutex, in which the kernel tells that the recorder has died.
#define SOFT_OWNER (SOFT_CACHE_SIZE - 8)

// Offsets in a Site.
#define SOFT_SITE_PC 24
#define SOFT_SITE_RECORD 32
#define SOFT_SITE_RESUME 40
#define SOFT_SITE_REASON 44
#define SOFT_SITE_MODE 45
#define SOFT_SITE_LENGTH 46
#define SOFT_SITE_WATCH 59
#define SOFT_WATCH_PLACE 1  // the mode may change here, and a return must not lead back to the old
#define SOFT_WATCH_CALL 2   // and a function begins whose calls are timed

// Why the runtime was called. From SOFT_REASON_LINK on, it asks the recorder.
#define SOFT_REASON_STAMP 0
#define SOFT_REASON_SYSCALL 1
#define SOFT_REASON_LINK 2      // a direct branch to code that is not translated
#define SOFT_REASON_MISS 3      // an indirect one
#define SOFT_REASON_STALE 4     // generated code failed its check
#define SOFT_REASON_TRIGGER 5   // tracing may start or stop here
#define SOFT_REASON_STEP 6      // the next instruction must run in its own place
#define SOFT_REASON_MAPPINGS 7  // see SOFT_MAPPING_CALL
#define SOFT_REASON_ROOM 8      // the ring is full
#define SOFT_REASON_ABORT 9     // a restartable sequence was preempted

#define SOFT_SYSCALL_PLAIN 0
#define SOFT_SYSCALL_STEPPED 1
#define SOFT_SYSCALL_MAPPINGS 2
#define SOFT_SYSCALL_MMAP 3  // as the last, if it maps code or replaces something
#define SOFT_SYSCALL_SIGRETURN 4

// Where the program's state is, at some instruction of the cache. Its next instruction:
#define SOFT_PC_MASK 7
#define SOFT_PC_FIXED 0         // the Mark's
#define SOFT_PC_LINEAR 1        // as far past the Mark's as the cache's is
#define SOFT_PC_IN_CONTEXT 2    // SOFT_PC
#define SOFT_PC_NEXT 3          // SOFT_NEXT
#define SOFT_PC_CALLING_SITE 4  // that of SOFT_SITE, whose branch is not yet reported
#define SOFT_PC_MARKED_SITE 5   // likewise, of the Site that the Mark names
// Outcomes that no record holds yet:
#define SOFT_BITS_MASK (3 << 3)
#define SOFT_BITS_IN_R11 (1 << 3)
#define SOFT_BITS_IN_CONTEXT (2 << 3)
#define SOFT_BITS_AT_CURSOR (3 << 3)
#define SOFT_THEN_TAKEN (1 << 5)  // and one more, which is not among them
#define SOFT_THEN_NOT_TAKEN (1 << 6)
// Its registers:
#define SOFT_R11_LIVE (1 << 7)
#define SOFT_RCX_SAVED (1 << 8)
#define SOFT_SCRATCH_SAVED (1 << 9)
#define SOFT_OTHERS_SAVED (1 << 10)
#define SOFT_FLAGS_SAVED (1 << 11)
// Special places:
#define SOFT_PLACE_MASK (7 << 12)
#define SOFT_BEFORE_SYSCALL (1 << 12)    // its record is written, but it has not run
#define SOFT_BEFORE_SIGRETURN (2 << 12)  // likewise, and the frame points to the runtime
#define SOFT_AFTER_SYSCALL (3 << 12)
#define SOFT_BAD_TARGET (4 << 12)  // the last branch is recorded, but would have faulted
#define SOFT_RETURNED (5 << 12)    // by a return that is not recorded
