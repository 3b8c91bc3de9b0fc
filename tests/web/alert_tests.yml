# Rule tests for the alerts in docs/http.md, which the test copies to rules.yml.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: A healthy queue, and a paused handler with old jobs, raise no alert.
    interval: 1m
    input_series:
      - { series: 'up{job="queued"}', values: 1x20 }
      - { series: queued_daemons, values: 1x20 }
      - { series: 'queued_daemon_state{host="a",daemon="1",state="alive"}', values: 1x20 }
      - { series: 'queued_daemon_state{host="a",daemon="1",state="late"}', values: 0x20 }
      - { series: 'queued_oldest_due_seconds{handler="mail"}', values: 900x20 }
      - { series: 'queued_handler_paused{handler="mail"}', values: 1x20 }
      - { series: 'queued_handler_served{handler="mail"}', values: 0x20 }
      - { series: 'queued_handler_behind{handler="mail"}', values: 0x20 }
      - { series: 'queued_handler_failing{handler="mail"}', values: 0x20 }
      - { series: 'queued_oldest_running_seconds{handler="mail"}', values: 60x20 }
      - { series: 'queued_jobs_finished_total{handler="mail",state="completed"}', values: 0+99x20 }
      - { series: 'queued_jobs_finished_total{handler="mail",state="failed"}', values: 0+1x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: Each fault raises its alert.
    interval: 1m
    input_series:
      - { series: 'up{job="queued"}', values: 0x20 }
      - { series: queued_daemons, values: 0x20 }
      - { series: 'queued_daemon_state{host="a",daemon="1",state="late"}', values: 1x20 }
      - { series: 'queued_handler_behind{handler="slow"}', values: 1x20 }
      - { series: 'queued_oldest_due_seconds{handler="typo"}', values: 900x20 }
      - { series: 'queued_handler_served{handler="typo"}', values: 0x20 }
      - { series: 'queued_handler_paused{handler="typo"}', values: 0x20 }
      - { series: 'queued_handler_failing{handler="charge"}', values: 1x20 }
      - { series: 'queued_oldest_running_seconds{handler="stuck"}', values: 2000x20 }
      - { series: 'queued_jobs_finished_total{handler="mail",state="completed"}', values: 0+9x20 }
      - { series: 'queued_jobs_finished_total{handler="mail",state="failed"}', values: 0+1x20 }
    alert_rule_test:
      - { eval_time: 3m, alertname: QueuedUnreachable, exp_alerts: [exp_labels: { job: queued }] }
      - { eval_time: 3m, alertname: QueuedHasNoDaemon, exp_alerts: [exp_labels: {}] }
      - { eval_time: 0m, alertname: QueuedHeartbeatIsLate, exp_alerts: [exp_labels: { host: a }] }
      - { eval_time: 6m, alertname: QueuedIsBehind, exp_alerts: [exp_labels: { handler: slow }] }
      - eval_time: 6m
        alertname: QueuedHandlerIsNotServed
        exp_alerts: [exp_labels: { handler: typo }]
      - { eval_time: 4m, alertname: QueuedAttemptsFail, exp_alerts: [] }
      - eval_time: 6m
        alertname: QueuedAttemptsFail
        exp_alerts: [exp_labels: { handler: charge }]
      - { eval_time: 0m, alertname: QueuedJobRunsLong, exp_alerts: [exp_labels: { handler: stuck }] }
      - { eval_time: 20m, alertname: QueuedJobsFail, exp_alerts: [exp_labels: { handler: mail }] }
