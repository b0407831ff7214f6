#include "protocol.h"

#include "firmware.h"
#include "masked_aes.h"
#include "text.h"

enum command { HELLO = 1, ENCRYPT = 2 };

enum status {
    OK,
    BAD_FRAME,
    BAD_VERSION,
    UNKNOWN_COMMAND,
    BAD_LENGTH,
    UNSUPPORTED_FLAGS,
    BAD_COUNT,
    TARGET_FAILED,
};

enum { FLAGS = KEY_EACH | MASKS_OFF | FIRST_ROUND, BATCH_BYTES = 8, HELLO_BYTES = 36 };

_Static_assert(offsetof(frame, hello.description) == 8 + HELLO_BYTES, "a frame has no padding");

static void finish(frame *reply, enum status status, uint32_t length)
{
    reply->header = (frame_header){{'L', 'G'}, VERSION, (uint8_t)status, length};
}

#define REFUSE(reply, status, ...) \
    finish(reply, status, JOIN((char *)(reply)->bytes, LONGEST_TEXT, __VA_ARGS__))

static void hello(const target *board, const char *setup, frame *reply)
{
    reply->hello = (__typeof__(reply->hello)){
        .cipher = "aes-128",
        .abilities = FLAGS | (board->pin.stand_in ? MODELLED : 0),
        .most_inputs = MOST_INPUTS,
        .block_bytes = BLOCK_BYTES,
        .key_bytes = KEY_BYTES,
        .shares = MASKED_AES_SHARES,
    };
    size_t length = JOIN(reply->hello.description, LONGEST_TEXT, FIRMWARE ", ", setup);
    finish(reply, OK, HELLO_BYTES + length);
}

static bool check_batch(const frame *request, frame *reply)
{
    uint32_t flags = request->batch.flags, count = request->batch.count;
    uint32_t keys = flags & KEY_EACH ? count : 1;
    uint32_t expected = BATCH_BYTES + keys * KEY_BYTES + count * BLOCK_BYTES;
    if (request->header.length < BATCH_BYTES)
        REFUSE(reply, BAD_LENGTH, "the request ends before its count of inputs");
    else if (flags & ~(uint32_t)FLAGS)
        REFUSE(reply, UNSUPPORTED_FLAGS, "the request has a flag that was not announced");
    else if (count < 1 || count > MOST_INPUTS)
        REFUSE(reply, BAD_COUNT, "a batch has 1 to ", DECIMAL(MOST_INPUTS), " inputs");
    else if (request->header.length != expected)
        REFUSE(reply, BAD_LENGTH, DECIMAL(count), " inputs take ", DECIMAL(expected), " bytes");
    else
        return true;
    return false;
}

static void encrypt_batch(target *board, const frame *request, frame *reply)
{
    uint32_t flags = request->batch.flags, count = request->batch.count;
    const uint8_t *next = request->batch.records;
    for (uint32_t i = 0; i < count; i++, next += BLOCK_BYTES) {
        bool keyed = true;
        if (i == 0 || flags & KEY_EACH) {
            keyed = target_set_key(board, flags, next);
            next += KEY_BYTES;
        }
        if (!keyed || !target_encrypt(board, flags, next, reply->bytes + i * BLOCK_BYTES)) {
            REFUSE(reply, TARGET_FAILED, board->source.failure, ", after ", DECIMAL(i), " of ",
                   DECIMAL(count), " inputs");
            return;
        }
    }
    finish(reply, OK, count * BLOCK_BYTES);
}

bool protocol_admit(const frame_header *header, frame *reply)
{
    if (header->magic[0] != 'L' || header->magic[1] != 'G')
        REFUSE(reply, BAD_FRAME, "a frame opens with 'LG'");
    else if (header->version != VERSION)
        REFUSE(reply, BAD_VERSION, "this agent speaks version ", DECIMAL(VERSION));
    else if (header->length > LONGEST_REQUEST)
        REFUSE(reply, BAD_FRAME, "a request has at most ", DECIMAL(LONGEST_REQUEST), " bytes");
    else
        return true;
    return false;
}

void protocol_answer(target *board, const char *setup, const frame *request, frame *reply)
{
    if (request->header.code == ENCRYPT) {
        if (check_batch(request, reply))
            encrypt_batch(board, request, reply);
    } else if (request->header.code != HELLO) {
        REFUSE(reply, UNKNOWN_COMMAND, "there is no command ", DECIMAL(request->header.code));
    } else if (request->header.length) {
        REFUSE(reply, BAD_LENGTH, "a hello request has no payload");
    } else {
        hello(board, setup, reply);
    }
}
