    function    masked_refresh_key
    push        {r4-r6, lr}
    mov         r4, r0
    mov         r5, #${rounds} + 1
1:  mov         r0, r4
    bl          masked_remask
    add         r4, r4, #STATE_BYTES
    subs        r5, r5, #1
    bne         1b
    pop         {r4-r6, pc}
