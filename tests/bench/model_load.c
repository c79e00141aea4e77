/* The two ends of a model proxy's benchmark, in C so that the proxy between them is what gets measured.
 *
 *   model_load origin ADDRESS PORT REPLY_FILE [PEM_FILE]
 *       Reads each request whole, and answers with the file. With a key and certificate, over TLS.
 *   model_load client ADDRESS PORT AT_ONCE SECONDS REQUEST_FILE...
 *       Sends the requests in turn on kept-alive connections. A reply counts if it is a 200 and a whole stream.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "load.h"

enum { MOST_FDS = 1024, EVENTS = 64, BLOCK = 1 << 18, MOST_KEPT = 1 << 15, MOST_SAMPLES = 1 << 20 };

struct file { char *bytes; long size; };
static struct peer { SSL *tls; struct file *request; long sent, missing, kept; double began; char text[MOST_KEPT]; } peers[MOST_FDS];
static int poller;

static void watch(int fd, int operation, unsigned events) {
    must(fd < MOST_FDS ? epoll_ctl(poller, operation, fd, &(struct epoll_event){events, {.fd = fd}}) : -1, "epoll_ctl");
}

static struct file read_file(const char *name) {
    FILE *file = fopen(name, "rb");
    must(file ? fseek(file, 0, SEEK_END) : -1, name);
    struct file whole = {malloc(ftell(file)), ftell(file)};
    rewind(file);
    must(fread(whole.bytes, whole.size, 1, file) - 1, name);
    return whole;
}

static int new_socket(void) {
    int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    return fd;
}

/* Returns whether the connection is still open. `missing` is negative until the head is whole. */
static int serve(int fd, struct peer *peer, struct file reply) {
    static char ignored[BLOCK];
    for (;;) {
        char *into = peer->missing < 0 ? peer->text + peer->kept : ignored, *end, *length;
        int room = peer->missing < 0 ? MOST_KEPT - 1 - peer->kept : BLOCK;
        int size = peer->tls ? SSL_read(peer->tls, into, room) : read(fd, into, room);
        if (size <= 0) return peer->tls ? SSL_get_error(peer->tls, size) == SSL_ERROR_WANT_READ : size && errno == EAGAIN;
        if (peer->missing >= 0) {
            peer->missing -= size;
        } else {
            peer->text[peer->kept += size] = 0;
            if (!(end = strstr(peer->text, "\r\n\r\n"))) continue;
            *end = 0;
            length = strcasestr(peer->text, "content-length:");
            peer->missing = (length ? atol(length + 15) : 0) - (peer->text + peer->kept - end - 4);
        }
        if (peer->missing == 0) {
            peer->missing = -1, peer->kept = 0;
            return (peer->tls ? SSL_write(peer->tls, reply.bytes, reply.size) : write(fd, reply.bytes, reply.size)) > 0;
        }
    }
}

static void origin(struct sockaddr_in own, struct file reply, const char *pem) {
    SSL_CTX *context = pem ? SSL_CTX_new(TLS_server_method()) : NULL;
    if (pem) {
        SSL_CTX_use_certificate_chain_file(context, pem), SSL_CTX_use_PrivateKey_file(context, pem, SSL_FILETYPE_PEM);
        SSL_CTX_set_read_ahead(context, 1), SSL_CTX_set_default_read_buffer_len(context, BLOCK);
    }
    int listener = new_socket();
    must(bind(listener, (void *)&own, sizeof own), "bind"), must(listen(listener, 1024), "listen");
    watch(listener, EPOLL_CTL_ADD, EPOLLIN);
    puts("listening"), fflush(stdout);
    for (struct epoll_event events[EVENTS];;)
        for (int ready = epoll_wait(poller, events, EVENTS, -1); ready-- > 0;) {
            int fd = events[ready].data.fd;
            if (fd == listener) {
                watch(fd = must(accept4(listener, NULL, NULL, SOCK_NONBLOCK), "accept"), EPOLL_CTL_ADD, EPOLLIN);
                peers[fd] = (struct peer){.tls = pem ? SSL_new(context) : NULL, .missing = -1};
                if (pem) SSL_set_fd(peers[fd].tls, fd), SSL_set_accept_state(peers[fd].tls);
            } else if (!serve(fd, &peers[fd], reply)) {
                SSL_free(peers[fd].tls), ERR_clear_error(), close(fd);
            }
        }
}

static void send_more(int fd, int was_waiting) {
    struct peer *peer = &peers[fd];
    long size = send(fd, peer->request->bytes + peer->sent, peer->request->size - peer->sent, MSG_DONTWAIT);
    peer->sent += size < 0 && errno == EAGAIN ? 0 : must(size, "send");
    int waiting = peer->sent < peer->request->size;
    if (waiting != was_waiting) watch(fd, EPOLL_CTL_MOD, waiting ? EPOLLOUT : EPOLLIN);
}

static void ask(int fd, struct file *request) {
    peers[fd].request = request, peers[fd].sent = peers[fd].kept = 0, peers[fd].began = now();
    send_more(fd, 0);
}

static void client(struct sockaddr_in proxy, int at_once, double seconds, struct file *requests, int count) {
    static double took[MOST_SAMPLES];
    long served = 0, asked = 0;
    double start = now();
    while (asked < at_once) {
        int fd = new_socket();
        must(connect(fd, (void *)&proxy, sizeof proxy), "connect");
        watch(fd, EPOLL_CTL_ADD, EPOLLIN), ask(fd, &requests[asked++ % count]);
    }
    for (struct epoll_event events[EVENTS]; served < asked;) {
        int ready = must(epoll_wait(poller, events, EVENTS, 60000) ?: (errno = ETIMEDOUT, -1), "epoll_wait");
        while (ready-- > 0) {
            int fd = events[ready].data.fd;
            struct peer *peer = &peers[fd];
            if (peer->sent < peer->request->size) {
                send_more(fd, 1);
                continue;
            }
            long size = read(fd, peer->text + peer->kept, MOST_KEPT - 1 - peer->kept);
            peer->text[peer->kept += must(size, "read")] = 0;
            int ended = peer->kept > 12 && !strcmp(peer->text + peer->kept - 7, "\r\n0\r\n\r\n");
            if (!size || strncmp(peer->text, "HTTP/1.1 200", 12) || (ended && !strstr(peer->text, "message_stop")))
                fprintf(stderr, "a wrong reply: %s\n", peer->text), exit(1);
            if (!ended) continue;
            took[served++] = now() - peer->began;
            if (now() - start < seconds && asked < MOST_SAMPLES) ask(fd, &requests[asked++ % count]);
        }
    }
    double elapsed = now() - start;
    qsort(took, served, sizeof *took, ascending);
    printf("{\"seconds\": %f, \"served\": %ld, \"median_ms\": %f, \"p99_ms\": %f}\n", elapsed, served,
           took[served / 2] * 1e3, took[served * 99 / 100] * 1e3);
}

int main(int count, char **words) {
    if (count < 5) return fputs("see the top of model_load.c\n", stderr), 2;
    struct sockaddr_in address = {AF_INET, htons(atoi(words[3])), {inet_addr(words[2])}, {0}};
    struct file requests[count];
    signal(SIGPIPE, SIG_IGN);
    poller = must(epoll_create1(0), "epoll_create1");
    if (!strcmp(words[1], "origin")) origin(address, read_file(words[4]), words[5]);
    for (int word = 6; word < count; word++) requests[word - 6] = read_file(words[word]);
    client(address, atoi(words[4]), atof(words[5]), requests, count - 6);
}
