# Prometheus alert rules for rtproxy. Copy the file to change a threshold.
groups:
  - name: rtproxy
    rules:
      - alert: RtproxyDown
        expr: up{job=~".*rtproxy.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "rtproxyd at {{ $labels.instance }} does not answer"
          description: "See `systemctl status rtproxyd`, and metricsListen in its configuration."

      - alert: RtproxyFeedDown
        # An on-demand server at rest is not wanted, nor is one that an administrator has disconnected.
        expr: rtproxy_up == 0 and rtproxy_server_wanted == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No data flows from {{ $labels.server }}"
          description: "`rtctl status` gives the cause."

      - alert: RtproxyFeedQuiet
        # `for` also gives a server that has only just been subscribed to its time to speak.
        expr: rtproxy_last_event_age_seconds > 300 and rtproxy_up == 1 and rtproxy_subscriptions > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.server }} is connected, but has sent nothing for {{ $value | humanizeDuration }}"
          description: "`rtctl subscriptions` shows the age of each item."

      - alert: RtproxyFeedLosing
        # After a crash a counter can be back at its old value before the next scrape.
        expr: >-
          increase(rtproxy_gaps_total{reason=~"reconnect|upstream|restart"}[10m]) > 0
          or (rtproxy_gaps_total{reason=~"reconnect|upstream|restart"} > 0
          and on (job, instance) changes(rtproxy_start_time_seconds[10m]) > 0)
        labels: { severity: warning }
        annotations:
          summary: "Events from {{ $labels.server }} were lost ({{ $labels.reason }})"
          description: "Its apps are told with a gap. `journalctl -u rtproxyd` has what happened to the session."

      - alert: RtproxySubscriptionsStale
        # RtproxyFeedDown speaks for the subscriptions of a server that is down.
        expr: rtproxy_stale_subscriptions > 0 unless (rtproxy_up == 0 and rtproxy_server_wanted == 1)
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Subscriptions to {{ $labels.server }} are stale: {{ $value }}"
          description: "The server refuses them, was disconnected, or is quiet past staleAfter. See `rtctl subscriptions`."

      - alert: RtproxySendsFailing
        expr: sum without (durable) (increase(rtproxy_sends_total{outcome=~"not_sent|unknown"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Sends to {{ $labels.server }} have failed ({{ $labels.outcome }})"
          description: "Each sender was given the cause."

      - alert: RtproxyAppLagging
        # The counter catches an app that falls behind between two scrapes, and the gauge one that stays behind.
        expr: >-
          sum without (server, reason) (increase(rtproxy_gaps_total{reason="slow"}[10m])) > 0
          or rtproxy_lagging_clients > 0
        labels: { severity: warning }
        annotations:
          summary: "An app on {{ $labels.instance }} reads too slowly and loses events"
          description: "`rtctl clients` shows which."

      - alert: RtproxyConsumerLagging
        expr: rtproxy_consumer_lag > 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The consumer {{ $labels.consumer }} is {{ $value }} events behind {{ $labels.stream }}"
          description: "It loses what the stream no longer keeps. See `rtctl consumers`."

      - alert: RtproxyJournalFailing
        expr: rtproxy_journal_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The journal on {{ $labels.instance }} cannot use its disk"
          description: "Streams are not recorded and durable sends are refused. `rtctl doctor` gives the cause."

      - alert: RtproxyJournalLosing
        expr: increase(rtproxy_stream_events_lost_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The stream {{ $labels.stream }} has lost events to a full or slow disk"
          description: "Its readers get a gap there. See `rtctl streams`."

      - alert: RtproxyFleetNoQuorum
        expr: rtproxy_fleet_quorum == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not reach a quorum of etcd"
          description: "Its shared servers are stale. `rtctl fleet` gives the cause."

      - alert: RtproxyFleetNoLeader
        # RtproxyFleetNoQuorum speaks for a member that cannot know.
        expr: rtproxy_fleet_has_leader == 0 and on (job, instance) rtproxy_fleet_quorum == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "No member of the fleet leads {{ $labels.server }}"
          description: "`rtctl fleet` shows who is ready to."

      - alert: RtproxyFleetNoStandby
        expr: rtproxy_fleet_members < 2 and rtproxy_fleet_quorum == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is the only member of its fleet"
          description: "Nobody can take over if it fails. See `rtctl doctor` on the other machines."

      - alert: RtproxyFleetUnreachable
        expr: rtproxy_fleet_unreachable_members > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot reach another member of its fleet"
          description: "That member would be of no use to it as a leader. See `rtctl doctor`."
