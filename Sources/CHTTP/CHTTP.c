#include "CHTTP.h"

#include <limits.h>

struct MHD_Daemon *rt_http_start(const char *certificate, const char *key, size_t memory_per_connection,
                                 MHD_AccessHandlerCallback on_request, MHD_NotifyConnectionCallback on_connection,
                                 rt_http_address_callback on_address, void *context) {
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)certificate},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)key},
        // Only elliptic curves exchange keys: with a large finite field a stranger could make a handshake very slow.
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1:-GROUP-DH-ALL:-DHE-RSA:-RSA"},
        {MHD_OPTION_END, 0, NULL},
    };
    // With MHD_USE_TURBO it closes a connection without shutting it down, so a copy of the descriptor lives on.
    unsigned flags = MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
                     (certificate ? MHD_USE_TLS : MHD_USE_TURBO);
    return MHD_start_daemon(flags, 0, NULL, NULL, on_request, context, MHD_OPTION_NOTIFY_CONNECTION, on_connection,
                            context, MHD_OPTION_URI_LOG_CALLBACK, on_address, context, MHD_OPTION_CONNECTION_LIMIT,
                            INT_MAX, MHD_OPTION_CONNECTION_MEMORY_LIMIT, memory_per_connection, MHD_OPTION_ARRAY,
                            certificate ? tls : tls + 3, MHD_OPTION_END);
}

int rt_http_poller(struct MHD_Daemon *server) {
    return MHD_get_daemon_info(server, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
}

int rt_http_descriptor(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

gnutls_session_t rt_http_tls_session(struct MHD_Connection *connection) {
    const union MHD_ConnectionInfo *info = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
    return info ? info->tls_session : NULL;
}
