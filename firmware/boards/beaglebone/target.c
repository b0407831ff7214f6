/* No branch and no address here depends on an input, so both groups of a test are treated alike. */

#include "target.h"

#include "linux.h"
#include "masked_aes.h"

#define LARGER(a, b) ((a) > (b) ? (a) : (b))

enum {
    MOST_RANDOM_BYTES = LARGER(MASKED_AES_RANDOM_BYTES,
                               LARGER(MASKED_AES_KEY_RANDOM_BYTES, MASKED_AES_SHARE_RANDOM_BYTES)),
    USED_STACK_WORDS = 1024, /* More than the cipher's frame. */
};

static masked_aes_key round_keys;
static masked_aes_state state;

static const uint8_t *masks(target *board, uint32_t flags, size_t count)
{
    static _Alignas(16) uint8_t drawn[MOST_RANDOM_BYTES], zeros[MOST_RANDOM_BYTES];
    return flags & MASKS_OFF ? zeros : randomness_take(&board->source, drawn, count);
}

/* Sharing leaves plain values on the stack and in registers. If the cipher were the one to
 * overwrite them, they would leak inside the window, at the first order. */
__attribute__((noinline)) static void forget_plain_values(void)
{
    uint32_t stack[USED_STACK_WORDS];
    for (size_t i = 0; i < USED_STACK_WORDS; i++)
        ((volatile uint32_t *)stack)[i] = 0;
    /* q4 to q7 are preserved by every call, so nothing is left in them. */
    __asm__ volatile(".irp n, 0, 1, 2, 3, 8, 9, 10, 11, 12, 13, 14, 15\n\t"
                     "vmov.i8 q\\n, #0\n\t"
                     ".endr" ::
                         : "q0", "q1", "q2", "q3", "q8", "q9", "q10", "q11", "q12", "q13", "q14",
                           "q15");
}

/* It spins, because a sleep would let the core idle and other programs empty its caches. */
static void keep_quiet(uint32_t microseconds)
{
    for (uint32_t start = linux_microseconds(); linux_microseconds() - start < microseconds;)
        continue;
}

bool target_set_key(target *board, uint32_t flags, const uint8_t *key)
{
    const uint8_t *random = masks(board, flags, MASKED_AES_KEY_RANDOM_BYTES);
    if (random)
        masked_aes_expand_key(&round_keys, key, random);
    return random;
}

bool target_encrypt(target *board, uint32_t flags, const uint8_t *input, uint8_t *output)
{
    /* A pulse stands for one input, so a cipher of two blocks gets it twice, masked apart. */
    static _Alignas(16) uint8_t blocks[MASKED_AES_BLOCKS * BLOCK_BYTES];
    const uint8_t *random;

    for (size_t i = 0; i < sizeof blocks; i++)
        blocks[i] = input[i % BLOCK_BYTES];
    if (!(random = masks(board, flags, MASKED_AES_SHARE_RANDOM_BYTES)))
        return false;
    masked_aes_share(&state, blocks, random);
    if (!(random = masks(board, flags, MASKED_AES_KEY_RANDOM_BYTES)))
        return false;
    masked_aes_refresh_key(&round_keys, random);
    if (!(random = masks(board, flags, MASKED_AES_RANDOM_BYTES)))
        return false;
    forget_plain_values();
    keep_quiet(board->pause);

    trigger_raise(&board->pin);
    if (flags & FIRST_ROUND)
        masked_aes_encrypt_hooked(&state, &round_keys, random, board->pin.clear, board->pin.bit);
    else
        masked_aes_encrypt(&state, &round_keys, random);
    trigger_lower(&board->pin);

    /* A trace may run on past the fall, and the plain output would leak there. */
    keep_quiet(board->pause);
    masked_aes_unmask(blocks, &state);
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        output[i] = blocks[i];
    return true;
}
