/* The paper's platform: an ARM7 whose generator keeps a fresh word in a register. No real chip is
 * meant, so this program serves nothing. It holds the masked code for the emulator, which stands
 * in for masked_random. */
#include <stdint.h>

/* There is no generator to read, and zeros would turn the masks off without a word. */
void masked_random(uint32_t *words, uint32_t bytes) {
    (void)words, (void)bytes;
    __builtin_trap();
}

void _start(void) {
    __builtin_trap();
}
