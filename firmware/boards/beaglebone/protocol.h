/* Version 1 of leakgauge's target protocol: what a request means, and how it is answered. */

#ifndef PROTOCOL_H
#define PROTOCOL_H

#include "target.h"

enum {
    VERSION = 1,
    MOST_INPUTS = 256, /* Few enough to beat the host's time-out with the slowest randomness. */
    LONGEST_REQUEST = 8 + MOST_INPUTS * (KEY_BYTES + BLOCK_BYTES),
    LONGEST_TEXT = 256,
};

/* The protocol is little-endian, like the board, so these structures are its bytes. */
typedef struct {
    char magic[2];
    uint8_t version;
    uint8_t code; /* A request's command, or a reply's status. */
    uint32_t length;
} frame_header;

typedef struct {
    frame_header header;
    union {
        uint8_t bytes[LONGEST_REQUEST];
        struct {
            uint32_t flags, count;
            uint8_t records[LONGEST_REQUEST - 8];
        } batch;
        struct {
            char cipher[16];
            uint32_t abilities, most_inputs, mask_bytes;
            uint16_t block_bytes, key_bytes, shares, zero;
            char description[LONGEST_TEXT];
        } hello;
    };
} frame;

/* Return whether a payload may be read after this header. If not, write the refusal. */
bool protocol_admit(const frame_header *header, frame *reply);

/* `setup` says, for the hello, where the masks come from and which pin is used. */
void protocol_answer(target *board, const char *setup, const frame *request, frame *reply);

#endif
