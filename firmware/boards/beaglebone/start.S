/* The entry point. Linux leaves argc on the stack, and argv above it. */

    .syntax unified
    .arm
    .text
    .global _start
    .type _start, %function
_start:
    ldr     r0, [sp]
    add     r1, sp, #4
    bl      main
    mov     r7, #248            @ exit_group, with the status that main returned
    svc     0
    .size _start, . - _start

    .section .note.GNU-stack, "", %progbits
