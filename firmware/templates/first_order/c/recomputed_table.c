/* SP and ASCAD: a masked S-box is computed anew for each encryption.
 *
 * SP has one mask, for all bytes and for both sides of the table. ASCAD has a mask for each byte,
 * and changes to the table's two masks and back around each look-up. */
#include "rounds.h"
#include "tables.h"

#define INPUT_MASK(run) (run)->random.bytes[SCHEME == SCHEME_SP ? 0 : STATE_MASKS]
#define OUTPUT_MASK(run) (run)->random.bytes[SCHEME == SCHEME_SP ? 0 : STATE_MASKS + 1]

void masked_sbox_prepare(encryption *run)
{
    byte in = INPUT_MASK(run), out = OUTPUT_MASK(run);
    for (unsigned x = 0; x < 256; x++)
        run->table[(byte)(x ^ in)] = FROM_ROM(masked_table[x]) ^ out;
    for (byte i = 0; i < 16; i++)
        run->masks[i] = run->random.bytes[SCHEME == SCHEME_SP ? 0 : STATE_MASK(i)];
}

void masked_sbox_layer(encryption *run, byte round)
{
    (void)round;
    byte in = INPUT_MASK(run), out = OUTPUT_MASK(run);
    for (byte i = 0; i < 16; i++) {
        byte to = SHIFTED(i), x = run->state[i];
        if (SCHEME == SCHEME_ASCAD)
            x = add(add(x, in), run->masks[i]);
        x = run->table[x];
        /* A byte takes the mask of the place that it moves to, so the masks need no ShiftRows. */
        if (SCHEME == SCHEME_ASCAD)
            x = add(add(x, run->masks[to]), out);
        run->shifted[to] = x;
    }
}
