/* A word for each bit, which is the XOR of the word's low MASKED_CIPHER_SHARES bits. The bits above
 * repeat those. The 8 bits of each S-box lie together. */
typedef struct masked_state {
    uint32_t words[128];
} masked_state;

/* The word that holds bit `bit` % 8 of byte `bit` / 8 of a block. */
#define MASKED_CIPHER_WORD(bit) ${word_of_bit}
