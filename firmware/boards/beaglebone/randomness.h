/* Sources of masks. With chacha20.c and linux.h this fits into any ARM Linux program.
 *
 * A source gives each byte once, or fails: it has nothing to fall back on.
 * It belongs to one thread, and a forked child has to open its own. */

#ifndef RANDOMNESS_H
#define RANDOMNESS_H

#include <stdbool.h>

#include "chacha20.h"

typedef struct {
    /* The first is what a source is until it has been opened. */
    enum {
        RANDOMNESS_CLOSED,
        RANDOMNESS_CHACHA20,
        RANDOMNESS_SYSTEM,
        RANDOMNESS_FILE,
        RANDOMNESS_PRELOADED,
    } mode;
    const char *failure; /* Why the last call failed. */
    chacha20 stream;
    int file;
    const uint8_t *pool;
    size_t left;
} randomness;

/* Each of these opens a source, and returns whether it could. */
bool randomness_chacha20(randomness *source); /* Seeded from the system's generator. */
bool randomness_system(randomness *source);
bool randomness_file(randomness *source, const char *path);
bool randomness_preloaded(randomness *source, const uint8_t *pool, size_t size);
bool randomness_preloaded_file(randomness *source, const char *path); /* Reads it all at once. */

/* Return `count` fresh bytes, or NULL: then do not encrypt. They are in `buffer`, unless they were
 * pre-loaded. Those are not copied, and are a multiple of 16 bytes from the start of their pool. */
__attribute__((warn_unused_result)) const uint8_t *randomness_take(randomness *source,
                                                                   uint8_t *buffer, size_t count);

#endif
