# Example Prometheus rules for `calwrap serve`.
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
          description: "Its confidence and any guarantee are in doubt. Look at recent inputs, and recalibrate."
      - alert: CalwrapOverloaded
        expr: rate(calwrap_requests_total{status="503"}[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Requests to {{ $labels.model }} are being turned away"
