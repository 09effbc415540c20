// The part of the software source that runs inside the target. The recorder copies it to the start
// of each code cache. It uses no stack, and may be interrupted anywhere: each STATE line says where
// the program's registers are from there on.
#include "capture/soft/layout.h"

#define SYS_rt_sigreturn 15
#define SYS_madvise 28
#define SYS_futex 202
#define FUTEX_WAIT 0
#define FUTEX_WAKE 1
#define FUTEX_OWNER_DIED 0x40000000
#define MADV_REMOVE 9
#define PROT_EXEC 4
#define MAP_FIXED 0x10
#define UCONTEXT_RIP 168

#define FLUSHES_PER_STAMP 16
#define ALL_SAVED (SOFT_RCX_SAVED | SOFT_OTHERS_SAVED | SOFT_FLAGS_SAVED)
#define AT_SITE (SOFT_PC_CALLING_SITE | SOFT_BITS_IN_R11)
#define DISPATCHING (SOFT_PC_IN_CONTEXT | SOFT_RCX_SAVED)
#define INSIDE (SOFT_PC_IN_CONTEXT | ALL_SAVED)

  .intel_syntax noprefix

.macro PUBLIC name
  .globl hwtrace_soft_\name
  .hidden hwtrace_soft_\name
hwtrace_soft_\name:
.endm

.macro STATE flags
.Lstate\@:
  .subsection 1
  .long .Lstate\@ - .Lbase, \flags
  .subsection 0
.endm

.macro SAVE state
  mov gs:[SOFT_RAX], rax
  mov gs:[SOFT_RDX], rdx
  mov gs:[SOFT_RSI], rsi
  mov gs:[SOFT_RDI], rdi
  mov gs:[SOFT_R8], r8
  mov gs:[SOFT_R10], r10
  STATE (\state|SOFT_RCX_SAVED|SOFT_OTHERS_SAVED)
  lahf
  seto al
  mov gs:[SOFT_FLAGS], rax
  STATE (\state|ALL_SAVED)
.endm

// All but RCX and R11.
.macro RESTORE
  mov rax, gs:[SOFT_FLAGS]
  add al, 0x7f
  sahf
  mov rax, gs:[SOFT_RAX]
  mov rdx, gs:[SOFT_RDX]
  mov rsi, gs:[SOFT_RSI]
  mov rdi, gs:[SOFT_RDI]
  mov r8, gs:[SOFT_R8]
  mov r10, gs:[SOFT_R10]
.endm

// Writes a record with the time at RDI, and commits all up to its end. Its kind is in R10.
.macro STAMP
  rdtsc
  cmp dword ptr gs:[SOFT_SEED], 0
  je .Lstamp\@
  xor eax, eax
  xchg eax, gs:[SOFT_SEED]
  lfence
  rdtsc
  or r10d, SOFT_RECORD_NEW_CODE
.Lstamp\@:
  prefetchw [rdi + SOFT_PREFETCH]
  mov [rdi], eax
  mov [rdi + 4], edx
  mov rax, gs:[SOFT_PC]
  mov [rdi + 8], rax
  mov [rdi + 15], r10b
  add rdi, 16
  mov gs:[SOFT_CURSOR], rdi
.endm

.macro STAMP_AS kind
  mov rdi, gs:[SOFT_CURSOR]
  mov r10d, \kind
  STAMP
.endm

.macro RECORD_SYSCALL
  mov rdi, gs:[SOFT_CURSOR]
  mov byte ptr [rdi + 15], SOFT_RECORD_SYSCALL
  add rdi, 16
  mov gs:[SOFT_CURSOR], rdi
.endm

// Makes a restartable sequence start again, as preemption does. Other threads can also run during a
// system call, but the kernel does not expect one inside a sequence and may leave rseq_cs alone.
.macro ABORT_SEQUENCE
  mov rax, gs:[SOFT_RSEQ]
  mov qword ptr [rax], 0
.endm

.macro FUTEX word, operation
  ABORT_SEQUENCE
  mov rdi, gs:[SOFT_SELF]
  add rdi, \word
  mov esi, \operation
  mov eax, SYS_futex
  syscall
.endm

.macro RING_BELL
  lock inc dword ptr gs:[SOFT_BELL]
  cmp dword ptr gs:[SOFT_SLEEPING], 0
  je .Lawake\@
  mov edx, 1
  FUTEX SOFT_BELL, FUTEX_WAKE
.Lawake\@:
.endm

  .section .rodata.hwtrace_soft, "a"
  .subsection 1
  .balign 4
PUBLIC states
  .subsection 0
  .balign 64
