"""What a reload does away with gives its memory back."""

from budget import capped


def test_servers_that_come_and_go(upstream, start_daemon):
    daemon = start_daemon(upstream.table())
    app = daemon.app()
    upstream.subscribe(app)

    def rename_the_others(generations):
        for generation in generations:
            others = [upstream.table(name=f"s{generation}-{n}", connect="on-demand") for n in range(100)]
            daemon.config_path.write_text("\n".join([upstream.table(), *others]))
            app.ok("reload")

    rename_the_others(range(5))
    with capped(daemon, 3):
        rename_the_others(range(5, 45))
    upstream.assert_delivers(app)
