/* The pin that triggers the scope: an AM335x GPIO, or a stand-in. */

#ifndef TRIGGER_H
#define TRIGGER_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    volatile uint32_t *set, *clear; /* Storing `bit` to one of them makes an edge. */
    uint32_t bit;
    bool stand_in;
    int log;
} trigger;

/* Make a header pin, such as P9_12, a low output. Failure ends the program. */
void trigger_open_pin(trigger *pin, const char *name);

/* Touch no hardware, and append a letter to a file for each edge:
 * R for a rise, F for a fall, and f for a fall that the cipher made itself, by storing `bit`. */
void trigger_open_stand_in(trigger *pin, const char *path);

void trigger_raise(const trigger *pin);
void trigger_lower(const trigger *pin);

#endif
