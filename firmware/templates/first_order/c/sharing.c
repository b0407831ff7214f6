/* What surrounds the masked encryption: key expansion, sharing and unmasking. */
#include "bytes.h"
#include "masked_cipher.h"

/* Hides a value from the optimiser, which might otherwise turn masking by a bit into a branch. */
static uint32_t opaque(uint32_t value)
{
    volatile uint32_t kept = value;
    return kept;
}

static void wipe(void *place, unsigned bytes)
{
    for (volatile uint8_t *at = place; bytes; bytes--)
        *at++ = 0;
}

static APART void masked_remask(masked_state *state)
{
    uint32_t words[4];
    const uint8_t *random = (const uint8_t *)words;
    masked_random(words, sizeof words);
    for (byte i = 0; i < 16; i++) {
        state->bytes[i][0] = add(state->bytes[i][0], random[i]);
        state->bytes[i][1] = add(state->bytes[i][1], random[i]);
    }
}

void masked_refresh_key(masked_key *shared)
{
    for (byte round = 0; round <= MASKED_CIPHER_ROUNDS; round++)
        masked_remask(&shared->round_keys[round]);
}

void masked_share(masked_state *state, const uint8_t *block)
{
    for (byte i = 0; i < 16; i++) {
        state->bytes[i][0] = block[i];
        state->bytes[i][1] = 0;
    }
    masked_remask(state);
}

void masked_unmask(uint8_t *block, const masked_state *state)
{
    for (byte i = 0; i < 16; i++)
        block[i] = state->bytes[i][0] ^ state->bytes[i][1];
}

#include "expand_key.h"
