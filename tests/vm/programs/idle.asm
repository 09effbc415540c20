; Firmware that idles in a loop with no conditional branch, until its tenth timer interrupt.
; It then writes to port 0xe9 how often the loop ran, and ends in a triple fault.

bits 16
start:
    mov sp, 0x8000
    mov dword [8 * 4], 0xf0000000 | (timer - $$)
    mov si, ports
.next_port:
    cs lodsw
    movzx dx, al
    mov al, ah
    out dx, al
    cmp si, ports_end
    jne .next_port
    mov cx, 10
    sti
idle:
    hlt
    inc bx
    jmp idle
timer:
    mov al, 0x20
    out 0x20, al
    loop .return
    mov al, bl
    out 0xe9, al
    lidt [cs:0x8000]
    ud2
.return:
    iret

; Pairs of port and value: the PIC, then the PIT at 1 kHz.
ports:
    db 0x20, 0x11, 0x21, 8, 0x21, 4, 0x21, 1, 0x21, 0xfe, 0x43, 0x34, 0x40, 0xa9, 0x40, 4
ports_end:

    times 0xfff0 - ($ - $$) db 0
    jmp 0xf000:start
    times 0x10000 - ($ - $$) db 0
