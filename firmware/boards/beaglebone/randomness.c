#include "randomness.h"

#include "linux.h"

enum { ALIGNMENT = 16, SYSTEM = -1 };

static bool fail(randomness *source, const char *cause)
{
    source->failure = cause;
    return false;
}

/* Pipes and devices give their bytes in pieces, so only the end or an error is a short read. */
static bool read_all(randomness *source, int file, uint8_t *buffer, size_t count)
{
    while (count) {
        long got = file == SYSTEM ? LINUX(GETRANDOM, (long)buffer, (long)count)
                                  : LINUX(READ, file, (long)buffer, (long)count);
        if (got == -LINUX_EINTR)
            continue;
        if (got <= 0 && file == SYSTEM)
            return fail(source, "the system's generator failed (it needs Linux 3.17 or later)");
        if (got <= 0)
            return fail(source, got ? "the randomness file cannot be read"
                                    : "the randomness file has run out");
        buffer += got;
        count -= (size_t)got;
    }
    return true;
}

/* A file that was never filled, erased flash or a dead generator repeats one byte, which masks
 * nothing. Sixteen in a row do not come by chance. This is no test of quality. */
static bool starts_or_ends_stuck(const uint8_t *bytes, size_t count)
{
    if (count < 16)
        return false;
    uint8_t head = 0, tail = 0;
    for (size_t i = 0; i < 16; i++) {
        head |= bytes[i] ^ bytes[0];
        tail |= bytes[count - 1 - i] ^ bytes[count - 1];
    }
    return !head || !tail;
}

bool randomness_chacha20(randomness *source)
{
    static const uint8_t nonce[12]; /* The key is never used again. */
    uint8_t key[32];
    source->mode = RANDOMNESS_CLOSED;
    if (!read_all(source, SYSTEM, key, sizeof key))
        return false;
    chacha20_start(&source->stream, key, 0, nonce);
    for (size_t i = 0; i < sizeof key; i++)
        ((volatile uint8_t *)key)[i] = 0;
    source->mode = RANDOMNESS_CHACHA20;
    return true;
}

bool randomness_system(randomness *source)
{
    uint8_t trial;
    bool works = read_all(source, SYSTEM, &trial, 1);
    source->file = SYSTEM;
    source->mode = works ? RANDOMNESS_SYSTEM : RANDOMNESS_CLOSED;
    return works;
}

/* Why an open file can give nothing, or NULL. It reads no byte, so a pipe or device loses none. */
static const char *flaw_of(int file)
{
    linux_status status;
    if (LINUX(FSTAT64, file, (long)&status) < 0)
        return "the randomness file cannot be read";
    if ((status.mode & LINUX_S_IFMT) == LINUX_S_IFDIR)
        return "the randomness file is a folder";
    if ((status.mode & LINUX_S_IFMT) == LINUX_S_IFREG && !status.size)
        return "the randomness file is empty";
    return NULL;
}

bool randomness_file(randomness *source, const char *path)
{
    source->mode = RANDOMNESS_CLOSED;
    source->file = LINUX(OPEN, (long)path, LINUX_O_RDONLY | LINUX_O_LARGEFILE);
    if (source->file < 0)
        return fail(source, "the randomness file cannot be opened");
    const char *flaw = flaw_of(source->file);
    if (flaw) {
        LINUX(CLOSE, source->file);
        return fail(source, flaw);
    }
    source->mode = RANDOMNESS_FILE;
    return true;
}

bool randomness_preloaded(randomness *source, const uint8_t *pool, size_t size)
{
    source->mode = RANDOMNESS_CLOSED;
    if ((uintptr_t)pool % ALIGNMENT)
        return fail(source, "the pre-loaded randomness is not aligned to 16 bytes");
    source->pool = pool;
    source->left = size - size % ALIGNMENT;
    source->mode = RANDOMNESS_PRELOADED;
    return true;
}

bool randomness_preloaded_file(randomness *source, const char *path)
{
    const long from_start = 0, from_end = 2;
    if (!randomness_file(source, path))
        return false;
    source->mode = RANDOMNESS_CLOSED;
    long size = LINUX(LSEEK, source->file, 0, from_end);
    LINUX(LSEEK, source->file, 0, from_start);
    uint8_t *pool = NULL;
    if (size > 0)
        pool = linux_map(-1, 0, (size_t)size, LINUX_MAP_PRIVATE | LINUX_MAP_ANONYMOUS);
    bool loaded = pool ? read_all(source, source->file, pool, (size_t)size)
                       : fail(source, "the randomness file is empty, endless or too large to load");
    LINUX(CLOSE, source->file);
    return loaded && randomness_preloaded(source, pool, (size_t)size);
}

static bool take(randomness *source, uint8_t *buffer, size_t count, const uint8_t **taken)
{
    *taken = buffer;
    switch (source->mode) {
    case RANDOMNESS_CHACHA20:
        chacha20_fill(&source->stream, buffer, count);
        return true;
    case RANDOMNESS_SYSTEM:
    case RANDOMNESS_FILE:
        return read_all(source, source->file, buffer, count);
    case RANDOMNESS_PRELOADED:
        if (count > source->left)
            return fail(source, "the pre-loaded randomness has run out");
        count += -count % ALIGNMENT;
        *taken = source->pool;
        source->pool += count;
        source->left -= count;
        return true;
    default:
        return fail(source, "the source of randomness is not open");
    }
}

const uint8_t *randomness_take(randomness *source, uint8_t *buffer, size_t count)
{
    const uint8_t *taken;
    if (!take(source, buffer, count, &taken))
        return NULL;
    if (starts_or_ends_stuck(taken, count)) {
        fail(source, "the source of randomness repeats one byte");
        return NULL;
    }
    return taken;
}
