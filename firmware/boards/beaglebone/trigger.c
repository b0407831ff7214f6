/* The registers are those of the AM335x's GPIO banks and of its clock module, CM_PER. */

#include "trigger.h"

#include "linux.h"
#include "text.h"

#define MEMORY "/dev/mem"
#define BOARD "/proc/device-tree/compatible"

/* Registers are named by their index in 32-bit words. */
enum { CTRL = 0x130 / 4, OE = 0x134 / 4, CLEARDATAOUT = 0x190 / 4, SETDATAOUT = 0x194 / 4 };
enum { CM_PER = 0x44E00000, MODULEMODE = 3, MODULEMODE_ENABLE = 2, IDLEST = 3 << 16 };
enum { DISABLEMODULE = 1, CLOCK_MICROSECONDS = 100000 };

static const struct {
    uint32_t address, clock;
} banks[] = {[1] = {0x4804C000, 0xAC / 4}, [2] = {0x481AC000, 0xB0 / 4}};

/* Pins that the BeagleBone Black's eMMC and HDMI leave free. */
static const struct {
    const char *name;
    uint8_t bank, line;
} pins[] = {
    {"P8_7", 2, 2},   {"P8_8", 2, 3},   {"P8_9", 2, 5},   {"P8_10", 2, 4},  {"P8_11", 1, 13},
    {"P8_12", 1, 12}, {"P8_15", 1, 15}, {"P8_16", 1, 14}, {"P8_18", 2, 1},  {"P8_26", 1, 29},
    {"P9_12", 1, 28}, {"P9_14", 1, 18}, {"P9_15", 1, 16}, {"P9_16", 1, 19}, {"P9_23", 1, 17},
};
enum { PINS = sizeof pins / sizeof *pins };

static size_t find_pin(const char *name)
{
    char known[8 * PINS] = "";
    size_t length = 0;
    for (size_t i = 0; i < PINS; i++) {
        if (text_equal(name, pins[i].name))
            return i;
        length += JOIN(known + length, sizeof known - 1 - length, " ", pins[i].name);
    }
    FAIL(BAD_USAGE, "--pin ", name, " is not a free pin. Choose one of", known, ".");
}

/* On any other machine, an emulator's host too, these addresses are someone else's memory. */
static bool is_am335x(void)
{
    char names[512] = "";
    long file = LINUX(OPEN, (long)BOARD, LINUX_O_RDONLY);
    long length = LINUX(READ, file, (long)names, sizeof names - 1);
    LINUX(CLOSE, file);
    for (long i = 0; i < length; i++)
        if (text_equal(names + i, "ti,am33xx"))
            return true;
    return false;
}

static volatile uint32_t *map_registers(uint32_t address)
{
    long file = LINUX(OPEN, (long)MEMORY, LINUX_O_RDWR | LINUX_O_SYNC);
    void *registers = file < 0 ? NULL : linux_map(file, address, LINUX_PAGE, LINUX_MAP_SHARED);
    if (!registers)
        FAIL(BOARD_FAILURE, "cannot map the pin's registers from " MEMORY ". Run as root.");
    LINUX(CLOSE, file);
    return registers;
}

/* Touching a bank that has no clock is a bus error. */
static void start_clock(volatile uint32_t *control)
{
    *control = (*control & ~(uint32_t)MODULEMODE) | MODULEMODE_ENABLE;
    for (uint32_t start = linux_microseconds(); *control & IDLEST;)
        if (linux_microseconds() - start > CLOCK_MICROSECONDS)
            FAIL(BOARD_FAILURE, "the clock of the pin's bank does not start. Try another pin.");
}

void trigger_open_pin(trigger *pin, const char *name)
{
    size_t index = find_pin(name), bank = pins[index].bank;
    if (!is_am335x())
        FAIL(BOARD_FAILURE, "--pin needs a BeagleBone, and " BOARD " names no AM335x. ",
             "Under an emulator, use --stand-in.");
    start_clock(map_registers(CM_PER) + banks[bank].clock);
    volatile uint32_t *registers = map_registers(banks[bank].address);
    *pin = (trigger){
        .set = registers + SETDATAOUT,
        .clear = registers + CLEARDATAOUT,
        .bit = 1u << pins[index].line,
    };
    registers[CTRL] &= ~(uint32_t)DISABLEMODULE;
    *pin->clear = pin->bit; /* Low before it drives the line, or the scope might trigger. */
    registers[OE] &= ~pin->bit;
}

void trigger_open_stand_in(trigger *pin, const char *path)
{
    static uint32_t set, clear;
    long log = LINUX(OPEN, (long)path, LINUX_O_WRONLY | LINUX_O_CREAT | LINUX_O_APPEND, 0644);
    if (log < 0)
        FAIL(BAD_USAGE, "cannot write to ", path, ". Give --stand-in another file.");
    *pin = (trigger){.set = &set, .clear = &clear, .bit = 1, .stand_in = true, .log = log};
}

/* The barriers keep the cipher's loads and stores between the edges: NEON runs behind the core. */

void trigger_raise(const trigger *pin)
{
    if (pin->stand_in) {
        *pin->clear = 0;
        LINUX(WRITE, pin->log, (long)"R", 1);
    }
    *pin->set = pin->bit;
    __asm__ volatile("dsb" ::: "memory");
}

void trigger_lower(const trigger *pin)
{
    __asm__ volatile("dsb" ::: "memory");
    if (pin->stand_in)
        LINUX(WRITE, pin->log, (long)(*pin->clear == pin->bit ? "f" : "F"), 1);
    *pin->clear = pin->bit;
}
