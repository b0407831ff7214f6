#define FIRST_SHARE ${first_share}u

void masked_share(masked_state *state, const uint8_t *block) {
    for (unsigned bit = 0; bit < 128; bit++) {
        uint32_t value = block[bit / 8] >> bit % 8 & 1;
        state->words[MASKED_CIPHER_WORD(bit)] = FIRST_SHARE & opaque(0u - value);
    }
    masked_remask(state);
}

void masked_unmask(uint8_t *block, const masked_state *state) {
    wipe(block, MASKED_CIPHER_BLOCK_BYTES);
    for (unsigned bit = 0; bit < 128; bit++) {
        uint32_t word = state->words[MASKED_CIPHER_WORD(bit)];
        for (int half = MASKED_CIPHER_SHARES / 2; half; half /= 2)
            word ^= word >> half;
        block[bit / 8] |= (uint8_t)((word & 1) << bit % 8);
    }
}
