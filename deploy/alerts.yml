# Example Prometheus rules for one helper, scraped as job="ipa-helper". See docs/monitoring.md.
groups:
  - name: ipa-helper
    rules:
      - alert: HelperDown
        expr: up{job="ipa-helper"} == 0 or ipa_ready == 0 or absent(up{job="ipa-helper"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The helper is not serving, so the whole network can run no query.
          action: Read its log, and run ipa-helper doctor.

      - alert: VerificationFailed
        expr: increase(ipa_queries_ended_total{outcome="verification_failed"}[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: A helper or a collector departed from the protocol.
          action: Find the query in the log, and tell the other two operators.

      - alert: ReleaseUnsettled
        expr: ipa_open_queries{phase=~"stored|abandoned"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A result is charged, and has been neither released nor refunded.
          action: It settles once all three helpers can reach each other. Run ipa-helper doctor.

      - alert: QueriesFailing
        expr: sum without (outcome) (increase(ipa_queries_ended_total{outcome=~"helper_unavailable|internal|incompatible_version"}[1h])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: Three or more queries failed in an hour through no fault of their collectors.
          action: The log names the peer and stage. Run ipa-helper doctor.

      - alert: QueueStuck
        expr: sum without (phase) (ipa_open_queries{phase=~"started|running"}) > 0 and sum without (outcome) (increase(ipa_queries_ended_total[1h])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Queries are waiting, and none has ended for an hour.
          action: Check the helpers' CPU and the links' throughput.

      - alert: CertificateExpiring
        expr: ipa_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate expires within 30 days.
          action: Renew it as docs/operators.md says.

      - alert: DiskLow
        expr: ipa_disk_free_bytes < 5 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Less than 5 GiB is free for the helper's folder.
          action: Grow the volume, or lower the collectors' limits.

      - alert: CallersRefused
        expr: increase(ipa_refused_calls_total{kind="not_authorised"}[15m]) > 20
        labels: {severity: warning}
        annotations:
          summary: A caller keeps asking for what it may not have.
          action: The log gives its address and the cause.
