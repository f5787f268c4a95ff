# Unit tests of alerts.yml, for `promtool test rules`. Each rule has series that must fire it, and some that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: scrapes and reloads
    interval: 1m
    input_series:
      - { series: 'up{job="turnpike", instance="a"}', values: 1 0x9 }
      - { series: 'up{job="turnpike", instance="b"}', values: 1 0 1x8 }
      - { series: 'up{job="other", instance="c"}', values: 0x10 }
      - { series: 'turnpike_last_reload_successful{instance="a"}', values: 1 0x4 1x4 }
      - { series: 'turnpike_last_reload_successful{instance="b"}', values: 1x10 }
    alert_rule_test:
      - alertname: TurnpikeDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: turnpike, instance: a }
            exp_annotations: { summary: Turnpike on a does not answer scrapes }
      - alertname: TurnpikeReloadFailed
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: The last reload on a failed, and the old config still runs
              description: "`turnpike status` shows the cause. A restart may fail for the same reason."
      - { alertname: TurnpikeReloadFailed, eval_time: 8m, exp_alerts: [] }

  - name: certificates
    interval: 1m
    input_series:
      # 90 days, of which 10 are left after an hour.
      - { series: 'turnpike_certificate_start_timestamp_seconds{name="late"}', values: -6908400x70 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{name="late"}', values: 867600x70 }
      # 6 days, of which 3 are left.
      - { series: 'turnpike_certificate_start_timestamp_seconds{name="short"}', values: -259200x70 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{name="short"}', values: 259200x70 }
      # 10 years, of which 100 days are left.
      - { series: 'turnpike_certificate_start_timestamp_seconds{name="long"}', values: -306720000x70 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{name="long"}', values: 8640000x70 }
      - { series: 'turnpike_certificate_start_timestamp_seconds{name="gone"}', values: -7776000x70 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{name="gone"}', values: 60x70 }
    alert_rule_test:
      - alertname: TurnpikeCertificateExpiresSoon
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: warning, name: late }
            exp_annotations:
              summary: The certificate for late expires in 10d 0h 0m 0s
              description: "`turnpike certs` shows its next renewal and its last error."
      - alertname: TurnpikeCertificateExpired
        eval_time: 1h
        exp_alerts:
          - exp_labels: { severity: critical, name: gone }
            exp_annotations: { summary: The certificate for gone has expired }

  - name: failures to get a certificate
    interval: 1m
    input_series:
      - { series: 'turnpike_certificate_failures{instance="a", name="late"}', values: 1+1x70 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{instance="a", name="late"}', values: 867600x70 }
      - { series: 'turnpike_certificate_failures{instance="a", name="brief"}', values: 0x29 1x40 }
      - { series: 'turnpike_certificate_expiry_timestamp_seconds{instance="a", name="brief"}', values: 867600x70 }
      - { series: 'turnpike_certificate_failures{instance="a", name="never"}', values: 1+1x70 }
      - { series: 'turnpike_certificate_failures{instance="a", name="ordered"}', values: 0x70 }
    alert_rule_test:
      - alertname: TurnpikeCertificateMissing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, name: never }
            exp_annotations:
              summary: Turnpike on a has no certificate for never
              description: "`turnpike certs` shows the last error."
      - alertname: TurnpikeCertificateRenewalFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, name: late }
            exp_annotations:
              summary: Turnpike on a cannot get a new certificate for late
              description: "`turnpike certs` shows the last error."

  - name: upstreams
    interval: 1m
    input_series:
      - { series: 'turnpike_upstream_server_up{upstream="app", server="healthy"}', values: 1x10 }
      - { series: 'turnpike_upstream_server_up{upstream="app", server="drained"}', values: 0x10 }
      - { series: 'turnpike_upstream_server_drained{upstream="app", server="drained"}', values: 1x10 }
      - { series: 'turnpike_upstream_server_up{upstream="php", server="dead"}', values: 0x10 }
      - { series: 'turnpike_upstream_server_drained{upstream="php", server="dead"}', values: 0x10 }
    alert_rule_test:
      - alertname: TurnpikeBackendDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, upstream: php, server: dead }
            exp_annotations:
              summary: The backend dead of php is down
              description: "`turnpike status` shows its last error."
      - alertname: TurnpikeUpstreamDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: critical, upstream: php }
            exp_annotations: { summary: Every backend of php is down or drained }

  - name: 5xx
    interval: 1m
    input_series:
      - { series: 'turnpike_requests_total{site="failing", code="200"}', values: 0+900x20 }
      - { series: 'turnpike_requests_total{site="failing", code="502"}', values: 0+100x20 }
      - { series: 'turnpike_requests_total{site="fine", code="200"}', values: 0+900x20 }
      - { series: 'turnpike_requests_total{site="fine", code="404"}', values: 0+500x20 }
      - { series: 'turnpike_requests_total{site="fine", code="500"}', values: 0+10x20 }
      - { series: 'turnpike_requests_total{site="quiet", code="500"}', values: 0+0.5x20 }
    alert_rule_test:
      - alertname: TurnpikeHigh5xxRate
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, site: failing }
            exp_annotations:
              summary: 10% of the requests to failing get 5xx
              description: "`turnpike status` shows the recent errors."

  - name: streams
    interval: 1m
    input_series:
      - { series: 'turnpike_stream_sessions_total{stream="failing", code="200"}', values: 0+80x20 }
      - { series: 'turnpike_stream_sessions_total{stream="failing", code="502"}', values: 0+20x20 }
      - { series: 'turnpike_stream_sessions_total{stream="guarded", code="200"}', values: 0+10x20 }
      - { series: 'turnpike_stream_sessions_total{stream="guarded", code="403"}', values: 0+500x20 }
      - { series: 'turnpike_stream_sessions_total{stream="quiet", code="502"}', values: 0+0.5x20 }
    alert_rule_test:
      - alertname: TurnpikeStreamFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: { severity: critical, stream: failing }
            exp_annotations:
              summary: 20% of the sessions of the stream failing fail
              description: "`turnpike status` shows the recent errors."

  - name: the response cache
    interval: 1m
    input_series:
      - { series: 'turnpike_cache_evictions_total{instance="small"}', values: 0+100x130 }
      - { series: 'turnpike_cache_entries{instance="small"}', values: 1000x130 }
      - { series: 'turnpike_cache_evictions_total{instance="full"}', values: 0+100x130 }
      - { series: 'turnpike_cache_entries{instance="full"}', values: 50000x130 }
      - { series: 'turnpike_cache_evictions_total{instance="quiet"}', values: 0+1x130 }
      - { series: 'turnpike_cache_entries{instance="quiet"}', values: 10x130 }
    alert_rule_test:
      - alertname: TurnpikeCacheTooSmall
        eval_time: 2h
        exp_alerts:
          - exp_labels: { severity: warning, instance: small }
            exp_annotations:
              summary: The response cache on small evicts more in an hour than it holds
              description: Raise `server.cache_size`, or leave parameters out of the key with `cache.ignore_query`.

  - name: workers and logs
    interval: 1m
    input_series:
      - { series: 'turnpike_worker_busy_seconds_total{instance="a", worker="0"}', values: 0+58x20 }
      - { series: 'turnpike_worker_busy_seconds_total{instance="a", worker="1"}', values: 0+30x20 }
      - { series: 'turnpike_log_lines_dropped_total{instance="a"}', values: 0x14 7x5 }
      - { series: 'turnpike_log_lines_dropped_total{instance="b"}', values: 0 7x19 }
    alert_rule_test:
      - alertname: TurnpikeWorkerSaturated
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, worker: "0" }
            exp_annotations: { summary: Worker 0 on a is busy over 90% of the time }
      - alertname: TurnpikeLogLinesDropped
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations:
              summary: Turnpike on a drops log lines
              description: The error log names the log and the cause.
