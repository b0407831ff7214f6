/* Several clients may be connected, so that one that is idle, or has vanished without a word,
 * locks nobody out. A frame that has begun has a deadline. */

#include "server.h"

#include "linux.h"
#include "protocol.h"
#include "text.h"

enum { MOST_CLIENTS = 8, FRAME_MICROSECONDS = 2000000 };

enum { AF_INET = 2, SOCK_STREAM = 1, SOL_SOCKET = 1, SO_REUSEADDR = 2, SHUT_WR = 1 };
enum { IPPROTO_TCP = 6, TCP_NODELAY = 1, MSG_DONTWAIT = 0x40, MSG_NOSIGNAL = 0x4000 };
enum { POLLIN = 1, POLLOUT = 4 };

typedef struct {
    uint16_t family;
    uint8_t port[2], host[4], zero[8];
} socket_address;

typedef struct {
    int file;
    short events, happened;
} watched;

static void turn_on(int socket, int level, int option)
{
    int on = 1;
    LINUX(SETSOCKOPT, socket, level, option, (long)&on, sizeof on);
}

int server_listen(const char *address)
{
    socket_address place = {.family = AF_INET};
    const char *rest = address;
    uint32_t number = 0;
    for (int i = 0; i < 4; i++) {
        rest = text_number(rest, "...:"[i], 255, &number);
        place.host[i] = (uint8_t)number;
    }
    if (!text_number(rest, 0, 65535, &number))
        FAIL(BAD_USAGE, "--listen ", address, " is not understood. Write A.B.C.D:PORT.");
    place.port[0] = (uint8_t)(number >> 8);
    place.port[1] = (uint8_t)number;

    /* It does not block, because a client may be gone by the time that it is accepted. */
    int listener = LINUX(SOCKET, AF_INET, SOCK_STREAM | LINUX_O_NONBLOCK);
    turn_on(listener, SOL_SOCKET, SO_REUSEADDR);
    if (LINUX(BIND, listener, (long)&place, sizeof place) || LINUX(LISTEN, listener, 64))
        FAIL(BOARD_FAILURE, "cannot listen on ", address, ". Check that the address is this ",
             "board's, and that no other program has the port.");
    return listener;
}

static void announce(int listener)
{
    socket_address place = {0};
    int size = sizeof place;
    LINUX(GETSOCKNAME, listener, (long)&place, (long)&size);
    PRINT("listening on ", DECIMAL(place.host[0]), ".", DECIMAL(place.host[1]), ".",
          DECIMAL(place.host[2]), ".", DECIMAL(place.host[3]), ":",
          DECIMAL(place.port[0] << 8 | place.port[1]));
}

/* Receive (POLLIN) or send (POLLOUT) exactly `count` bytes of a frame that began at `start`. */
static bool transfer(int client, short direction, void *bytes, size_t count, uint32_t start)
{
    for (uint8_t *next = bytes; count;) {
        uint32_t spent = linux_microseconds() - start;
        if (spent >= FRAME_MICROSECONDS)
            return false;
        const long flags = MSG_DONTWAIT | MSG_NOSIGNAL; /* SIGPIPE would end the program. */
        long moved = direction == POLLIN ? LINUX(RECV, client, (long)next, (long)count, flags)
                                         : LINUX(SEND, client, (long)next, (long)count, flags);
        if (moved == -LINUX_EAGAIN || moved == -LINUX_EINTR) {
            watched one = {client, direction, 0};
            LINUX(POLL, (long)&one, 1, (FRAME_MICROSECONDS - spent) / 1000 + 1);
            continue;
        }
        if (moved <= 0)
            return false;
        next += moved;
        count -= (size_t)moved;
    }
    return true;
}

static bool send_frame(int client, frame *reply)
{
    size_t size = sizeof reply->header + reply->header.length;
    return transfer(client, POLLOUT, reply, size, linux_microseconds());
}

/* Return whether the connection can go on. */
static bool serve_request(int client, target *board, const char *setup)
{
    static frame request, reply;
    uint32_t start = linux_microseconds();
    if (!transfer(client, POLLIN, &request.header, sizeof request.header, start))
        return false;
    if (!protocol_admit(&request.header, &reply)) {
        /* Closing on unread bytes resets the connection, which could wipe out the refusal. */
        send_frame(client, &reply);
        LINUX(SHUTDOWN, client, SHUT_WR);
        while (transfer(client, POLLIN, &request, sizeof request, start))
            continue;
        return false;
    }
    if (!transfer(client, POLLIN, request.bytes, request.header.length, start))
        return false;
    protocol_answer(board, setup, &request, &reply);
    return send_frame(client, &reply);
}

/* Give a new client a free place, or else that of the client that has been silent longest. */
static void welcome(int listener, watched *clients, uint64_t *last_turn, uint64_t turn)
{
    int client = LINUX(ACCEPT, listener);
    if (client < 0)
        return;
    turn_on(client, IPPROTO_TCP, TCP_NODELAY);
    int place = 0;
    for (int i = 1; i < MOST_CLIENTS; i++)
        if (last_turn[i] < last_turn[place])
            place = i;
    if (clients[place].file >= 0)
        LINUX(CLOSE, clients[place].file);
    clients[place].file = client;
    last_turn[place] = turn;
}

void server_run(int listener, target *board, const char *setup)
{
    watched files[1 + MOST_CLIENTS], *clients = files + 1;
    uint64_t last_turn[MOST_CLIENTS] = {0}; /* Zero marks a free place. */
    for (int i = 0; i <= MOST_CLIENTS; i++)
        files[i] = (watched){i ? -1 : listener, POLLIN, 0};
    announce(listener);

    for (uint64_t turn = 1;; turn++) {
        if (LINUX(POLL, (long)files, 1 + MOST_CLIENTS, -1) <= 0)
            continue;
        for (int i = 0; i < MOST_CLIENTS; i++) {
            if (!clients[i].happened)
                continue;
            last_turn[i] = turn;
            if (!serve_request(clients[i].file, board, setup)) {
                LINUX(CLOSE, clients[i].file);
                clients[i].file = -1;
                last_turn[i] = 0;
            }
        }
        if (files[0].happened)
            welcome(listener, clients, last_turn, turn);
    }
}
