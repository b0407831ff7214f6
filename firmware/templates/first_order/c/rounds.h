/* What the schemes, the linear layers and the rounds share. Byte 4c + r is row r of column c. */
#ifndef ROUNDS_H
#define ROUNDS_H

#include "bytes.h"
#include "choice.h"
#include "masked_cipher.h"

#define IS_RSM (SCHEME == SCHEME_RSM_1 || SCHEME == SCHEME_RSM_2)

/* ShiftRows is done on the way out of the S-boxes: it moves byte i here. */
#define SHIFTED(i) (13 * (i) & 15)

enum {
    MIXES = MASKED_CIPHER_ROUNDS - 1,
    /* The efficient layer wants one mask for each column. */
    STATE_MASKS = LAYER == EFFICIENT ? 4 : 16,
    SHUFFLE_BYTES = 15,
    SCHEME_BYTES = SCHEME == SCHEME_ASCAD ? STATE_MASKS + 2
                 : SCHEME == SCHEME_RSM_2 ? STATE_MASKS + 2 * SHUFFLE_BYTES
                                          : 1,
    LAYER_BYTES = LAYER == ORIGINAL ? 0 : MIXES,
    RANDOM_WORDS = (SCHEME_BYTES + LAYER_BYTES + 3) / 4,
};

/* Which of the STATE_MASKS belongs to byte i, after ShiftRows. */
#define STATE_MASK(i) (LAYER == EFFICIENT ? (i) >> 2 : (i))

typedef struct encryption {
    uint8_t state[16];   /* Before the S-boxes. */
    uint8_t shifted[16]; /* After them and ShiftRows. */
    uint8_t masks[16];   /* Of whichever of the two was written last. */
#if IS_RSM
    uint8_t next_masks[16]; /* What the next S-boxes expect. */
    uint8_t offsets[16];
#endif
    union {
        uint32_t words[RANDOM_WORDS];
        uint8_t bytes[4 * RANDOM_WORDS]; /* The scheme's, then one for each MixColumns. */
    } random;
#if !IS_RSM
    uint8_t table[256];
#endif
} encryption;

/* A scheme is these two. The first turns `random` into `masks`, and whatever else it needs. The
 * second goes from `state` to `shifted`, in round 0 to 9. */
void masked_sbox_prepare(encryption *run);
void masked_sbox_layer(encryption *run, byte round);

/* From `shifted` to `state`. `s` is a fresh random byte. */
void masked_mix_columns(encryption *run, byte s);

#endif
