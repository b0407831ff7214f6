/* Times the cipher on the processor that runs it. */

#ifndef CYCLES_H
#define CYCLES_H

#include "randomness.h"

/* Print the median cycles of an encryption with each source of randomness; `file` may be NULL.
 * Without a counter that counts, it ends the program and prints no figure. */
void cycles_report(randomness *file);

#endif
