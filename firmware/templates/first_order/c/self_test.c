/* Known answers and a timing, on the host and on an ATmega32. portable.mk builds it; a board's
 * firmware leaves it out. Its random bytes are predictable, and good for nothing else. */
#include "choice.h"
#include "masked_cipher.h"

#ifdef MASKED_SELF_TEST
#include <stdio.h>
#include <string.h>

enum { MASKINGS = 8, POOL_BYTES = 64 };

/* Key, plaintext and ciphertext: FIPS 197, Appendices B and C.1. */
static const uint8_t vectors[][3][17] = {
    {"\x2b\x7e\x15\x16\x28\xae\xd2\xa6\xab\xf7\x15\x88\x09\xcf\x4f\x3c",
     "\x32\x43\xf6\xa8\x88\x5a\x30\x8d\x31\x31\x98\xa2\xe0\x37\x07\x34",
     "\x39\x25\x84\x1d\x02\xdc\x09\xfb\xdc\x11\x85\x97\x19\x6a\x0b\x32"},
    {"\x00\x01\x02\x03\x04\x05\x06\x07\x08\x09\x0a\x0b\x0c\x0d\x0e\x0f",
     "\x00\x11\x22\x33\x44\x55\x66\x77\x88\x99\xaa\xbb\xcc\xdd\xee\xff",
     "\x69\xc4\xe0\xd8\x6a\x7b\x04\x30\xd8\xcd\xb7\x80\x70\xb4\xc5\x5a"},
};

static masked_key key;
static masked_state state;
static uint8_t pool[POOL_BYTES]; /* Drawn beforehand, so that a timing has just its copying. */

void masked_random(uint32_t *words, uint32_t bytes)
{
    memcpy(words, pool, bytes);
}

static void draw(void)
{
    static uint32_t seed = 1;
    for (int i = 0; i < POOL_BYTES; i++)
        pool[i] = (seed = seed * 1664525 + 1013904223) >> 24;
}

#ifdef __AVR__
#include <avr/interrupt.h>
#include <avr/sleep.h>

static int put(char letter, FILE *stream)
{
    (void)stream;
    loop_until_bit_is_set(UCSRA, UDRE);
    UDR = letter;
    return 0;
}

static void start(void)
{
    static FILE uart = FDEV_SETUP_STREAM(put, NULL, _FDEV_SETUP_WRITE);
    stdout = &uart;
    UCSRB = _BV(TXEN);
}

static volatile uint8_t overflows;

ISR(TIMER1_OVF_vect)
{
    overflows++;
}

static void print_time(void)
{
    TIMSK = _BV(TOIE1);
    sei();
    TCCR1B = _BV(CS10);
    uint16_t before = TCNT1;
    masked_encrypt(&state, &key);
    uint16_t after = TCNT1;
    cli();
    printf("cycles: %lu\n", ((unsigned long)overflows << 16) + after - before);
}

/* Sleep without interrupts ends simavr. */
static void stop(void)
{
    loop_until_bit_is_set(UCSRA, TXC);
    sleep_mode();
}
#else
#include <time.h>

static void start(void) {}
static void stop(void) {}

/* The quickest of many short runs is the one that nothing disturbed. */
static void print_time(void)
{
    enum { RUNS = 500, BLOCKS = 32 };
    double least = 1e18;
    for (int run = 0; run < RUNS; run++) {
        struct timespec from, to;
        draw();
        timespec_get(&from, TIME_UTC);
        for (int block = 0; block < BLOCKS; block++)
            masked_encrypt(&state, &key);
        timespec_get(&to, TIME_UTC);
        double spent = 1e9 * (to.tv_sec - from.tv_sec) + (to.tv_nsec - from.tv_nsec);
        if (spent > 0 && spent < least)
            least = spent;
    }
    printf("nanoseconds: %.1f\n", least / BLOCKS);
}
#endif

int main(void)
{
    int wrong = 0;
    start();
    puts(CHOICE);
    for (unsigned number = 0; number < sizeof vectors / sizeof *vectors; number++) {
        uint8_t output[16];
        masked_expand_key(&key, vectors[number][0]);
        for (int masking = 0; masking < MASKINGS; masking++) {
            masked_refresh_key(&key);
            draw();
            masked_share(&state, vectors[number][1]);
            draw();
            masked_encrypt(&state, &key);
            masked_unmask(output, &state);
            wrong += memcmp(output, vectors[number][2], 16) != 0;
        }
        for (int i = 0; i < 16; i++)
            printf("%02x", output[i]);
        putchar('\n');
    }
    print_time();
    puts(wrong ? "WRONG ANSWERS" : "all answers are right");
    stop();
    return wrong != 0;
}
#endif
