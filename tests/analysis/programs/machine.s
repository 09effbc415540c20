# A program and a little kernel, never run: tests write their traces by hand.
        .intel_syntax noprefix
        .macro function name
        .globl \name
        .type \name, @function
\name:
        .endm
        .macro end name
        .size \name, . - \name
        .endm

        .ifndef KERNEL
function app
        call reader
        call worker
        call worker
        hlt
end app
function reader
        syscall
        ret
end reader
function worker
        nop
        ret
end worker

        .else
function entry
        call sys_read
        sysretq
end entry
function sys_read
        call schedule
        ret
end sys_read
function schedule
        call switch_stacks
        ret
end schedule
function switch_stacks
        mov rsp, [rsi + 8]
        ret
end switch_stacks
function kernel_thread
        call schedule
        call tick
        jmp kernel_thread
end kernel_thread
function timer
        call tick
        iretq
end timer
function tick
        ret
end tick
function dispatch
        call __x86_indirect_thunk_rax
        jmp dispatch
end dispatch
function __x86_indirect_thunk_rax
        call 1f
        int3
1:      mov [rsp], rax
        {disp32} jmp __x86_return_thunk
end __x86_indirect_thunk_rax
function __x86_return_thunk
        ret
end __x86_return_thunk
function run_guest
        vmresume
        .globl vm_exit
vm_exit:
        call tick
        jmp run_guest
end run_guest
        .endif
