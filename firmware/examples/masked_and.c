/* The AND of two words in three Boolean shares, after Ishai, Sahai and Wagner: once with a planted
 * flaw, and once mended. `leakgauge emulate example-flawed --leakage weight` finds it. */
#include <stdint.h>

enum { SHARES = 3 };

/* On a board this reads the generator. The emulator stands in for it, and never runs the trap. */
__attribute__((weak)) uint32_t random_word(void)
{
    __builtin_trap();
}

/* Keeps the compiler from regrouping the XORs, whose order decides the security. */
static inline uint32_t pinned(uint32_t value)
{
    __asm__ volatile("" : "+r"(value));
    return value;
}

static inline __attribute__((always_inline)) void
multiply(volatile uint32_t *c, const volatile uint32_t *a, const volatile uint32_t *b, int thrifty)
{
    uint32_t r = 0;
    for (int i = 0; i < SHARES; i++)
        c[i] = a[i] & b[i];
    for (int i = 0; i < SHARES; i++) {
        for (int j = i + 1; j < SHARES; j++) {
            /* The flaw: one random word serves both pairs of share 0, and so cancels in c[0]. */
            if (!thrifty || j != 2 || i != 0)
                r = random_word();
            c[i] ^= r;
            uint32_t sum = pinned(r ^ (a[i] & b[j]));
            sum = pinned(sum ^ (a[j] & b[i]));
            c[j] ^= sum;
        }
    }
}

void flawed_and(uint32_t c[SHARES], const uint32_t a[SHARES], const uint32_t b[SHARES])
{
    multiply(c, a, b, 1);
}

void masked_and(uint32_t c[SHARES], const uint32_t a[SHARES], const uint32_t b[SHARES])
{
    multiply(c, a, b, 0);
}
