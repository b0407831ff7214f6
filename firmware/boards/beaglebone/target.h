/* One measured encryption: what happens before, inside and after the trigger's window. */

#ifndef TARGET_H
#define TARGET_H

#include "randomness.h"
#include "trigger.h"

enum { BLOCK_BYTES = 16, KEY_BYTES = 16 };

/* The protocol's flags and abilities. */
enum { KEY_EACH = 0x1, MASKS_OFF = 0x2, FIRST_ROUND = 0x8, MODELLED = 0x10000 };

typedef struct {
    randomness source;
    trigger pin;
    uint32_t pause; /* Microseconds of quiet before each rise, and again after each fall. */
} target;

/* Both return false, with no edge made, if the source of randomness fails. */
bool target_set_key(target *board, uint32_t flags, const uint8_t *key);
bool target_encrypt(target *board, uint32_t flags, const uint8_t *input, uint8_t *output);

#endif
