/* Linux's system calls on 32-bit ARM (EABI), so that no C library is needed. */

#ifndef LINUX_H
#define LINUX_H

#include <stddef.h>
#include <stdint.h>

enum linux_call {
    LINUX_READ = 3,
    LINUX_WRITE = 4,
    LINUX_OPEN = 5,
    LINUX_CLOSE = 6,
    LINUX_LSEEK = 19,
    LINUX_POLL = 168,
    LINUX_MMAP2 = 192,
    LINUX_FSTAT64 = 197,
    LINUX_EXIT_GROUP = 248,
    LINUX_CLOCK_GETTIME = 263,
    LINUX_SOCKET = 281,
    LINUX_BIND = 282,
    LINUX_LISTEN = 284,
    LINUX_ACCEPT = 285,
    LINUX_GETSOCKNAME = 286,
    LINUX_SEND = 289,
    LINUX_RECV = 291,
    LINUX_SHUTDOWN = 293,
    LINUX_SETSOCKOPT = 294,
    LINUX_PERF_EVENT_OPEN = 364,
    LINUX_GETRANDOM = 384,
};

enum { LINUX_EINTR = 4, LINUX_EAGAIN = 11 };

enum {
    LINUX_O_RDONLY = 0,
    LINUX_O_WRONLY = 1,
    LINUX_O_RDWR = 2,
    LINUX_O_CREAT = 0x40,
    LINUX_O_APPEND = 0x400,
    LINUX_O_NONBLOCK = 0x800,
    LINUX_O_LARGEFILE = 0x20000,
    LINUX_O_SYNC = 0x101000,
};

/* struct stat64, with names for the fields that are used. */
typedef struct {
    uint32_t before[4], mode, between[7];
    uint64_t size, after[6];
} linux_status;

enum { LINUX_S_IFMT = 0xF000, LINUX_S_IFDIR = 0x4000, LINUX_S_IFREG = 0x8000 };

enum { LINUX_MAP_SHARED = 1, LINUX_MAP_PRIVATE = 2, LINUX_MAP_ANONYMOUS = 0x20 };
enum { LINUX_PAGE = 4096 };

/* Return the call's result, or minus an error number. Arguments that are left out are zero. */
#define LINUX(call, ...) linux_call(LINUX_##call, (const long[6]){__VA_ARGS__})

static inline long linux_call(enum linux_call call, const long arguments[6])
{
    register long r0 __asm__("r0") = arguments[0], r1 __asm__("r1") = arguments[1];
    register long r2 __asm__("r2") = arguments[2], r3 __asm__("r3") = arguments[3];
    register long r4 __asm__("r4") = arguments[4], r5 __asm__("r5") = arguments[5];
    /* Thumb code may keep its frame pointer in r7, so the compiler cannot be asked for that. */
    __asm__ volatile("mov ip, r7\n\tmov r7, %[call]\n\tsvc 0\n\tmov r7, ip"
                     : "+r"(r0)
                     : [call] "r"(call), "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5)
                     : "ip", "memory");
    return r0;
}

/* Map `size` bytes, for reading and writing, from a multiple of the page size. NULL on failure. */
static inline void *linux_map(long file, uint32_t offset, size_t size, long flags)
{
    const long read_write = 3;
    long address = LINUX(MMAP2, 0, (long)size, read_write, flags, file, offset / LINUX_PAGE);
    return (unsigned long)address > -(unsigned long)LINUX_PAGE ? NULL : (void *)address;
}

/* Microseconds on the monotonic clock. They wrap round, so only differences mean anything. */
static inline uint32_t linux_microseconds(void)
{
    const long monotonic = 1;
    uint32_t time[2] = {0, 0};
    LINUX(CLOCK_GETTIME, monotonic, (long)time);
    return time[0] * 1000000 + time[1] / 1000;
}

#endif
