@ A sharing is ${shares} words in a row, and the state is ${words} sharings in a row.

#define SHARING_BYTES (4 * ${shares})
#define STATE_BYTES (${words} * SHARING_BYTES)

    .global     masked_encrypt, masked_sbox_layer, masked_refresh_key, masked_remask

    function    masked_encrypt
    push        {r3-r11, lr}
    push        {r0, r1}                    @ the state, and the next round key
    bl          linear_add_key
${rounds_unrolled}
    add         sp, sp, #8
    pop         {r3-r11, pc}

    function    masked_sbox_layer
    push        {r3-r11, lr}
    bl          sbox_round
    pop         {r3-r11, pc}

@ The 16 S-boxes of the state at r0. Their random words are drawn before any share is loaded.

    function    sbox_round
    push        {r4, lr}
    sub         sp, sp, #${draw_room}
    mov         r4, r0
    mov         r0, sp
${draw_bytes}
    bl          masked_random
    mov         r0, r4
    mov         r12, sp
    bl          sbox_layer
    add         sp, sp, #${draw_room}
    pop         {r4, pc}

@ The linear layers take one share at a time, and end by adding that share of the round key.
@ They find the state and the key on the caller's stack, and move the key on.

${linear_layers}

@ The S-boxes. sbox_layer works in place at r0, and takes each random word from r12 by a load
@ of its own. The order of the XORs decides their security: do not regroup them.

${sbox}

${refresh_key}

@ Each share but the first takes a random word, and the first takes them all.

    function    masked_remask
    push        {r4, lr}
    sub         sp, sp, #${remask_room}
    mov         r4, r0
    mov         r0, sp
    mov         r1, #STATE_BYTES - 4 * ${words}
    bl          masked_random
    mov         r12, sp
    add         r3, r4, #STATE_BYTES
1:  ldr         r0, [r4], #4                @ the first share
    .rept       ${shares} - 1
    ldr         r2, [r12], #4               @ a random word
    ldr         r1, [r4]                    @ another share
    eor         r0, r0, r2
    eor         r1, r1, r2
    str         r1, [r4], #4
    .endr
    str         r0, [r4, #-SHARING_BYTES]
    cmp         r4, r3
    bne         1b
    add         sp, sp, #${remask_room}
    pop         {r4, pc}

    .size       masked_encrypt, . - masked_encrypt
