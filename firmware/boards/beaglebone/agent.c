/* The agent: it encrypts what leakgauge sends, and triggers the scope for each input. */

#include "cycles.h"
#include "server.h"
#include "text.h"

static const char usage[] =
    "usage: agent.elf --listen A.B.C.D:PORT (--pin NAME | --stand-in FILE) [options]\n"
    "       agent.elf --cycles [--randomness file:PATH]\n"
    "\n"
    "  --listen A.B.C.D:PORT  Serve the target protocol there. Port 0 takes a free one.\n"
    "  --pin NAME             The header pin that triggers the scope, such as P9_12.\n"
    "  --stand-in FILE        Use no pin, and append a letter to FILE for each edge.\n"
    "  --randomness MODE      chacha20 (the default), system, file:PATH or preloaded:PATH.\n"
    "  --pause MICROSECONDS   The quiet before and after each pulse. The default is 100.\n"
    "  --cycles               Time the cipher with each kind of randomness, and exit.";

enum { LONGEST_PAUSE = 1000000 };

typedef struct {
    const char *listen, *pin, *stand_in, *randomness, *pause;
    bool cycles, help;
} options;

static const char **value_of(options *given, const char *flag)
{
    if (text_equal(flag, "--listen"))
        return &given->listen;
    if (text_equal(flag, "--pin"))
        return &given->pin;
    if (text_equal(flag, "--stand-in"))
        return &given->stand_in;
    if (text_equal(flag, "--randomness"))
        return &given->randomness;
    if (text_equal(flag, "--pause"))
        return &given->pause;
    FAIL(BAD_USAGE, "there is no option ", flag, ". See --help.");
}

static options parse(char **words)
{
    options given = {.randomness = "chacha20", .pause = "100"};
    while (*words) {
        const char *flag = *words++;
        if (text_equal(flag, "--cycles"))
            given.cycles = true;
        else if (text_equal(flag, "--help") || text_equal(flag, "-h"))
            given.help = true;
        else if (!(*value_of(&given, flag) = *words++))
            FAIL(BAD_USAGE, flag, " needs a value. See --help.");
    }
    return given;
}

static void open_randomness(randomness *source, const char *mode)
{
    const char *path;
    bool opened;
    if (text_equal(mode, "chacha20"))
        opened = randomness_chacha20(source);
    else if (text_equal(mode, "system"))
        opened = randomness_system(source);
    else if ((path = text_after(mode, "file:")))
        opened = randomness_file(source, path);
    else if ((path = text_after(mode, "preloaded:")))
        opened = randomness_preloaded_file(source, path);
    else
        FAIL(BAD_USAGE, "--randomness ", mode, " is not understood. Write chacha20, system, ",
             "file:PATH or preloaded:PATH.");
    if (!opened)
        FAIL(BAD_USAGE, "--randomness ", mode, ": ", source->failure, ".");
}

static _Noreturn void serve(target *board, const options *given)
{
    if (!given->listen)
        FAIL(BAD_USAGE, "give the address to serve, as --listen A.B.C.D:PORT. See --help.");
    if (!given->pin == !given->stand_in)
        FAIL(BAD_USAGE, "give either --pin NAME or, to run without one, --stand-in FILE.");
    if (!text_number(given->pause, 0, LONGEST_PAUSE, &board->pause))
        FAIL(BAD_USAGE, "--pause ", given->pause, " is not a number of microseconds from 0 to ",
             DECIMAL(LONGEST_PAUSE), ".");
    /* A second agent finds the port taken before it can disturb the first one's pin. */
    int listener = server_listen(given->listen);
    if (given->pin)
        trigger_open_pin(&board->pin, given->pin);
    else
        trigger_open_stand_in(&board->pin, given->stand_in);

    static char setup[200];
    JOIN(setup, sizeof setup - 1, given->pin ? "pin " : "stand-in pin (emulated, not measured)",
         given->pin ? given->pin : "", ", pause ", given->pause, " us, randomness ",
         given->randomness);
    server_run(listener, board, setup);
}

int main(int count, char **words)
{
    static target board;
    options given = parse(words + (count > 0));
    if (given.help) {
        PRINT(usage);
        return 0;
    }
    open_randomness(&board.source, given.randomness);
    if (!given.cycles)
        serve(&board, &given);
    if (given.listen || given.pin || given.stand_in)
        FAIL(BAD_USAGE, "--cycles serves nothing. Leave out --listen, --pin and --stand-in.");
    cycles_report(board.source.mode == RANDOMNESS_FILE ? &board.source : NULL);
    return 0;
}