PUBLIC runtime
.Lbase:

// From a Site, when R11 is nearly full.
PUBLIC flush
  STATE (AT_SITE)
  mov gs:[SOFT_RCX], rcx
  STATE (AT_SITE|SOFT_RCX_SAVED)
  mov ecx, gs:[SOFT_FLUSHES]
  jrcxz .Lflush_with_stamp
  lea ecx, [rcx - 1]
  mov gs:[SOFT_FLUSHES], ecx
  mov rcx, gs:[SOFT_CURSOR]
  mov [rcx], r11
  STATE (SOFT_PC_CALLING_SITE|SOFT_BITS_AT_CURSOR|SOFT_RCX_SAVED)
  prefetchw [rcx + SOFT_PREFETCH]
  mov byte ptr [rcx + 15], SOFT_RECORD_OUTCOMES
  lea rcx, [rcx + 16]
  mov gs:[SOFT_CURSOR], rcx
  STATE (SOFT_PC_CALLING_SITE|SOFT_RCX_SAVED)
  mov r11, gs:[SOFT_LIMIT]
  lea rcx, [rcx + r11]
  mov r11d, 1
  jrcxz .Lflush_with_stamp
  jmp .Lflushed
.Lflush_with_stamp:
  STATE (AT_SITE|SOFT_RCX_SAVED)
  jmp .Lsite_with_rcx_saved
.Lflushed:
  STATE (SOFT_PC_CALLING_SITE|SOFT_RCX_SAVED)
  mov ecx, gs:[SOFT_SITE]
  lea r11, [rip + .Lbase + SOFT_SITE_RESUME + 4]
  lea r11, [r11 + rcx]
  movsxd rcx, dword ptr [r11 - 4]
  lea rcx, [r11 + rcx]
  mov gs:[SOFT_RESUME], rcx
  mov rcx, gs:[SOFT_RCX]
  mov r11d, 1
  jmp qword ptr gs:[SOFT_RESUME]

// From any other Site.
PUBLIC site
  STATE (AT_SITE)
  mov gs:[SOFT_RCX], rcx
.Lsite_with_rcx_saved:
  STATE (AT_SITE|SOFT_RCX_SAVED)
  SAVE AT_SITE
  mov esi, gs:[SOFT_SITE]
  lea rax, [rip + .Lbase]
  add rsi, rax
  mov rax, [rsi + SOFT_SITE_PC]
  mov gs:[SOFT_PC], rax
  movzx eax, byte ptr [rsi + SOFT_SITE_MODE]
  mov gs:[SOFT_MODE], rax
  movsxd rax, dword ptr [rsi + SOFT_SITE_RESUME]
  lea rax, [rsi + rax + SOFT_SITE_RESUME + 4]
  mov gs:[SOFT_RESUME], rax
  mov rdi, gs:[SOFT_CURSOR]
  cmp byte ptr [rsi + SOFT_SITE_WATCH], SOFT_WATCH_PLACE
  jb .Lrecord_site
  mov qword ptr gs:[SOFT_SYNCED], 0
  je .Lrecord_site
  mov [rdi], rsp
  mov rax, [rsp]
  mov [rdi + 8], rax
  mov byte ptr [rdi + 15], SOFT_RECORD_FRAME
  add rdi, 16
.Lrecord_site:
  mov [rdi], r11
  mov rax, [rsi + SOFT_SITE_RECORD]
  mov [rdi + 8], rax
  add rdi, 16
  mov r10d, SOFT_RECORD_TIME
  STAMP
  STATE (INSIDE)
  movzx r8d, byte ptr [rsi + SOFT_SITE_REASON]
  cmp r8d, SOFT_REASON_SYSCALL
  je .Lsyscall
.Lserve:  // the reason is in R8
  cmp r8d, SOFT_REASON_LINK
  jb .Lrenew
  jmp .Lask

// From a return that does not go to the newest open call.
PUBLIC unmatched
  STATE (DISPATCHING|SOFT_BITS_IN_R11|SOFT_RETURNED)
  mov rcx, gs:[SOFT_PC]
  mov [rsp - 8], rcx
  mov byte ptr gs:[SOFT_RETURNS_TOP], SOFT_RETURNS_DEPTH
  mov rcx, gs:[SOFT_MODE]
  jrcxz .Lrecord_return
  jmp .Ldispatch
