# For `promtool test rules`. A series has one value a minute.
rule_files: [../../../config/monitoring/alerts.yml]
tests:
  - name: the daemon is down
    interval: 1m
    input_series:
      - { series: 'up{job="rtproxy",instance="host"}', values: 1 0 1 0x5 }
      - { series: 'up{job="other",instance="host"}', values: 0x8 }
    alert_rule_test:
      - { eval_time: 4m, alertname: RtproxyDown }
      - eval_time: 5m
        alertname: RtproxyDown
        exp_alerts:
          - exp_labels: { severity: critical, job: rtproxy, instance: host }
            exp_annotations:
              summary: rtproxyd at host does not answer
              description: See `systemctl status rtproxyd`, and metricsListen in its configuration.

  - name: a feed is down, and not just at rest or reconnecting
    interval: 1m
    input_series:
      - { series: 'rtproxy_up{server="down"}', values: 1 0x10 }
      - { series: 'rtproxy_server_wanted{server="down"}', values: 1x11 }
      - { series: 'rtproxy_stale_subscriptions{server="down"}', values: 0 3x10 }
      - { series: 'rtproxy_up{server="resting"}', values: 0x11 }
      - { series: 'rtproxy_server_wanted{server="resting"}', values: 0x11 }
      - { series: 'rtproxy_up{server="reconnecting"}', values: 1 1 0 0 1x7 }
      - { series: 'rtproxy_server_wanted{server="reconnecting"}', values: 1x11 }
    alert_rule_test:
      - { eval_time: 2m, alertname: RtproxyFeedDown }
      - eval_time: 3m
        alertname: RtproxyFeedDown
        exp_alerts:
          - exp_labels: { severity: critical, server: down }
            exp_annotations: { summary: No data flows from down, description: "`rtctl status` gives the cause." }
      - { eval_time: 10m, alertname: RtproxySubscriptionsStale }

  - name: a feed is quiet, and not just unused, down or woken a moment ago
    interval: 1m
    input_series:
      - { series: 'rtproxy_last_event_age_seconds{server="quiet"}', values: 0+60x11 1 }
      - { series: 'rtproxy_up{server="quiet"}', values: 1x12 }
      - { series: 'rtproxy_subscriptions{server="quiet"}', values: 1x12 }
      - { series: 'rtproxy_last_event_age_seconds{server="unused"}', values: 0+60x12 }
      - { series: 'rtproxy_up{server="unused"}', values: 1x12 }
      - { series: 'rtproxy_subscriptions{server="unused"}', values: 0x12 }
      - { series: 'rtproxy_last_event_age_seconds{server="down"}', values: 0+60x12 }
      - { series: 'rtproxy_up{server="down"}', values: 0x12 }
      - { series: 'rtproxy_subscriptions{server="down"}', values: 1x12 }
      - { series: 'rtproxy_last_event_age_seconds{server="woken"}', values: 9000+60x12 }
      - { series: 'rtproxy_up{server="woken"}', values: 0x8 1x3 }
      - { series: 'rtproxy_subscriptions{server="woken"}', values: 0x8 1x3 }
    alert_rule_test:
      - { eval_time: 10m, alertname: RtproxyFeedQuiet }
      - eval_time: 11m
        alertname: RtproxyFeedQuiet
        exp_alerts:
          - exp_labels: { severity: warning, server: quiet }
            exp_annotations:
              summary: quiet is connected, but has sent nothing for 11m 0s
              description: "`rtctl subscriptions` shows the age of each item."
      - { eval_time: 12m, alertname: RtproxyFeedQuiet }

  - name: one lost session alerts for ten minutes, and neither an app's own gap nor a reset counter does
    interval: 1m
    input_series:
      - { series: 'rtproxy_gaps_total{server="prices",reason="reconnect"}', values: 0 0 1x15 }
      - { series: 'rtproxy_gaps_total{server="prices",reason="upstream"}', values: 7 7 0x15 }
      - { series: 'rtproxy_gaps_total{server="prices",reason="expired"}', values: 0+1x17 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyFeedLosing }
      - eval_time: 2m
        alertname: RtproxyFeedLosing
        exp_alerts:
          - exp_labels: { severity: warning, server: prices, reason: reconnect }
            exp_annotations:
              summary: Events from prices were lost (reconnect)
              description: Its apps are told with a gap. `journalctl -u rtproxyd` has what happened to the session.
      - { eval_time: 2m, alertname: RtproxyAppLagging }
      - { eval_time: 13m, alertname: RtproxyFeedLosing }

  - name: a second crash alerts, though its counter looks unchanged
    interval: 1m
    input_series:
      - { series: 'rtproxy_gaps_total{server="prices",reason="restart"}', values: 1x20 }
      - { series: rtproxy_start_time_seconds, values: 100 100 900x18 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyFeedLosing }
      - eval_time: 2m
        alertname: RtproxyFeedLosing
        exp_alerts:
          - exp_labels: { severity: warning, server: prices, reason: restart }
            exp_annotations:
              summary: Events from prices were lost (restart)
              description: Its apps are told with a gap. `journalctl -u rtproxyd` has what happened to the session.
      - { eval_time: 13m, alertname: RtproxyFeedLosing }

  - name: subscriptions are stale on a server that is up
    interval: 1m
    input_series:
      - { series: 'rtproxy_stale_subscriptions{server="prices"}', values: 0 2x6 }
      - { series: 'rtproxy_up{server="prices"}', values: 1x7 }
      - { series: 'rtproxy_server_wanted{server="prices"}', values: 1x7 }
    alert_rule_test:
      - { eval_time: 5m, alertname: RtproxySubscriptionsStale }
      - eval_time: 6m
        alertname: RtproxySubscriptionsStale
        exp_alerts:
          - exp_labels: { severity: warning, server: prices }
            exp_annotations:
              summary: "Subscriptions to prices are stale: 2"
              description: The server refuses them, was disconnected, or is quiet past staleAfter. See `rtctl subscriptions`.

  - name: sends fail, and a server's own refusal is an answer
    interval: 1m
    input_series:
      - { series: 'rtproxy_sends_total{server="orders",outcome="sent",durable="false"}', values: 0+5x3 }
      - { series: 'rtproxy_sends_total{server="orders",outcome="refused",durable="false"}', values: 0+1x3 }
      - { series: 'rtproxy_sends_total{server="orders",outcome="unknown",durable="false"}', values: 0x3 }
      - { series: 'rtproxy_sends_total{server="orders",outcome="unknown",durable="true"}', values: 0 0 1 1 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxySendsFailing }
      - eval_time: 2m
        alertname: RtproxySendsFailing
        exp_alerts:
          - exp_labels: { severity: warning, server: orders, outcome: unknown }
            exp_annotations:
              summary: Sends to orders have failed (unknown)
              description: Each sender was given the cause.

  - name: an app lags between two scrapes, or for good
    interval: 1m
    input_series:
      - { series: 'rtproxy_gaps_total{instance="brief",server="prices",reason="slow"}', values: 0 0 1x15 }
      - { series: 'rtproxy_lagging_clients{instance="brief"}', values: 0x17 }
      - { series: 'rtproxy_gaps_total{instance="stuck",server="prices",reason="slow"}', values: 0 0 1x15 }
      - { series: 'rtproxy_lagging_clients{instance="stuck"}', values: 0 0 1x15 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyAppLagging }
      - eval_time: 2m
        alertname: RtproxyAppLagging
        exp_alerts:
          - exp_labels: { severity: warning, instance: brief }
            exp_annotations:
              summary: An app on brief reads too slowly and loses events
              description: "`rtctl clients` shows which."
          - &stuck
            exp_labels: { severity: warning, instance: stuck }
            exp_annotations:
              summary: An app on stuck reads too slowly and loses events
              description: "`rtctl clients` shows which."
      - { eval_time: 2m, alertname: RtproxyFeedLosing }
      - { eval_time: 15m, alertname: RtproxyAppLagging, exp_alerts: [*stuck] }

  - name: a consumer stays behind, and another catches up
    interval: 1m
    input_series:
      - { series: 'rtproxy_consumer_lag{stream="trades",consumer="stuck"}', values: 2000+100x10 }
      - { series: 'rtproxy_consumer_lag{stream="trades",consumer="busy"}', values: 9000-900x10 }
    alert_rule_test:
      - { eval_time: 9m, alertname: RtproxyConsumerLagging }
      - eval_time: 10m
        alertname: RtproxyConsumerLagging
        exp_alerts:
          - exp_labels: { severity: warning, stream: trades, consumer: stuck }
            exp_annotations:
              summary: The consumer stuck is 3000 events behind trades
              description: It loses what the stream no longer keeps. See `rtctl consumers`.

  - name: the journal fails, and then loses events
    interval: 1m
    input_series:
      - { series: 'rtproxy_journal_up{instance="host"}', values: 1 0 0 0 1 }
      - { series: 'rtproxy_stream_events_lost_total{stream="trades"}', values: 0 0 0 40 40 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyJournalFailing }
      - eval_time: 2m
        alertname: RtproxyJournalFailing
        exp_alerts:
          - exp_labels: { severity: critical, instance: host }
            exp_annotations:
              summary: The journal on host cannot use its disk
              description: Streams are not recorded and durable sends are refused. `rtctl doctor` gives the cause.
      - { eval_time: 2m, alertname: RtproxyJournalLosing }
      - { eval_time: 4m, alertname: RtproxyJournalFailing }
      - eval_time: 4m
        alertname: RtproxyJournalLosing
        exp_alerts:
          - exp_labels: { severity: warning, stream: trades }
            exp_annotations:
              summary: The stream trades has lost events to a full or slow disk
              description: Its readers get a gap there. See `rtctl streams`.

  - name: a member is cut off from etcd, and another only for an election
    interval: 1m
    input_series:
      - { series: 'rtproxy_fleet_quorum{instance="cut"}', values: 1 0x12 }
      - { series: 'rtproxy_fleet_members{instance="cut"}', values: 3 0x12 }
      - { series: 'rtproxy_fleet_has_leader{instance="cut",server="ig"}', values: 1 0x12 }
      - { series: 'rtproxy_fleet_quorum{instance="brief"}', values: 1 0 1x11 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyFleetNoQuorum }
      - eval_time: 2m
        alertname: RtproxyFleetNoQuorum
        exp_alerts:
          - exp_labels: { severity: critical, instance: cut }
            exp_annotations:
              summary: cut does not reach a quorum of etcd
              description: Its shared servers are stale. `rtctl fleet` gives the cause.
      - { eval_time: 12m, alertname: RtproxyFleetNoLeader }
      - { eval_time: 12m, alertname: RtproxyFleetNoStandby }

  - name: a member cannot reach another, and one has only met a restart
    interval: 1m
    input_series:
      - { series: 'rtproxy_fleet_unreachable_members{instance="host"}', values: 0 1x6 }
      - { series: 'rtproxy_fleet_unreachable_members{instance="brief"}', values: 0 1 0x5 }
    alert_rule_test:
      - eval_time: 6m
        alertname: RtproxyFleetUnreachable
        exp_alerts:
          - exp_labels: { severity: warning, instance: host }
            exp_annotations:
              summary: host cannot reach another member of its fleet
              description: That member would be of no use to it as a leader. See `rtctl doctor`.

  - name: the other members go, one server fails over, and one is left without a leader
    interval: 1m
    input_series:
      - { series: 'rtproxy_fleet_quorum{instance="host"}', values: 1x12 }
      - { series: 'rtproxy_fleet_members{instance="host"}', values: 2 1x11 }
      - { series: 'rtproxy_fleet_has_leader{instance="host",server="ig"}', values: 1 0x11 }
      - { series: 'rtproxy_fleet_has_leader{instance="host",server="chat"}', values: 1 0 1x10 }
    alert_rule_test:
      - { eval_time: 1m, alertname: RtproxyFleetNoLeader }
      - eval_time: 2m
        alertname: RtproxyFleetNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, instance: host, server: ig }
            exp_annotations:
              summary: No member of the fleet leads ig
              description: "`rtctl fleet` shows who is ready to."
      - { eval_time: 10m, alertname: RtproxyFleetNoStandby }
      - eval_time: 11m
        alertname: RtproxyFleetNoStandby
        exp_alerts:
          - exp_labels: { severity: warning, instance: host }
            exp_annotations:
              summary: host is the only member of its fleet
              description: Nobody can take over if it fails. See `rtctl doctor` on the other machines.
