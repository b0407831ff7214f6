/* Rotating S-box masking: 16 fixed masks, and 16 fixed tables. Table k takes a byte under mask k,
 * and gives its S-box under mask k + 1.
 *
 * RSMv1 draws one offset, and byte i starts at table offset + i. RSMv2 draws one for each byte,
 * and shuffles the S-boxes of the first and of the last round.
 *
 * The masks hide the mean weight of a byte, and no more: 4 bits of each byte stay unmasked. */
#include "rounds.h"
#include "tables.h"

void masked_sbox_prepare(encryption *run)
{
    const uint8_t *random = run->random.bytes;
    for (byte i = 0; i < 16; i++) {
        byte offset = SCHEME == SCHEME_RSM_1 ? random[0] + i : random[STATE_MASK(SHIFTED(i))];
        offset &= 15;
        run->offsets[i] = offset;
        run->masks[i] = run->next_masks[i] = FROM_ROM(masked_table_masks[offset]);
    }
}

static MERGED void substitute(encryption *run, byte round, byte i)
{
    byte to = SHIFTED(i), k = (run->offsets[i] + round) & 15;
    byte x = FROM_ROM(masked_table[k][run->state[i]]);
    byte mask = FROM_ROM(masked_table_masks[(k + 1) & 15]);
    run->next_masks[i] = mask;
    if (SCHEME == SCHEME_RSM_1 && LAYER == EFFICIENT) {
        /* No offset gives a column equal masks, so the byte changes to its column's first. */
        byte common = FROM_ROM(masked_table_masks[(run->offsets[to & 12] + round + 1) & 15]);
        x = add(x, add(mask, common));
        mask = common;
    }
    run->shifted[to] = x;
    run->masks[to] = mask;
}

/* Fisher and Yates's, without rejection: a choice is up to 6% more or less likely than is fair. */
static MERGED void shuffle(uint8_t order[16], const uint8_t random[SHUFFLE_BYTES])
{
    order[0] = 0;
    for (byte i = 1; i < 16; i++) {
        byte j = (unsigned)random[i - 1] * (uint8_t)(i + 1) >> 8;
        order[i] = i;
        order[i] = order[j];
        order[j] = i;
    }
}

void masked_sbox_layer(encryption *run, byte round)
{
    if (SCHEME == SCHEME_RSM_2 && (round == 0 || round == MIXES)) {
        uint8_t order[16];
        shuffle(order, run->random.bytes + STATE_MASKS + (round ? SHUFFLE_BYTES : 0));
        for (byte i = 0; i < 16; i++)
            substitute(run, round, order[i]);
    } else {
        for (byte i = 0; i < 16; i++)
            substitute(run, round, i);
    }
}
