// What Swift cannot import from C: variadic functions, function-like macros and GNU extensions.
#pragma once

#include <curl/curl.h>
#include <getopt.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/types.h>

CURLcode rt_curl_set_long(CURL *handle, CURLoption option, long value);
CURLcode rt_curl_set_string(CURL *handle, CURLoption option, const char *value);
CURLcode rt_curl_set_blob(CURL *handle, CURLoption option, const char *text);
CURLcode rt_curl_set_pointer(CURL *handle, CURLoption option, const void *value);
CURLcode rt_curl_set_data_callback(CURL *handle, CURLoption option, curl_write_callback callback);
CURLcode rt_curl_set_request_callback(CURL *handle, curl_prereq_callback callback, void *context);
CURLcode rt_curl_set_close_callback(CURL *handle, curl_closesocket_callback callback, void *context);
long rt_curl_get_long(CURL *handle, CURLINFO info);
curl_socket_t rt_curl_active_socket(CURL *handle);
void rt_curl_multi_set_callbacks(CURLM *multi, curl_socket_callback on_socket, curl_multi_timer_callback on_timer,
                                 void *context);
static const long rt_curl_auth_any = (long)CURLAUTH_ANY;

// glibc defines each of these as an enumerator and as a macro, and a whole-module build then finds neither.
static const int rt_socket_stream = SOCK_STREAM;
static const int rt_socket_datagram = SOCK_DGRAM;
static const int rt_socket_nonblocking = SOCK_NONBLOCK;
static const int rt_socket_close_on_exec = SOCK_CLOEXEC;
static const int rt_shut_writing = SHUT_WR;
static const int rt_shut_both = SHUT_RDWR;
static const int rt_protocol_tcp = IPPROTO_TCP;

/// accept4 for a non-blocking, close-on-exec connection.
int rt_accept(int listener);

/// SO_PEERCRED.
bool rt_peer_credentials(int socket, pid_t *pid, uid_t *user, gid_t *group);

/// A close-on-exec memfd.
int rt_memory_file(const char *name);

/// A non-blocking netlink socket that hears of new addresses and routes.
int rt_route_monitor(void);

/// Whether the netlink messages announce an address or a route that could reach a server.
bool rt_announces_connectivity(const void *messages, size_t count);

/// Starts a program, found through PATH, in a process group of its own and with default signal handling. It gets
/// `input`, a pipe whose non-blocking reading end is `output`, /dev/null for errors, and no other descriptor.
/// Returns 0 or an errno.
int rt_spawn(char *const *arguments, char *const *environment, int input, pid_t *pid, int *output);

/// SCM_RIGHTS on a datagram socket, up to this many at a time. Receiving returns the count, or -1 when none wait.
#define RT_DESCRIPTORS_PER_MESSAGE 250
bool rt_send_descriptors(int socket, const int *descriptors, size_t count);
int rt_receive_descriptors(int socket, int *descriptors);

/// Returns freed heap memory to the kernel.
void rt_trim_heap(void);

/// Has malloc keep the memory that one busy turn frees, since the next would fault it in again page by page.
void rt_keep_heap_warm(void);