.Lrecord_return:
  mov rcx, gs:[SOFT_CURSOR]
  mov [rcx], r11
  STATE (DISPATCHING|SOFT_BITS_AT_CURSOR|SOFT_RETURNED)
  prefetchw [rcx + SOFT_PREFETCH]
  mov r11, gs:[SOFT_PC]
  mov [rcx + 8], r11
  mov r11d, gs:[SOFT_SOURCE]
  mov [rcx + 16], r11d
  mov byte ptr [rcx + 15], SOFT_RECORD_RETURN
  lea rcx, [rcx + 16]
  mov gs:[SOFT_CURSOR], rcx
  STATE (DISPATCHING)
  mov r11, gs:[SOFT_LIMIT]
  lea rcx, [rcx + r11]
  jrcxz .Lstamp_due
  jmp .Ldispatch

// From an indirect branch, when a stamp is due.
PUBLIC stamp
.Lstamp_due:
  STATE (DISPATCHING)
  mov ecx, SOFT_REASON_STAMP
  jmp .Lfrom_branch

// The end of each chain of entries.
PUBLIC miss
  mov ecx, SOFT_REASON_MISS
.Lfrom_branch:
  SAVE SOFT_PC_IN_CONTEXT
  mov r8d, ecx
  mov rcx, gs:[SOFT_PC]
  mov rax, rcx
  sar rax, 47
  inc rax
  cmp rax, 1
  jbe .Lcanonical
  STATE (INSIDE|SOFT_BAD_TARGET)
  mov al, [rcx]  // faults as the branch itself would have
.Lcanonical:
  STATE (INSIDE)
  STAMP_AS SOFT_RECORD_TIME
  lea rax, [rip + .Ldispatch]
  mov gs:[SOFT_RESUME], rax
  jmp .Lserve

// The recorder starts a thread here.
PUBLIC enter
  STATE (DISPATCHING)
  SAVE SOFT_PC_IN_CONTEXT
  STAMP_AS SOFT_RECORD_WAITED
.Lrenew:  // makes room for the records up to the next stamp
  mov rax, gs:[SOFT_MODE]
  shl rax, SOFT_TABLE_SHIFT
  lea rdx, [rip + .Lbase + SOFT_TABLES]
  add rax, rdx
  mov gs:[SOFT_TABLE], rax
  mov rdi, gs:[SOFT_CURSOR]
  mov rax, rdi
  sub rax, gs:[SOFT_SYNCED]
  cmp rax, SOFT_SYNC_PERIOD
  jb .Lsynced
  mov byte ptr gs:[SOFT_RETURNS_TOP], SOFT_RETURNS_DEPTH
  mov rax, gs:[SOFT_PC]
  mov [rdi + 8], rax
  mov byte ptr [rdi + 15], SOFT_RECORD_SYNC
  add rdi, 16
  mov gs:[SOFT_CURSOR], rdi
  mov gs:[SOFT_SYNCED], rdi
.Lsynced:
  add rdi, gs:[SOFT_BUDGET]
  lea rax, [rdi + SOFT_SEGMENT_SLACK]
  cmp rax, gs:[SOFT_SEGMENT_END]
  jae .Lnext_segment
  neg rdi
  mov gs:[SOFT_LIMIT], rdi
  mov dword ptr gs:[SOFT_FLUSHES], FLUSHES_PER_STAMP
  RESTORE
  mov rcx, gs:[SOFT_RCX]
  mov r11d, 1
  jmp qword ptr gs:[SOFT_RESUME]

.Lnext_segment:
  mov rsi, gs:[SOFT_SEGMENT_END]
  mov rax, gs:[SOFT_SELF]
  lea rdx, [rax + SOFT_RING_END]
  add rax, SOFT_RING
  cmp rsi, rdx
  cmove rsi, rax
  mov rax, gs:[SOFT_TAIL]
  sub rax, rsi
  cmp rax, SOFT_SEGMENT_SIZE
  mov r8d, SOFT_REASON_ROOM
  jb .Lask
  mov rdi, gs:[SOFT_CURSOR]
  mov byte ptr [rdi + 15], SOFT_RECORD_END
  mov gs:[SOFT_CURSOR], rsi
  add rsi, SOFT_SEGMENT_SIZE
  mov gs:[SOFT_SEGMENT_END], rsi
  RING_BELL
  jmp .Lrenew

// Waits until the recorder has dealt with the reason in R8.
.Lask:
  ABORT_SEQUENCE
  mov gs:[SOFT_REQUEST], r8d
  RING_BELL
  mov edx, gs:[SOFT_SPINS]
.Lpoll:
  cmp dword ptr gs:[SOFT_REQUEST], 0
  je .Lanswered
  pause
  dec edx
  jns .Lpoll
  mov eax, 1
  xchg eax, gs:[SOFT_WAITING]
