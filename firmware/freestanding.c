/* The four functions that a C compiler may call even where there is no C library.
 * They are weak, so that a real library's win. `volatile` keeps the compiler from
 * turning each loop into a call to the function that holds it. */

#include <stddef.h>
#include <stdint.h>

__attribute__((weak)) void *memmove(void *to, const void *from, size_t count)
{
    volatile uint8_t *target = to;
    const uint8_t *source = from;
    if ((uintptr_t)to < (uintptr_t)from)
        for (size_t i = 0; i < count; i++)
            target[i] = source[i];
    else
        while (count--)
            target[count] = source[count];
    return to;
}

__attribute__((weak)) void *memcpy(void *to, const void *from, size_t count)
{
    return memmove(to, from, count);
}

__attribute__((weak)) void *memset(void *to, int value, size_t count)
{
    volatile uint8_t *target = to;
    for (size_t i = 0; i < count; i++)
        target[i] = (uint8_t)value;
    return to;
}

__attribute__((weak)) int memcmp(const void *left, const void *right, size_t count)
{
    const volatile uint8_t *a = left, *b = right;
    for (size_t i = 0; i < count; i++)
        if (a[i] != b[i])
            return a[i] - b[i];
    return 0;
}
