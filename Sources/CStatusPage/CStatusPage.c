#include "CStatusPage.h"

#include <string.h>

#pragma clang diagnostic ignored "-Wc23-extensions"

static const unsigned char index_html[] = {
#embed "page/index.html"
};
static const unsigned char style_css[] = {
#embed "page/style.css"
};
static const unsigned char icon_svg[] = {
#embed "page/icon.svg"
};
static const unsigned char address_js[] = {
#embed "page/address.js"
};
static const unsigned char board_js[] = {
#embed "page/board.js"
};
static const unsigned char boards_js[] = {
#embed "page/boards.js"
};
static const unsigned char chart_js[] = {
#embed "page/chart.js"
};
static const unsigned char dashboard_js[] = {
#embed "page/dashboard.js"
};
static const unsigned char dom_js[] = {
#embed "page/dom.js"
};
static const unsigned char format_js[] = {
#embed "page/format.js"
};
static const unsigned char journal_js[] = {
#embed "page/journal.js"
};
static const unsigned char main_js[] = {
#embed "page/main.js"
};
static const unsigned char rows_js[] = {
#embed "page/rows.js"
};
static const unsigned char servers_js[] = {
#embed "page/servers.js"
};
static const unsigned char table_js[] = {
#embed "page/table.js"
};
static const unsigned char rtproxy_js[] = {
#embed "../../clients/js/rtproxy.js"
};

#define SCRIPT "text/javascript; charset=utf-8"

static const rt_page_file files[] = {
    {"/", "text/html; charset=utf-8", index_html, sizeof index_html},
    {"/style.css", "text/css; charset=utf-8", style_css, sizeof style_css},
    {"/icon.svg", "image/svg+xml", icon_svg, sizeof icon_svg},
    {"/address.js", SCRIPT, address_js, sizeof address_js},
    {"/board.js", SCRIPT, board_js, sizeof board_js},
    {"/boards.js", SCRIPT, boards_js, sizeof boards_js},
    {"/chart.js", SCRIPT, chart_js, sizeof chart_js},
    {"/dashboard.js", SCRIPT, dashboard_js, sizeof dashboard_js},
    {"/dom.js", SCRIPT, dom_js, sizeof dom_js},
    {"/format.js", SCRIPT, format_js, sizeof format_js},
    {"/journal.js", SCRIPT, journal_js, sizeof journal_js},
    {"/main.js", SCRIPT, main_js, sizeof main_js},
    {"/rows.js", SCRIPT, rows_js, sizeof rows_js},
    {"/servers.js", SCRIPT, servers_js, sizeof servers_js},
    {"/table.js", SCRIPT, table_js, sizeof table_js},
    {"/rtproxy.js", SCRIPT, rtproxy_js, sizeof rtproxy_js},
};

const rt_page_file *rt_page_file_at(const char *path) {
    for (size_t index = 0; index < sizeof files / sizeof *files; index++) {
        if (strcmp(files[index].path, path) == 0) return &files[index];
    }
    return NULL;
}
