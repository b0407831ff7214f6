/* The TCP side of the agent. */

#ifndef SERVER_H
#define SERVER_H

#include "target.h"

/* Return a socket that listens at A.B.C.D:PORT. Failure ends the program. */
int server_listen(const char *address);

/* Print where it listens, then answer requests, one at a time. */
_Noreturn void server_run(int listener, target *board, const char *setup);

#endif
