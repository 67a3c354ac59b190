groups:
  - name: residuum
    rules:
      - alert: ResiduumReplicaDown
        expr: up{job=~".*residuum.*"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer, and its sessions are out of reach."

      - alert: ResiduumDeviceLost
        expr: residuum_device_healthy == 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has lost its GPU, and must be restarted."

      - alert: ResiduumInternalErrors
        expr: sum by (job, instance) (increase(residuum_calls_total{outcome="internal"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has had internal errors. Its log has their causes."

      - alert: ResiduumMemoryNearlyFull
        expr: residuum_memory_used_bytes / residuum_memory_limit_bytes > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.instance }} uses over 90% of its {{ $labels.memory }} memory. Add replicas,
            or shorten the idle timeout.

      - alert: ResiduumCallsQueueing
        expr: residuum_calls_waiting > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Calls have been waiting for a turn on {{ $labels.instance }}. Add replicas."
