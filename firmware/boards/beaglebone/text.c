#include "text.h"

#include "linux.h"

size_t text_join(char *buffer, size_t size, const char *const *parts)
{
    size_t length = 0;
    for (; *parts; parts++)
        for (const char *letter = *parts; *letter && length < size; letter++)
            buffer[length++] = *letter;
    return length;
}

void text_write(int file, const char *const *parts)
{
    char line[2048];
    long length = (long)text_join(line, sizeof line, parts);
    LINUX(WRITE, file, (long)line, length);
}

void text_fail(int status, const char *const *parts)
{
    text_write(2, parts);
    for (;;)
        LINUX(EXIT_GROUP, status);
}

const char *text_decimal(char digits[11], uint32_t number)
{
    char *first = digits + 10;
    *first = 0;
    do {
        *--first = (char)('0' + number % 10);
        number /= 10;
    } while (number);
    return first;
}

bool text_equal(const char *text, const char *other)
{
    const char *rest = text_after(text, other);
    return rest && !*rest;
}

const char *text_after(const char *text, const char *prefix)
{
    while (*prefix)
        if (*text++ != *prefix++)
            return NULL;
    return text;
}

const char *text_number(const char *text, char end, uint32_t most, uint32_t *number)
{
    if (!text || *text == end)
        return NULL;
    for (*number = 0; *text != end; text++) {
        uint64_t longer = (uint64_t)*number * 10 + (uint64_t)(*text - '0');
        if (*text < '0' || *text > '9' || longer > most)
            return NULL;
        *number = (uint32_t)longer;
    }
    return text + 1;
}
