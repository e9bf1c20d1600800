# Prometheus rules for `calwrap serve`. Add this file under rule_files.
groups:
  - name: calwrap
    rules:
      - alert: CalwrapDrift
        expr: calwrap_drift > 5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Inputs to {{ $labels.model }} no longer look like its calibration data"
          description: "Its confidence, its estimated accuracy and any guarantee are in doubt. Label a random sample."
      - alert: CalwrapAccuracyFalling
        expr: calwrap_estimated_accuracy < calwrap_expected_accuracy - 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The estimated accuracy of {{ $labels.model }} is over 10 points below its usual"
      - alert: CalwrapInvalidScores
        expr: rate(calwrap_abstentions_total{reason="invalid"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} is putting out NaN or infinity"
      - alert: CalwrapReloadFailed
        expr: increase(calwrap_reloads_total{result="failed"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "A new file for {{ $labels.model }} was refused, and the old one is still served"
      - alert: CalwrapLogFailing
        expr: increase(calwrap_log_failures_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Answers of {{ $labels.model }} are missing from the log"
      - alert: CalwrapOverloaded
        expr: rate(calwrap_requests_total{status="503"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Requests to {{ $labels.model }} are being turned away"
