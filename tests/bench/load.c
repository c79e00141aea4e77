/* The two ends of a proxy benchmark, in C so that the proxy between them is what gets measured.
 *
 *   load origin ADDRESS PORT
 *       Answers a connection's first bytes, then closes: with 1 kB on PORT, without end on PORT + 1.
 *   load client PROXY_ADDRESS PROXY_PORT TARGET HELLO_FILE AT_ONCE COUNT SECONDS
 *       Opens COUNT tunnels, AT_ONCE at a time, for at most SECONDS. Each sends the hello and reads to the end.
 *       With `-` as TARGET there is no CONNECT first.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "load.h"

enum { MOST_FDS = 16384, SMALL = 1024, BLOCK = 1 << 20, EVENTS = 64 };
enum { LISTENING_SMALL = 1, LISTENING_BULK, WANTS_SMALL, WANTS_BULK, SENDING, CONNECTING, ASKED, READING };

static char buffer[BLOCK];
static int state[MOST_FDS], poller;
static double began[MOST_FDS];
static long received[MOST_FDS];

static void watch(int fd, int operation, unsigned events, int next) {
    struct epoll_event event = {events, {.fd = fd}};
    must(fd < MOST_FDS ? epoll_ctl(poller, operation, fd, &event) : -1, "epoll_ctl");
    state[fd] = next;
}

static struct sockaddr_in address_of(const char *address, int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(address)}, {0}};
}

static int new_socket(void) {
    int fd = must(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), "socket"), on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    return fd;
}

static void origin(const char *address, int port) {
    int content = must(memfd_create("content", 0), "memfd_create"), on = 1;
    must(write(content, buffer, BLOCK), "write");
    for (int bulk = 0; bulk < 2; bulk++) {
        struct sockaddr_in own = address_of(address, port + bulk);
        int fd = new_socket();
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
        /* A real origin's buffers are on another machine, and take none of this one's TCP memory. */
        setsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &(int){1 << 17}, sizeof(int));
        must(bind(fd, (void *)&own, sizeof own), "bind");
        must(listen(fd, 4096), "listen");
        watch(fd, EPOLL_CTL_ADD, EPOLLIN, LISTENING_SMALL + bulk);
    }
    puts("listening"), fflush(stdout);
    for (struct epoll_event events[EVENTS];;)
        for (int ready = epoll_wait(poller, events, EVENTS, -1); ready-- > 0;) {
            int fd = events[ready].data.fd, accepted;
            off_t start = 0;
            if (state[fd] <= LISTENING_BULK) {
                while ((accepted = accept4(fd, NULL, NULL, SOCK_NONBLOCK)) >= 0)
                    watch(accepted, EPOLL_CTL_ADD, EPOLLIN, state[fd] == LISTENING_BULK ? WANTS_BULK : WANTS_SMALL);
            } else if (state[fd] == SENDING) {
                if (sendfile(fd, content, &start, BLOCK) < 0 && errno != EAGAIN) close(fd);
            } else if (read(fd, buffer, BLOCK) > 0 && state[fd] == WANTS_BULK) {
                watch(fd, EPOLL_CTL_MOD, EPOLLOUT, SENDING);
            } else {
                send(fd, buffer, SMALL, 0);
                close(fd);
            }
        }
}

static void client(struct sockaddr_in proxy, const char *target, const char *hello_file, int at_once, long count, double seconds) {
    char request[512], hello[4096];
    int request_size = snprintf(request, sizeof request, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n\r\n", target, target);
    int hello_size = must(read(must(open(hello_file, O_RDONLY), hello_file), hello, sizeof hello), "read");
    int direct = !strcmp(target, "-");
    long opened = 0, served = 0, failed = 0, bytes = 0;
    double *took = calloc(count, sizeof *took), start = now();
    for (struct epoll_event events[EVENTS]; served + failed < count && now() - start < seconds;) {
        for (; opened < count && opened - served - failed < at_once; opened++) {
            int fd = new_socket();
            double start = now();
            connect(fd, (void *)&proxy, sizeof proxy);
            watch(fd, EPOLL_CTL_ADD, EPOLLOUT, CONNECTING);
            began[fd] = start, received[fd] = 0;
        }
        for (int ready = epoll_wait(poller, events, EVENTS, 100); ready-- > 0;) {
            int fd = events[ready].data.fd;
            long size = state[fd] == CONNECTING ? write(fd, direct ? hello : request, direct ? hello_size : request_size)
                                                : read(fd, buffer, BLOCK);
            if (size > 0 && state[fd] == CONNECTING) {
                watch(fd, EPOLL_CTL_MOD, EPOLLIN, direct ? READING : ASKED);
            } else if (size > 0 && state[fd] == READING) {
                received[fd] += size, bytes += size;
            } else if (size > 12 && !memcmp(buffer + 9, "200", 3) && write(fd, hello, hello_size) == hello_size) {
                state[fd] = READING;
            } else {
                if (size == 0 && received[fd] == SMALL) took[served++] = now() - began[fd];
                else failed++;
                state[fd] = 0;
                close(fd);
            }
        }
    }
    double elapsed = now() - start;
    /* A tunnel that is still waiting counts at its age, or a starved client would look fast. */
    long timed = served;
    for (int fd = 0; fd < MOST_FDS; fd++)
        if (state[fd]) took[timed++] = now() - began[fd];
    qsort(took, timed, sizeof *took, ascending);
    printf("{\"seconds\": %f, \"served\": %ld, \"failed\": %ld, \"bytes\": %ld, \"p99_ms\": %f}\n", elapsed, served,
           failed, bytes, took[timed * 99 / 100] * 1e3);
}

int main(int count, char **words) {
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    signal(SIGPIPE, SIG_IGN);
    poller = must(epoll_create1(0), "epoll_create1");
    if (count == 4 && !strcmp(words[1], "origin")) origin(words[2], atoi(words[3]));
    if (count != 9 || strcmp(words[1], "client")) return fputs("see the top of load.c\n", stderr), 2;
    client(address_of(words[2], atoi(words[3])), words[4], words[5], atoi(words[6]), atol(words[7]), atof(words[8]));
}
