# Unlinks itself, forks, and runs two versions of generated code at one address.
        .intel_syntax noprefix
        .globl _start
        .type _start, @function
_start: mov rdi, [rsp + 8]
        mov eax, 87                     # unlink
        syscall
        mov eax, 57                     # fork
        syscall
        test eax, eax
        jz 1f
        mov edi, eax
        xor esi, esi
        xor edx, edx
        xor r10d, r10d
        mov eax, 61                     # wait4
        syscall
        call generated_twice
1:      xor edi, edi
        mov eax, 231                    # exit_group
        syscall
        .size _start, . - _start

        .type generated_twice, @function
generated_twice:
        xor edi, edi
        mov esi, 4096
        mov edx, 7
        mov r10d, 0x22
        mov eax, 9                      # mmap
        syscall
        mov dword ptr [rax], 0xc39090   # nop; nop; ret
        call rax
        mov dword ptr [rax], 0xc39066   # a longer nop; ret
        call rax
        ret
        .size generated_twice, . - generated_twice
