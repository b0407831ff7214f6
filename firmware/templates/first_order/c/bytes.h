/* Arithmetic on masked bytes, in an order that no compiler may change. */
#ifndef BYTES_H
#define BYTES_H

#include <stdint.h>

/* A byte in a whole register. In a narrower type a compiler may leave anything in the upper bits,
 * such as the bit that a doubling shifts out, and two of those can add up to an unmasked one. */
#ifdef __AVR__
#include <avr/pgmspace.h>
typedef uint8_t byte;
#define IN_ROM PROGMEM
#define FROM_ROM(entry) pgm_read_byte(&(entry))
#else
typedef unsigned byte;
#define IN_ROM
#define FROM_ROM(entry) (entry)
#endif

#ifdef __GNUC__
#define APART __attribute__((noinline))
#define MERGED inline __attribute__((always_inline))
#else
#define APART
#define MERGED inline
#endif

#ifdef MASKED_OBSERVE
void MASKED_OBSERVE(byte value); /* For tests: it is shown each intermediate, in order. */
#endif

/* The compiler has to form `value`, and may assume nothing about what comes back. */
static MERGED byte formed(byte value)
{
#ifdef MASKED_OBSERVE
    MASKED_OBSERVE(value);
#endif
#ifdef __GNUC__
    __asm__("" : "+r"(value));
    return value;
#else
    volatile byte kept = value;
    return kept;
#endif
}

static MERGED byte add(byte a, byte b)
{
    return formed(a ^ b);
}

/* Multiplication by 2 in the field of AES. The paper measures both ways. */
#ifdef MASKED_DOUBLING_TABLE
extern const uint8_t masked_doubles[256] IN_ROM;
#endif

static MERGED byte doubled(byte a)
{
#if defined MASKED_DOUBLING_TABLE
    return FROM_ROM(masked_doubles[a]);
#elif defined __AVR__
    /* A compiler would widen this to 16 bits, or branch. */
    byte reduction;
    __asm__("lsl %0\n\tsbc %1, %1\n\tandi %1, 0x1b\n\teor %0, %1" : "+r"(a), "=&d"(reduction));
    return a;
#else
    return a << 1 ^ (0x11b & (0u - (a >> 7)));
#endif
}

static MERGED byte twice(byte a)
{
    return formed(doubled(a));
}

#endif
