/* The little string handling that the agent needs. */

#ifndef TEXT_H
#define TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BAD_USAGE = 2, BOARD_FAILURE = 3 }; /* Exit statuses, as leakgauge's own. */

/* These take any number of strings. */
#define JOIN(buffer, size, ...) text_join(buffer, size, (const char *[]){__VA_ARGS__, NULL})
#define PRINT(...) text_write(1, (const char *[]){__VA_ARGS__, "\n", NULL})
#define FAIL(status, ...) text_fail(status, (const char *[]){"error: ", __VA_ARGS__, "\n", NULL})

/* A number in decimal, which lasts to the end of the enclosing block. */
#define DECIMAL(number) text_decimal((char[11]){0}, number)

/* Return how many bytes were written. What does not fit is cut off, and no zero is added. */
size_t text_join(char *buffer, size_t size, const char *const *parts);
void text_write(int file, const char *const *parts);
_Noreturn void text_fail(int status, const char *const *parts);
const char *text_decimal(char digits[11], uint32_t number);

bool text_equal(const char *text, const char *other);

/* Return what follows `prefix`, or NULL if the text does not start with it. */
const char *text_after(const char *text, const char *prefix);

/* Read a decimal number of at most `most` that ends at the character `end`.
 * Return what follows that character, or NULL. A NULL text gives NULL, so calls can be chained. */
const char *text_number(const char *text, char end, uint32_t most, uint32_t *number);

#endif