.Lsleep:
  mov edx, r8d
  lea r10, [rip + .Ltimeout]
  FUTEX SOFT_REQUEST, FUTEX_WAIT
  cmp dword ptr gs:[SOFT_REQUEST], 0
  je .Lwoken
  test dword ptr [rip + .Lbase + SOFT_OWNER], FUTEX_OWNER_DIED
  jz .Lsleep
  jmp .Lescape
.Lwoken:
  mov dword ptr gs:[SOFT_WAITING], 0
.Lanswered:
  STAMP_AS SOFT_RECORD_WAITED
  jmp .Lrenew

// The recorder has died, and no guardian has come: frees the ring, and returns to the program's own
// code.
.Lescape:
  mov rdi, gs:[SOFT_SELF]
  add rdi, SOFT_RING
  mov esi, SOFT_RING_END - SOFT_RING
  mov edx, MADV_REMOVE
  mov eax, SYS_madvise
  syscall
  RESTORE
  mov rcx, gs:[SOFT_RCX]
  mov r11, gs:[SOFT_R11]
  jmp qword ptr gs:[SOFT_PC]

.Lsyscall:
  movzx eax, word ptr [rsi + SOFT_SITE_LENGTH]
  add rax, gs:[SOFT_PC]
  mov gs:[SOFT_NEXT], rax
  mov r8d, SOFT_REASON_STEP
  mov ecx, gs:[SOFT_RAX]
  cmp ecx, SOFT_SYSCALL_COUNT
  jae .Lask
  lea rax, [rip + .Lbase + SOFT_SYSCALL_CLASSES]
  movzx eax, byte ptr [rax + rcx]
  cmp eax, SOFT_SYSCALL_STEPPED
  jb .Lleaves_code_alone
  je .Lask
  cmp eax, SOFT_SYSCALL_MMAP
  jb .Lcall_kernel
  ja .Lsigreturn
  test byte ptr gs:[SOFT_RDX], PROT_EXEC
  jnz .Lcall_kernel
  test byte ptr gs:[SOFT_R10], MAP_FIXED
  jnz .Lcall_kernel
.Lleaves_code_alone:
  xor ecx, ecx
.Lcall_kernel:
  RECORD_SYSCALL
  STATE (INSIDE|SOFT_BEFORE_SYSCALL)
  mov gs:[SOFT_MAPPING_CALL], rcx
  RESTORE
  STATE (DISPATCHING|SOFT_BEFORE_SYSCALL)  // the kernel comes back here to restart the call
  syscall
PUBLIC after_syscall
  STATE (SOFT_PC_NEXT|SOFT_R11_LIVE|SOFT_AFTER_SYSCALL)
  mov rcx, gs:[SOFT_NEXT]
.Lafter_sigreturn:
  STATE (SOFT_PC_NEXT|SOFT_R11_LIVE)
  mov gs:[SOFT_RCX], rcx
  mov gs:[SOFT_R11], r11
  STATE (SOFT_PC_NEXT|SOFT_RCX_SAVED)
  mov rcx, gs:[SOFT_NEXT]
  mov gs:[SOFT_PC], rcx
  SAVE SOFT_PC_IN_CONTEXT
  STAMP_AS SOFT_RECORD_RESUMED
  lea rax, [rip + .Ldispatch]
  mov gs:[SOFT_RESUME], rax
  cmp qword ptr gs:[SOFT_MAPPING_CALL], 0
  je .Lrenew
  mov r8d, SOFT_REASON_MAPPINGS
  jmp .Lask

// The frame holds an original address, so the kernel is made to come back here instead.
.Lsigreturn:
  mov rax, [rsp + UCONTEXT_RIP]
  mov gs:[SOFT_NEXT], rax
  RECORD_SYSCALL
  STATE (INSIDE|SOFT_BEFORE_SYSCALL)
  lea rax, [rip + .Lafter_sigreturn]
  mov [rsp + UCONTEXT_RIP], rax
  STATE (INSIDE|SOFT_BEFORE_SIGRETURN)
  mov eax, SYS_rt_sigreturn
  syscall
  STATE (INSIDE)
  ud2  // the frame was bad, and SIGSEGV is on its way

// Goes on at the translation of SOFT_PC.
.Ldispatch:
  STATE (DISPATCHING)
  movzx ecx, word ptr gs:[SOFT_PC]
  mov r11, gs:[SOFT_TABLE]
  jmp [r11 + rcx * 8]

  .balign 8
PUBLIC full_bits
  .quad 1 << 48
.Ltimeout:
  .quad 1, 0
PUBLIC runtime_end
  .subsection 1
PUBLIC states_end

  .section .note.GNU-stack, "", @progbits
