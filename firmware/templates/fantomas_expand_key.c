/* The first 192 bytes of SHAKE128("Fantomas*"), as little-endian rows. */
static const uint16_t STARRED[12][8] = {
${constants}
};

/* Fantomas adds the same key in each round. Each copy here has its own shares, which an attacker
 * cannot average, and takes in the constant of the round that follows. */
void masked_expand_key_with(masked_key *shared, const uint8_t *key, const uint16_t constants[12][8]) {
    uint8_t round_key[16];
    for (int round = 0; round < MASKED_CIPHER_ROUNDS; round++) {
        for (int byte = 0; byte < 16; byte++)
            round_key[byte] = (uint8_t)(key[byte] ^ constants[round][byte / 2] >> byte % 2 * 8);
        masked_share(&shared->round_keys[round], round_key);
    }
    masked_share(&shared->round_keys[MASKED_CIPHER_ROUNDS], key);
    wipe(round_key, sizeof round_key);
}

void masked_expand_key(masked_key *shared, const uint8_t *key) {
    masked_expand_key_with(shared, key, STARRED);
}
