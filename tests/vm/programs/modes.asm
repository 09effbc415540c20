; A 64 KiB firmware image whose control flow is known. It goes through real, protected and long
; mode, takes timer interrupts and a page fault, rewrites its own code, runs different code at one
; address in two address spaces, visits user mode, and ends in a triple fault.
; It writes the number of timer interrupts to port 0xe9.

ROM         equ 0xf0000
TICKS       equ 0x500
IDT         equ 0x7000
SCRATCH     equ 0x9000
STACK       equ 0x20000
PAGED       equ 0x200000        ; absent at first
SPINS       equ 20000

%macro port 2
    mov al, %2
    out %1, al
%endmacro

%macro gate 2
    mov dword [IDT + %1 * 16], 0x18 << 16 | %2 - $$
    mov dword [IDT + %1 * 16 + 4], ROM | 0x8e00
%endmacro

%macro copy 3
    mov esi, ROM + %2
    mov edi, %1
    mov ecx, %3 - %2
    rep movsb
%endmacro

bits 16
real:
    mov sp, 0x8000
    mov word [0x21 * 4], real_service
    mov word [0x21 * 4 + 2], ROM >> 4
    mov cx, 3
real_loop:
    call real_function
real_loop_rest:
    loop real_loop
    int 0x21
real_rest:
    o32 lgdt [cs:gdt_pointer]
    mov eax, cr0
    or al, 1
    mov cr0, eax
    jmp dword 0x08:ROM + protected
real_function:
    inc bx
    ret
real_service:
    iret

bits 32
protected:
    mov ax, 0x10
    mov ds, ax
    mov es, ax
    mov ss, ax
    mov esp, STACK
    mov eax, ROM + make_tables
    call eax
protected_rest:
    mov eax, 0x1000
    mov cr3, eax
    mov eax, 0x20
    mov cr4, eax
    mov ecx, 0xc0000080
    mov eax, 0x101
    xor edx, edx
    wrmsr
    mov eax, 0x80000011
    mov cr0, eax
    jmp 0x18:ROM + long_mode
make_tables:
    mov dword [0x1000], 0x2007
    mov dword [0x2000], 0x3007
    mov dword [0x3000], 0x87
    mov dword [0x4000], 0x5007
    mov dword [0x5000], 0x6007
    mov dword [0x6000], 0x87
    mov dword [0x6008], 0x400087
    ret

bits 64
long_mode:
    gate 14, page_fault
    gate 32, timer
    lidt [ROM + idt_pointer]
    port 0x20, 0x11
    port 0x21, 32
    port 0x21, 4
    port 0x21, 1
    port 0x21, 0xfe
    port 0x43, 0x34
    port 0x40, 120              ; 10 kHz
    port 0x40, 0
    sti
    hlt
    mov ecx, SPINS
spin:
    test cl, 1
    jz spin_rest
spin_odd:
    call leaf
spin_rest:
    dec ecx
    jnz spin
spin_end:
    hlt
    hlt
    cli
    mov eax, 1
faulting:
    mov [PAGED], eax
    copy PAGED, first_code, second_code
    mov ebx, PAGED
    call rbx
other_space:
    mov eax, 0x4000
    mov cr3, rax
    copy PAGED, second_code, end_of_copied_code
    call rbx
first_space_again:
    mov eax, 0x1000
    mov cr3, rax
    call rbx
rewrite:
    copy PAGED, second_code, end_of_copied_code
    call rbx
straddle:
    copy SCRATCH - 3, first_code, second_code
    mov ebx, SCRATCH - 3
    call rbx
to_user:
    mov ecx, 0xc0000081
    mov edx, 0x18 << 16 | 0x18
    wrmsr
    inc ecx
    mov eax, ROM + from_user
    xor edx, edx
    wrmsr
    mov ecx, ROM + user
    mov r11d, 2
    o64 sysret
user:
    call leaf
user_rest:
    syscall
from_user:
    mov esi, TICKS
    mov ecx, 4
    mov edx, 0xe9
    rep outsb
    lidt [ROM + no_pointer]
triple_fault:
    ud2

leaf:
    inc ebx
    ret
timer:
    push rax
    inc dword [TICKS]
    port 0x20, 0x20
    pop rax
    iretq
page_fault:
    mov dword [0x3008], PAGED | 0x87
    add rsp, 8
    iretq
first_code:
    nop
    mov eax, 0x11111111
    ret
second_code:
    xor eax, eax
    inc eax
    nop
    ret
end_of_copied_code:
    ud2

gdt:
    dq 0, 0x00cf9b000000ffff, 0x00cf93000000ffff, 0x00af9b000000ffff
gdt_pointer:
    dw 31
    dd ROM + gdt
idt_pointer:
    dw 33 * 16 - 1
    dq IDT
no_pointer:
    times 10 db 0

    times 0xfff0 - ($ - $$) db 0
bits 16
reset:
    jmp ROM >> 4:real
after_reset:
    times 0x10000 - ($ - $$) db 0
