#include "cycles.h"

#include "firmware.h"
#include "linux.h"
#include "masked_aes.h"
#include "text.h"

enum { RUNS = 1001 };

typedef enum { NOTHING, CIPHER, RANDOMNESS_AND_CIPHER } timed;

static long open_counter(void)
{
    /* perf_event_attr in its first, 64-byte form. All zeros ask for the hardware's cycles, the
     * kernel's included: its generator runs there. */
    uint32_t event[16] = {[1] = sizeof event};
    const long this_process = 0, any_cpu = -1, no_group = -1;
    return LINUX(PERF_EVENT_OPEN, (long)event, this_process, any_cpu, no_group);
}

static uint32_t read_counter(long counter)
{
    uint64_t cycles = 0;
    if (LINUX(READ, counter, (long)&cycles, sizeof cycles) != sizeof cycles)
        FAIL(BOARD_FAILURE, "the cycle counter cannot be read, so nothing was timed.");
    return (uint32_t)cycles;
}

static const uint8_t *take(randomness *source)
{
    static _Alignas(16) uint8_t buffer[MASKED_AES_RANDOM_BYTES];
    const uint8_t *random = randomness_take(source, buffer, sizeof buffer);
    if (!random)
        FAIL(BOARD_FAILURE, source->failure, ". Timing takes ", DECIMAL(RUNS * sizeof buffer),
             " random bytes.");
    return random;
}

static uint32_t median_cycles(long counter, randomness *source, timed part)
{
    /* The cipher takes the same time on any data, so these need no values. */
    static masked_aes_key key;
    static masked_aes_state state;
    static uint32_t sorted[RUNS];
    for (int run = 0; run < RUNS; run++) {
        const uint8_t *random = part == CIPHER ? take(source) : NULL;
        uint32_t start = read_counter(counter);
        if (part != NOTHING)
            masked_aes_encrypt(&state, &key, random ? random : take(source));
        uint32_t cycles = read_counter(counter) - start;

        int place = run;
        for (; place && sorted[place - 1] > cycles; place--)
            sorted[place] = sorted[place - 1];
        sorted[place] = cycles;
    }
    return sorted[RUNS / 2];
}

void cycles_report(randomness *file)
{
    long counter = open_counter();
    if (counter < 0)
        FAIL(BOARD_FAILURE, "there is no cycle counter (perf_event_open gave error ",
             DECIMAL(-counter), "), so nothing was timed. It needs a real board, root, and a ",
             "kernel with CONFIG_HW_PERF_EVENTS.");
    randomness system, stream;
    if (!randomness_system(&system))
        FAIL(BOARD_FAILURE, system.failure, ".");
    if (!randomness_chacha20(&stream))
        FAIL(BOARD_FAILURE, stream.failure, ".");

    uint32_t reading = median_cycles(counter, NULL, NOTHING);
    uint32_t preloaded = median_cycles(counter, &stream, CIPHER);
    if (preloaded <= reading)
        FAIL(BOARD_FAILURE, "the cycle counter does not count, so nothing was timed. Check that ",
             "the kernel's device tree enables the PMU.");
    uint32_t from_stream = median_cycles(counter, &stream, RANDOMNESS_AND_CIPHER);
    uint32_t from_system = median_cycles(counter, &system, RANDOMNESS_AND_CIPHER);
    uint32_t from_file = file ? median_cycles(counter, file, RANDOMNESS_AND_CIPHER) : 0;

    PRINT(FIRMWARE ": median cycles of ", DECIMAL(RUNS), " encryptions, less ", DECIMAL(reading),
          " for reading the counter");
    PRINT("preloaded  ", DECIMAL(preloaded - reading));
    PRINT("chacha20   ", DECIMAL(from_stream - reading));
    PRINT("system     ", DECIMAL(from_system - reading));
    PRINT("file       ", file ? DECIMAL(from_file - reading) : "needs --randomness file:PATH");
}
