# Prometheus alert rules for Turnpike. They expect a scrape job with the name "turnpike".
groups:
  - name: turnpike
    rules:
      - alert: TurnpikeDown
        expr: up{job="turnpike"} == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Turnpike on {{ $labels.instance }} does not answer scrapes"

      - alert: TurnpikeReloadFailed
        expr: turnpike_last_reload_successful == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "The last reload on {{ $labels.instance }} failed, and the old config still runs"
          description: "`turnpike status` shows the cause. A restart may fail for the same reason."

      # The threshold is a share of the lifetime, since some certificates are valid for only six days.
      - alert: TurnpikeCertificateExpiresSoon
        expr: |
          (0 < turnpike_certificate_expiry_timestamp_seconds - time() < 14 * 86400)
          < (turnpike_certificate_expiry_timestamp_seconds - turnpike_certificate_start_timestamp_seconds) / 6
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The certificate for {{ $labels.name }} expires in {{ $value | humanizeDuration }}"
          description: "`turnpike certs` shows its next renewal and its last error."

      - alert: TurnpikeCertificateExpired
        expr: turnpike_certificate_expiry_timestamp_seconds <= time()
        labels:
          severity: critical
        annotations:
          summary: "The certificate for {{ $labels.name }} has expired"

      # A name that has never had a certificate has no expiry to alert on, and its handshakes fail.
      - alert: TurnpikeCertificateMissing
        expr: turnpike_certificate_failures > 0 unless turnpike_certificate_expiry_timestamp_seconds
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: "Turnpike on {{ $labels.instance }} has no certificate for {{ $labels.name }}"
          description: "`turnpike certs` shows the last error."

      - alert: TurnpikeCertificateRenewalFailing
        expr: turnpike_certificate_failures > 0 and turnpike_certificate_expiry_timestamp_seconds
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "Turnpike on {{ $labels.instance }} cannot get a new certificate for {{ $labels.name }}"
          description: "`turnpike certs` shows the last error."

      - alert: TurnpikeBackendDown
        expr: turnpike_upstream_server_up == 0 unless turnpike_upstream_server_drained == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The backend {{ $labels.server }} of {{ $labels.upstream }} is down"
          description: "`turnpike status` shows its last error."

      - alert: TurnpikeUpstreamDown
        expr: max without (server) (turnpike_upstream_server_up) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Every backend of {{ $labels.upstream }} is down or drained"

      # The second condition keeps a few errors on a quiet site from alerting.
      - alert: TurnpikeHigh5xxRate
        expr: |
          sum without (code) (rate(turnpike_requests_total{code=~"5.."}[5m]))
            / sum without (code) (rate(turnpike_requests_total[5m])) > 0.05
          and sum without (code) (increase(turnpike_requests_total{code=~"5.."}[5m])) >= 5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.site }} get 5xx"
          description: "`turnpike status` shows the recent errors."

      # A stream's 502 and 503 mean that no backend was reached, or that there was no room for a flow.
      - alert: TurnpikeStreamFailing
        expr: |
          sum without (code) (rate(turnpike_stream_sessions_total{code=~"5.."}[5m]))
            / sum without (code) (rate(turnpike_stream_sessions_total[5m])) > 0.05
          and sum without (code) (increase(turnpike_stream_sessions_total{code=~"5.."}[5m])) >= 5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the sessions of the stream {{ $labels.stream }} fail"
          description: "`turnpike status` shows the recent errors."

      # A full cache always evicts. It is too small if all of it is replaced within an hour.
      - alert: TurnpikeCacheTooSmall
        expr: increase(turnpike_cache_evictions_total[1h]) > turnpike_cache_entries > 100
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: "The response cache on {{ $labels.instance }} evicts more in an hour than it holds"
          description: "Raise `server.cache_size`, or leave parameters out of the key with `cache.ignore_query`."

      - alert: TurnpikeWorkerSaturated
        expr: rate(turnpike_worker_busy_seconds_total[5m]) > 0.9
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Worker {{ $labels.worker }} on {{ $labels.instance }} is busy over 90% of the time"

      - alert: TurnpikeLogLinesDropped
        expr: increase(turnpike_log_lines_dropped_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Turnpike on {{ $labels.instance }} drops log lines"
          description: "The error log names the log and the cause."
