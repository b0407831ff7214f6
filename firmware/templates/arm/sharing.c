/* A word of the state is made of pieces, the least significant first. */
enum { WORDS = MASKED_CIPHER_BLOCK_BYTES / 4, PIECE_BITS = ${piece_bits}, PIECES = 32 / PIECE_BITS };
#define PIECE_MASK ((1u << PIECE_BITS) - 1)

/* Where each piece begins in a block: n stands for bit n % 8 of byte n / 8. */
static const uint8_t PLACES[WORDS][PIECES] = {
${places}
};

void masked_share(masked_state *state, const uint8_t *block) {
    for (unsigned word = 0; word < WORDS; word++) {
        uint32_t value = 0;
        for (unsigned piece = 0; piece < PIECES; piece++) {
            unsigned place = PLACES[word][piece];
            value |= (block[place / 8] >> place % 8 & PIECE_MASK) << piece * PIECE_BITS;
        }
        for (unsigned share = 0; share < MASKED_CIPHER_SHARES; share++, value = opaque(0))
            state->words[word][share] = value;
    }
    masked_remask(state);
}

void masked_unmask(uint8_t *block, const masked_state *state) {
    wipe(block, MASKED_CIPHER_BLOCK_BYTES);
    for (unsigned word = 0; word < WORDS; word++) {
        uint32_t value = 0;
        for (unsigned share = 0; share < MASKED_CIPHER_SHARES; share++)
            value ^= state->words[word][share];
        for (unsigned piece = 0; piece < PIECES; piece++, value >>= PIECE_BITS) {
            unsigned place = PLACES[word][piece];
            block[place / 8] |= (uint8_t)((value & PIECE_MASK) << place % 8);
        }
    }
}
